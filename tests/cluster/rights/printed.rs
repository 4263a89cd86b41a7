//! The output of `kubectl cod rights` is enough for what a rollout does.

use super::*;
use crate::upgrades::{failing, named};

#[tokio::test]
async fn the_printed_rights_cover_a_replacement_a_migration_and_roles_of_every_sort() {
    let app = App::on(strict().await, "demanding").await;
    let role = |name: &str, fields| {
        with(
            json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}}),
            fields,
        )
    };
    let plain = role("demanding", json!({"rules": [{"nonResourceURLs": ["/metrics"], "verbs": ["get"]}]}));
    let selectors = json!([{"matchLabels": {"aggregate-to": "demanding"}}]);
    let aggregated = role("demanding-all", json!({"aggregationRule": {"clusterRoleSelectors": selectors}}));
    let (old, mut new) = (app.definition(), app.definition());
    new["spec"]["versions"][0]["name"] = "v2".into();
    let flag = "--service-account=demanding/installer";
    for (definition, binding) in
        [(&old, app.binding("demanding")), (&new, app.binding("system:auth-delegator"))]
    {
        let objects = [definition, &plain, &aggregated, &binding];
        let roles = app.cod("rights", &format!("{flag} -f -")).stdin(list(&objects)).ok().await;
        assert!(!roles.contains('*'), "{roles}");
        app.cluster.kubectl(&["apply", "-f", "-"]).stdin(roles).ok().await;
        app.cod_apply(flag, &objects).ok().await;
        if *definition == old {
            app.apply(&app.widget("stored")).await;
        }
    }
    assert_eq!(app.get(&new).await["status"]["storedVersions"], json!(["v2"]));
    app.cod("delete", "--delete-data").ok().await;
    assert!(!app.exists(&new).await && !app.exists(&aggregated).await);
}

#[tokio::test]
async fn the_printed_rights_cover_a_new_namespace_and_the_rollback_of_a_new_version() {
    let cluster = strict().await;
    let app = App { cluster, http: cluster.http(), name: "relapsing" };
    let (old, mut new) = (app.definition(), app.definition());
    let mut added = old["spec"]["versions"][0].clone();
    (added["name"], new["spec"]["versions"][0]["storage"]) = ("v2".into(), false.into());
    new["spec"]["versions"].as_array_mut().unwrap().push(added);
    let flags = "--service-account=relapsing/installer --create-namespace --on-failure=rollback";
    let (config, broken) = (app.config("a", "a"), failing(app.job()));
    // As an operator's role does, this lets the account see that no object is stored.
    let rule = json!({"apiGroups": ["relapsing.test"], "resources": ["widgets"], "verbs": ["list"]});
    let role = json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "rules": [rule]});
    let role = named(role, app.name);
    for objects in [&[&old, &role, &config][..], &[&new, &role, &config, &broken]] {
        let roles = app.cod("rights", &format!("{flags} -f -")).stdin(list(objects)).ok().await;
        cluster.kubectl(&["apply", "-f", "-"]).stdin(roles).ok().await;
        match objects.contains(&&broken) {
            false => drop(app.cod_apply(flags, objects).ok().await),
            true => assert_says(&app.cod_apply(flags, objects).fails().await, &["has been rolled back"]),
        }
    }
    assert_eq!(app.get(&old).await["status"]["storedVersions"], json!(["v1"]));
}
