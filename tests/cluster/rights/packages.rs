//! The output of `kubectl cod rights`, held against real packages from `BUNDLES_DIR`.

use super::*;
use crate::{
    harness::bundle_path,
    upgrades::{failing, named, packages::Package},
};

/// Whether one of the package's own rules has each wildcard of this one.
fn has_wildcards_of(package: &Package, rule: &Value) -> bool {
    let fields = ["apiGroups", "resources", "verbs", "nonResourceURLs"];
    let values = fields.iter().flat_map(|field| items(&rule[field]).iter().map(move |value| (field, value)));
    let wildcards: Vec<_> = values.filter(|(_, value)| value.to_string().contains('*')).collect();
    let mut own = package.all.iter().flat_map(|object| items(&object["rules"]));
    own.any(|own| wildcards.iter().all(|(field, value)| items(&own[field]).contains(value)))
}

/// Installs, upgrades and removes a package with nothing but the printed rights.
async fn suffice(cluster: &Cluster, name: &'static str) {
    let package = Package::on(cluster, name).await;
    let account = format!("--service-account={name}/installer");
    for release in ["before", "after"] {
        let file = bundle_path(&format!("upgrades/{name}/{release}.yaml"));
        let roles =
            package.kubectl(&["cod", "rights", name, "-f", &file, &account, "-o", "json"]).json().await;
        let rules = items(&roles["items"]).iter().flat_map(|role| items(&role["rules"]));
        for rule in rules.filter(|rule| rule.to_string().contains('*')) {
            assert!(has_wildcards_of(&package, rule), "{name} has no role like {rule}");
        }
        cluster.kubectl(&["apply", "--server-side", "-f", "-"]).stdin(roles.to_string()).ok().await;
        package.apply(release, &[&account]).await;
        package.settled().await;
    }
    package.uninstall().await;
}

#[tokio::test]
#[cfg_attr(not(bundles), ignore = "needs BUNDLES_DIR")]
async fn the_printed_rights_install_upgrade_and_remove_each_package() {
    let cluster = start_strict().await;
    for name in ["podinfo", "ingress-nginx", "cert-manager", "metallb", "istio", "gatekeeper", "keda"] {
        println!("{name}");
        suffice(&cluster, name).await;
    }
}

#[tokio::test]
#[cfg_attr(not(bundles), ignore = "needs BUNDLES_DIR")]
async fn without_any_one_printed_rule_the_install_waits_and_names_it() {
    let app = App::on(strict().await, "podinfo").await;
    let input = format!("-f {}", bundle_path("upgrades/podinfo/before.yaml"));
    let printed = app.cod("rights", &format!("{input} -o json")).json().await;
    let [role, binding] = items(&printed["items"]) else { panic!("{printed}") };
    assert!(items(&role["rules"]).len() > 2);
    for (position, rule) in items(&role["rules"]).iter().enumerate() {
        let mut fewer = role.clone();
        fewer["rules"].as_array_mut().unwrap().remove(position);
        app.apply(&fewer).await;
        app.apply(binding).await;
        app.cod("apply", &format!("{input} --service-account=podinfo/podinfo-installer --wait=false"))
            .ok()
            .await;
        let waiting = app.until_progress("RevisionPreconditionsNotMet", "lacks these rights").await;
        let message = condition(&waiting, "Progressing")["message"].as_str().unwrap();
        let parts = [&rule["verbs"][0]]
            .into_iter()
            .chain(items(&rule["resources"]))
            .chain(items(&rule["resourceNames"]));
        assert_says(message, &Vec::from_iter(parts.map(|part| part.as_str().unwrap())));
        app.uninstall().await;
    }
}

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
