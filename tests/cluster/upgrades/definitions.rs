//! CustomResourceDefinitions that drop a version in which objects are stored.

use futures::{StreamExt, stream};
use objectset_sandbox::Program;

use super::*;

/// The app's definition with these versions, of which the last is stored. Only `v1` knows the field `old`.
fn definition(app: &App, names: &[&str]) -> Value {
    let version = |name: &&str| {
        let mut fields = json!({"size": {"type": "integer"}});
        if *name == "v1" {
            fields["old"] = json!({"type": "string"});
        }
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": fields}});
        json!({"name": name, "served": true, "storage": names.last() == Some(name), "schema": schema})
    };
    with(app.definition(), json!({"spec": {"versions": Value::from_iter(names.iter().map(version))}}))
}

/// The names, UIDs and sizes of the widgets.
async fn widgets(app: &App, version: &str) -> Vec<Value> {
    let list = app.http.get(&format!("/apis/{}.test/{version}/widgets", app.name)).ok().await;
    items(&list["items"])
        .iter()
        .map(|each| json!([each["metadata"]["name"], each["metadata"]["uid"], each["size"]]))
        .collect()
}

#[tokio::test]
#[ignore = "slow tier"]
async fn five_thousand_objects_move_to_the_version_that_stays_through_a_restart() {
    let (app, _lease) = App::alone("migrated").await;
    app.upgrade(&[&definition(&app, &["v1"])]).await;
    let create = async |size: usize| {
        drop(app.apply(&with(app.widget(&format!("w{size}")), json!({"size": size}))).await)
    };
    stream::iter(0..5_000).for_each_concurrent(16, create).await;
    let before = widgets(&app, "v1").await;

    app.cod_apply("--wait=false", &[&definition(&app, &["v2"])]).ok().await;
    let rewritten = |live: &Value| {
        let bookmark = live["metadata"]["annotations"][keys::MIGRATION].as_str().unwrap_or("{}");
        serde_json::from_str::<Value>(bookmark).unwrap()["rewritten"].as_u64()
    };
    app.until_reason(2, "ObjectsNotReady", "rewritten so far").await;
    app.until(&app.definition(), "some progress", |live| rewritten(live) >= Some(1_000)).await;
    app.cluster.restart_server(false).await;
    assert!((1_000..5_000).contains(&rewritten(&app.get(&app.definition()).await).unwrap()));
    app.cluster.restart_server(true).await;
    app.until_ready().await;

    let live = app.get(&app.definition()).await;
    assert_eq!((&live["status"]["storedVersions"], rewritten(&live)), (&json!(["v2"]), None));
    assert!(before.len() == 5_000 && widgets(&app, "v2").await == before);
    let endpoint = &app.cluster.control_plane.etcd.endpoints()[0];
    let args = ["--endpoints", endpoint, "get", "--prefix", "--print-value-only", "/registry/migrated.test/"];
    let stored = Command::new(Program::Etcdctl.locate().unwrap(), &args).ok().await;
    assert_eq!(stored.matches(r#"{"apiVersion":"migrated.test/v2""#).count(), 5_000);
}

#[tokio::test]
async fn a_migration_that_would_lose_a_field_needs_consent_however_it_is_applied() {
    let app = app("lossy").await;
    app.upgrade(&[&definition(&app, &["v1"])]).await;
    let widget = app.apply(&with(app.widget("w"), json!({"size": 1, "old": "precious"}))).await;
    let error = app.cod_apply("", &[&definition(&app, &["v1", "v2"])]).fails().await;
    assert_says(&error, &["in the stored Widget lossy/w, .old is removed", "--allow=crd-change"]);
    app.cod_apply("--allow=crd-change", &[&definition(&app, &["v1", "v2"])]).ok().await;

    let next = definition(&app, &["v2"]);
    assert_says(&app.cod_apply("--allow=deletion,move", &[&next]).fails().await, &[".old is removed"]);
    app.apply(&app.cod("render", "-o json -f -").stdin(list(&[&next])).json().await["items"][0]).await;
    app.until_progress("RevisionPreconditionsNotMet", "in Widget lossy/w, .old is removed").await;
    assert_eq!(app.get(&widget).await["old"], "precious");

    app.cod_apply("--allow=crd-change", &[&next]).ok().await;
    assert_eq!(widgets(&app, "v2").await, [json!(["w", widget["metadata"]["uid"], 1])]);
}
