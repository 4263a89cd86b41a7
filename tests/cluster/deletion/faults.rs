//! Restarts, races and other groups, which could each make a teardown delete too much or too little.

use std::time::Duration;

use objectset_openapi::keys;
use serde_json::{Value, json};

use super::keep;
use crate::{
    harness::build,
    rollout::{
        app::{App, held, owners, path, with, with_template},
        references::{plain, reference},
    },
};

#[tokio::test]
async fn a_kept_claim_that_was_dropped_before_a_restart_keeps_its_namespace() {
    let (app, _lease) = App::alone("forgotten").await;
    let (namespace, claim) =
        (build::namespace("forgotten-data"), keep(build::volume_claim("forgotten-data", "data"), "true"));
    app.roll_out(&[&[&namespace], &[&claim]]).await;
    let before = [app.get(&namespace).await, app.get(&claim).await];
    app.roll_out(&[&[&namespace]]).await;
    app.until_reason(1, "Archived", "").await;
    app.cluster.restart_server(true).await;
    app.uninstall().await;
    app.assert_intact(&before.each_ref()).await;
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_teardown_on_a_cold_cache_spares_the_namespace_of_a_kept_object() {
    let (app, _lease) = App::alone("cold").await;
    let crowd = app.neighbour("cold-crowd");
    crowd.roll_out(&[&Vec::from_iter(&app.configs(1000, ""))]).await;
    // This namespace comes after the crowd's in a list.
    let (namespace, kept) =
        (build::namespace("colder"), keep(build::config_map("colder", "kept", ""), "true"));
    app.roll_out(&[&[&namespace], &[&kept]]).await;
    let before = [app.get(&namespace).await, app.get(&kept).await];
    // A stuck upgrade leaves the Namespace to one revision, and the kept object to another.
    let gate = cluster_role("cold-gate", json!({"metadata": {"labels": {"gate": "true"}}}));
    let changed = with(namespace.clone(), json!({"metadata": {"labels": {"version": "2"}}}));
    app.apply(&app.deployment(&[&[&changed], &[&gate]])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;

    app.cluster.restart_server(false).await;
    for record in [app.itself(), app.revision(1), app.revision(2)] {
        app.delete(&record).await;
    }
    app.cluster.restart_server(true).await;
    app.until_revisions(&[]).await;
    app.assert_intact(&before.each_ref()).await;
    crowd.uninstall().await;
}

#[tokio::test]
async fn a_swapped_secret_hides_no_object_from_a_teardown() {
    // A stored set may have no inventory.
    for (name, has_inventory) in [("swapped", true), ("swapped-earlier", false)] {
        let (app, _lease) = App::alone(name).await;
        let (claim, config) = (keep(build::volume_claim(name, "data"), "true"), app.config("config", ""));
        let secrets = [plain(&app, "claim", &claim), plain(&app, "config", &config)];
        for secret in &secrets {
            app.apply(secret).await;
        }
        app.roll_out(&[&[&reference(&secrets[0]), &reference(&secrets[1])]]).await;
        let before = app.get(&claim).await;

        app.cluster.restart_server(false).await;
        app.patch(&claim, json!({"metadata": {"labels": {keys::OWNER_NAME: null}}})).await;
        if !has_inventory {
            app.patch(&app.revision(1), json!({"metadata": {"annotations": {keys::INVENTORY: null}}})).await;
        }
        for (secret, name) in secrets.iter().zip(["claim", "config"]) {
            app.delete(secret).await;
            app.apply(&plain(&app, name, &app.secret(&format!("other-{name}"), json!({})))).await;
        }
        app.cluster.restart_server(true).await;
        app.uninstall().await;
        app.assert_intact(&[&before]).await;
        assert!(owners(&app.get(&claim).await).is_empty() && !app.exists(&config).await);
    }
}

#[tokio::test]
async fn an_object_that_another_group_took_goes_back_when_that_leaves() {
    let app = App::new("lender").await;
    let taker = app.neighbour("taker");
    app.roll_out(&[&[&app.config("config", "ours")]]).await;
    let before = app.get(&app.config("config", "")).await;
    let takes = json!({"collisionProtection": "None"});
    taker.install(&with_template(taker.deployment(&[&[&app.config("config", "theirs")]]), takes)).await;
    app.until_reason(1, "ObjectCollision", "taker-1").await;

    taker.uninstall().await;
    let live = app.until_text(&before, "ours").await;
    app.assert_intact(&[&before]).await;
    assert_eq!(
        (owners(&live), &live["metadata"]["labels"][keys::OWNER_NAME]),
        (vec!["*lender-1".into()], &json!("lender"))
    );
    app.until_reason(1, "AllObjectsReady", "").await;
}

#[tokio::test]
async fn a_namespace_or_definition_that_another_group_uses_outlives_its_own() {
    let app = App::new("landlord").await;
    let tenant = app.neighbour("tenant");
    let (namespace, definition) = (build::namespace("landlord-let"), app.definition());
    let (config, widget) = (build::config_map("landlord-let", "config", ""), app.widget("widget"));
    app.roll_out(&[&[&namespace, &definition]]).await;
    tenant.roll_out(&[&[&config, &widget]]).await;
    let before = [
        app.get(&namespace).await,
        app.get(&definition).await,
        app.get(&config).await,
        app.get(&widget).await,
    ];
    app.uninstall().await;
    app.assert_intact(&before.each_ref()).await;
    let event = app.until_event(&app.revision(1), "Released").await;
    assert!(event["message"].as_str().unwrap().ends_with("which tenant declares."), "{event}");
}

#[tokio::test]
async fn a_definition_that_a_template_drops_stays_while_it_has_resources() {
    let app = App::new("dropped").await;
    let (definition, config) = (app.definition(), app.config("config", ""));
    app.roll_out(&[&[&definition, &config]]).await;
    let before = [app.get(&definition).await, app.apply(&app.widget("users")).await];
    app.roll_out(&[&[&config]]).await;
    let archived = app.until_reason(1, "Archived", "").await;
    app.assert_intact(&before.each_ref()).await;
    let detail = &archived["status"]["phases"][0]["objectDetails"][0];
    let released = json!([{"reason": "Released", "messages": ["it is in use by Widget dropped/users"]}]);
    assert_eq!((&detail["name"], &detail["diagnostics"]), (&definition["metadata"]["name"], &released));

    // Going back adopts it again.
    app.roll_out(&[&[&definition, &config]]).await;
    assert_eq!(owners(&app.get(&definition).await), ["*dropped-3"]);
    app.assert_intact(&before.each_ref()).await;
}

#[tokio::test]
async fn a_deployment_that_is_orphaned_as_soon_as_it_is_created_uninstalls_nothing() {
    let app = App::new("orphaned").await;
    let config = app.config("config", "");
    let deployment = app.deployment(&[&[&config]]);
    app.install(&deployment).await;
    let before = [app.get(&config).await, app.get(&app.revision(1)).await];
    for round in 0..48 {
        app.delete_with(&deployment, "Orphan").await;
        app.until_gone(&deployment).await;
        app.assert_intact(&before.each_ref()).await;
        assert!(owners(&app.get(&app.revision(1)).await).is_empty(), "round {round}");
        app.apply(&deployment).await;
        // The deletion is to meet the adoption at each of its steps.
        tokio::time::sleep(Duration::from_micros(round % 16 * 500)).await;
    }
}

#[tokio::test]
async fn an_orphaning_does_not_end_while_a_set_is_still_owned() {
    let (app, _lease) = App::alone("unheard").await;
    let config = app.config("config", "");
    app.roll_out(&[&[&config]]).await;
    let before = app.get(&config).await;
    app.cluster.control_plane.controller_manager.pause();
    app.delete_with(&app.itself(), "Orphan").await;
    // What the garbage collector sends if it has not heard of the set yet.
    let lifted =
        app.http.merge_patch(&path(&app.itself()), &json!({"metadata": {"finalizers": null}})).send().await;
    assert!(lifted.code == 409 && lifted.text().contains("unheard-1"), "{lifted:?}");
    app.cluster.control_plane.controller_manager.resume();
    app.until_gone(&app.itself()).await;
    app.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_job_that_completed_for_another_revision_is_not_counted_as_done() {
    let app = App::new("rerun").await;
    let changed = with(
        app.job(),
        json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "b"}]}}}}),
    );
    let gate = app.gate("gate");
    app.roll_out(&[&[&app.job()]]).await;
    app.until_job_is_noted().await;
    app.apply(&app.deployment(&[&[&gate], &[&changed]])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    app.delete(&app.revision(1)).await;
    app.until_revisions(&[2]).await;
    app.delete_with(&changed, "Background").await;
    app.until_gone(&changed).await;

    app.open(&gate).await;
    app.until_ready().await;
    assert_eq!(app.get(&changed).await["spec"]["template"]["spec"]["containers"][0]["image"], "b");
}

