//! The order of a rollout, its preflight and its probes.

use objectset_openapi::keys;
use serde_json::{Value, json};

use super::app::{App, items, owners, path, verdict, with, with_template};
use crate::harness::build;

#[tokio::test]
async fn a_phase_starts_when_the_one_before_passes_its_probes() {
    let app = App::new("order").await;
    let (first, gate, last) = (app.config("first", "a"), app.gate("gate"), app.config("last", "a"));
    app.apply(&app.deployment(&[&[&first, &gate], &[&last]])).await;
    let counts = |set: &Value| {
        ["total", "present", "synced", "healthy"]
            .map(|count| set["status"][format!("{count}Objects")].clone())
    };
    let status =
        app.until(&app.revision(1), "the counts", |set| counts(set) == [3, 2, 2, 1]).await["status"].take();
    let states: Vec<_> = items(&status["phases"]).iter().map(|phase| &phase["status"]).collect();
    assert_eq!(states, ["Stabilizing", "Pending"]);
    let diagnostics = json!([{"reason": "ProbeFailed", "messages": ["data.open is missing"]}]);
    let detail =
        json!({"resource": "configmaps", "namespace": "order", "name": "gate", "diagnostics": diagnostics});
    assert_eq!(status["phases"][0]["objectDetails"], json!([detail]));
    assert!(status["completedAt"].is_null() && !app.exists(&last).await);
    let deployment = app.until_progress("NewClusterObjectSetProgressing", "order-1").await;
    assert_eq!(verdict(&deployment, "Available"), "False Unavailable");

    app.open(&gate).await;
    app.until_ready().await;
    let (set, live) = (app.get(&app.revision(1)).await, app.get(&last).await);
    assert_eq!((counts(&set), items(&set["status"]["conditions"]).len()), ([3, 3, 3, 3].map(Value::from), 1));
    assert_eq!(owners(&live), ["*order-1"]);
    let metadata = &live["metadata"];
    assert_eq!(
        [&metadata["labels"][keys::OWNER_NAME], &metadata["annotations"][keys::REVISION]],
        ["order", "1"]
    );
    let manager = &metadata["managedFields"][0];
    assert_eq!([&manager["manager"], &manager["operation"]], [keys::FIELD_MANAGER, "Apply"]);
}

#[tokio::test]
async fn one_rejected_dry_run_stops_the_whole_phase() {
    let app = App::new("preflight").await;
    let (good, misspelt) = (app.config("good", "a"), with(app.config("bad", "a"), json!({"dataa": {}})));
    app.apply(&app.deployment(&[&[&good, &misspelt]])).await;
    let set = app.until_reason(1, "PreconditionsNotMet", "dataa").await;
    assert_eq!(set["status"]["phases"][0]["objectDetails"][0]["diagnostics"][0]["reason"], "Rejected");
    let deployment = app.until_progress("RevisionPreconditionsNotMet", "preflight-1").await;
    assert_eq!(verdict(&deployment, "Progressing"), "True RevisionPreconditionsNotMet");
    assert!(!app.exists(&good).await);
}

#[tokio::test]
async fn a_custom_resource_follows_its_definition_although_discovery_was_cached() {
    let app = App::new("defined").await;
    let widget = app.widget("widget");
    app.apply(&app.deployment(&[&[&widget]])).await;
    app.until_reason(1, "PreconditionsNotMet", "does not serve the kind Widget").await;
    app.roll_out(&[&[&app.definition()], &[&widget]]).await;
    assert_eq!(owners(&app.get(&widget).await).last().unwrap(), "*defined-2");
}

#[tokio::test]
async fn an_object_waits_for_a_namespace_and_a_definition_in_its_own_phase() {
    let app = App::new("together").await;
    let (namespace, config) = (build::namespace("together-new"), build::config_map("together-new", "a", ""));
    let widget = with(app.widget("widget"), json!({"metadata": {"namespace": "together-new"}}));
    app.roll_out(&[&[&widget, &config, &app.definition(), &namespace]]).await;
    assert!(app.exists(&widget).await && app.exists(&config).await);
}

#[tokio::test]
async fn an_unfinished_revision_with_a_newer_sibling_starts_no_further_phase() {
    let app = App::new("overtaken").await;
    let (gate, next) = (app.gate("gate"), app.config("next", "a"));
    app.apply(&app.set(1, &[&[&gate], &[&next]])).await;
    app.until_reason(1, "ObjectsNotReady", "data.open").await;
    app.apply(&app.set(2, &[&[&app.gate("other")]])).await;
    app.until_reason(1, "ObjectsNotReady", "overtaken-2 is newer").await;
    app.open(&gate).await;
    app.until(&app.revision(1), "the first phase", |set| set["status"]["phases"][0]["status"] == "Ready")
        .await;
    assert!(!app.exists(&next).await);

    app.delete(&app.revision(2)).await;
    app.until_reason(1, "AllObjectsReady", "").await;
}