fn cluster_role(name: &str, more: Value) -> Value {
    with(
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}),
        more,
    )
}

#[tokio::test]
async fn an_aggregated_role_that_kubernetes_creates_again_is_removed() {
    let app = App::new("aggregated").await;
    let labels = json!({"aggregated": "true"});
    let rules = |verb: &str| json!([{"apiGroups": [""], "resources": ["pods"], "verbs": [verb]}]);
    let role = cluster_role(
        "aggregated",
        json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": labels}]}}),
    );
    let part = |verb| {
        cluster_role(
            &format!("aggregated-{verb}"),
            json!({"metadata": {"labels": labels}, "rules": rules(verb)}),
        )
    };
    let (parts, slow) = (["get", "list", "watch", "patch"].map(part), held(app.config("slow", "")));
    app.roll_out(&[&[&slow], &Vec::from_iter(parts.iter().chain([&role]))]).await;
    app.delete(&app.itself()).await;
    app.until_reason(1, "Archiving", "example.com/hold").await;

    // The race cannot be forced, so this is the request that Kubernetes' controller sends when it loses it.
    let late = format!("{}?fieldManager=clusterrole-aggregation-controller&force=true", path(&role));
    let rules = cluster_role("aggregated", json!({"rules": rules("get")}));
    app.http.request("PATCH", &late).json("application/apply-patch+yaml", &rules).ok().await;
    app.lift_finalizers(&slow).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&role).await);
}