#[tokio::test]
async fn every_kind_of_assertion_holds_a_rollout_until_it_passes() {
    let app = App::new("assertions").await;
    let widget = with(app.widget("widget"), json!({"size": 3}));
    let probe = json!({
        "selector": {"type": "GroupKind", "groupKind": {"group": "assertions.test", "kind": "Widget"}},
        "assertions": [
            {"type": "ConditionEqual", "conditionEqual": {"type": "Up", "status": "True"}},
            {"type": "FieldsEqual", "fieldsEqual": {"fieldA": "size", "fieldB": "status.size"}},
            {"type": "FieldValue", "fieldValue": {"fieldPath": "status.on", "value": "true"}},
            {"type": "CEL", "cel": {"rule": "self.?status.size.orValue(0) > 2", "message": "too small"}},
        ],
    });
    let deployment = app.deployment(&[&[&app.definition()], &[&widget]]);
    app.apply(&with_template(deployment, json!({"progressionProbes": [probe]}))).await;
    let set = app.until_reason(1, "ObjectsNotReady", "too small").await;
    assert_eq!(
        set["status"]["phases"][1]["objectDetails"][0]["diagnostics"][0]["messages"],
        json!(["condition Up is missing", "status.size is missing", "status.on is missing", "too small"])
    );

    let up = |generation: i64| json!([{"type": "Up", "status": "True", "observedGeneration": generation}]);
    app.patch(&widget, json!({"status": {"size": 3, "on": true, "conditions": up(1)}})).await;
    app.until_reason(1, "ObjectsNotReady", "condition Up describes generation 1").await;
    app.patch(&widget, json!({"status": {"conditions": up(3)}})).await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_rule_that_could_not_run_is_refused_on_write() {
    let app = App::new("deep-rule").await;
    let cel = json!({"rule": "1+".repeat(200) + "1 > 0", "message": "m"});
    let probe = with(
        build::condition_probe("", "ConfigMap", ""),
        json!({"assertions": [{"type": "CEL", "cel": cel}]}),
    );
    let deployment = with_template(app.deployment(&[&[]]), json!({"progressionProbes": [probe]}));
    let refusal = app.http.post(&app.cluster.path("clusterobjectdeployments"), &deployment).send().await;
    assert!(refusal.code == 422 && refusal.text().contains("nested more than 100 levels"), "{refusal:?}");
}

#[tokio::test]
async fn a_rejected_update_names_the_field_and_replaces_nothing() {
    let app = App::new("selector").await;
    let web = app.workload("a");
    app.roll_out(&[&[&web]]).await;
    let uid = app.uid(&web).await;
    let labels = json!({"app": "other"});
    let changed =
        json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}});
    app.apply(&app.deployment(&[&[&with(web.clone(), changed)]])).await;
    app.until_reason(2, "PreconditionsNotMet", "spec.selector").await;
    let deployment = app.until_progress("RevisionPreconditionsNotMet", "spec.selector").await;
    assert_eq!(verdict(&deployment, "Available"), "True Available");
    assert_eq!(app.uid(&web).await, uid);
    assert_eq!(app.until_reason(1, "AllObjectsReady", "").await["spec"]["lifecycleState"], "Active");

    // The remedy. Revision 1 must not put the old selector back.
    app.delete(&web).await;
    app.until_ready().await;
    assert_eq!(app.get(&web).await["spec"]["selector"]["matchLabels"], labels);
}

#[tokio::test]
async fn a_deleted_object_comes_back_if_the_newer_revision_cannot_create_it_either() {
    let app = App::new("fallback").await;
    let config = app.config("config", "1");
    app.roll_out(&[&[&config]]).await;
    app.apply(&app.deployment(&[&[&with(app.config("config", "2"), json!({"dataa": {}}))]])).await;
    app.until_reason(2, "PreconditionsNotMet", "dataa").await;
    app.delete(&config).await;
    assert_eq!(owners(&app.until_text(&config, "1").await), ["*fallback-1"]);
}

#[tokio::test]
async fn a_key_that_is_dropped_from_string_data_leaves_the_secret() {
    let app = App::new("string-data").await;
    let secret = |data| app.secret("secret", json!({"stringData": data}));
    app.roll_out(&[&[&secret(json!({"a": "a", "b": "b"}))]]).await;
    app.roll_out(&[&[&secret(json!({"a": "a"}))]]).await;
    assert_eq!(app.get(&secret(json!({}))).await["data"], json!({"a": "YQ=="}));
}

#[tokio::test]
async fn an_identity_has_a_namespace_only_if_its_kind_does() {
    let app = App::new("identity").await;
    let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": app.name}});
    app.roll_out(&[&[&with(role.clone(), json!({"metadata": {"namespace": "stray"}}))]]).await;
    let uid = app.uid(&role).await;
    app.roll_out(&[&[&role]]).await;
    app.until_reason(1, "Archived", "").await;
    assert_eq!(app.uid(&role).await, uid);

    let homeless = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "homeless"}});
    app.apply(&app.deployment(&[&[&homeless]])).await;
    app.until_reason(3, "InvalidSpecification", "ConfigMap homeless needs a metadata.namespace").await;
    let deployment = app.until_progress("RevisionInvalidSpecification", "identity-3").await;
    assert_eq!(verdict(&deployment, "Progressing"), "False RevisionInvalidSpecification");
    assert!(app.cluster.get(&path(&build::config_map("default", "homeless", ""))).await.is_none());
}
