//! What keeps a large installation small and quiet: the quota, content on demand, and restarts that write nothing.

use serde_json::{Value, json};

use super::app::{App, items, with};
use crate::harness::metric;
use crate::harness::{Private, build, eventually, options};

async fn actions(app: &App, label: &str) -> f64 {
    let metrics = app.cluster.metrics_of(0).await;
    metric(&metrics, "objectset_controller_actions_total", label)
}

/// Whether the controller does nothing for longer than it holds a status write back.
async fn is_quiet(app: &App) -> bool {
    let before = actions(app, "").await;
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    actions(app, "").await == before
}

#[tokio::test]
async fn a_write_past_the_quota_is_refused_and_a_deletion_makes_room() {
    let sandbox = Private::start(options().flag("--store-quota=1")).await;
    let app = App::on(sandbox.0, "heavy").await;
    let configs = app.configs(200, "a");
    app.roll_out(&[&Vec::from_iter(&configs)]).await;

    let neighbour = app.neighbour("late");
    let entries = (0..200).map(|index| build::config_map("default", &format!("late{index}"), "a"));
    let set = build::set("late", 1, [build::phase("all", entries)]);
    let create = async |query: &str| {
        app.http.post(&app.cluster.path(&format!("clusterobjectsets{query}")), &set).send().await
    };
    for query in ["", "?dryRun=All"] {
        let refusal = create(query).await;
        assert!(
            refusal.code == 403 && refusal.text().contains("exceeded quota: the store weighs"),
            "{refusal:?}"
        );
    }
    let changed = app.configs(200, "b");
    app.apply(&app.deployment(&[&Vec::from_iter(&changed)])).await;
    app.until_progress("RevisionPreconditionsNotMet", "raise --store-quota").await;

    // A store that is over its quota opens, and can be emptied.
    app.cluster.replicas[0].process.edit_args(|args| args.push("--store-quota=0".into()));
    app.cluster.restart_server(true).await;
    app.cluster.kubectl(&["cod", "delete", "heavy"]).ok().await;
    assert!(!app.exists(&configs[0]).await);
    app.cluster.replicas[0].process.edit_args(|args| drop(args.pop()));
    app.cluster.restart_server(true).await;
    assert_eq!(create("").await.code, 201);
    neighbour.until_reason(1, "AllObjectsReady", "").await;
}

#[tokio::test]
async fn with_no_cache_of_content_revisions_are_listed_restored_and_deleted_whole() {
    let sandbox = Private::start(options().flag("--content-cache=0")).await;
    let app = App::on(sandbox.0, "forgetful").await;
    let texts = ["a", "b", "c"].map(|letter| letter.repeat(600_000));
    for text in &texts {
        app.roll_out(&[&[&app.config("config", text)]]).await;
    }
    app.until_reason(2, "Archived", "").await;
    app.cluster.restart_server(true).await;
    let texts_in = |list: Value| {
        let text = |set: &Value| set["spec"]["phases"][0]["objects"][0]["object"]["data"]["text"].clone();
        Value::from_iter(items(&list["items"]).iter().map(text))
    };
    let listed = app.cluster.kubectl(&["get", "cos", "-o", "json", "--chunk-size=2"]).json().await;
    assert!(texts_in(listed) == json!(texts));

    // The revision to go back to is an archived one, of which the controller holds no manifest.
    let failing = json!({"spec": {"failurePolicy": "Rollback", "progressDeadlineMinutes": 1}});
    app.apply(&with(app.deployment(&[&[&app.config("config", "d")], &[&app.gate("gate")]]), failing)).await;
    app.until_reason(4, "ObjectsNotReady", "gate").await;
    app.patch(&app.revision(3), json!({"spec": {"lifecycleState": "Archived"}})).await;
    app.until_reason(3, "Archived", "").await;
    let long_ago = json!({objectset_openapi::keys::STARTED: "2020-01-01T00:00:00Z"});
    app.patch(&app.revision(4), json!({"metadata": {"annotations": long_ago}})).await;
    app.until_progress("RolledBack", "").await;
    assert!(app.text(&app.config("config", "")).await == texts[2]);

    let archived = app.cluster.path("clusterobjectsets?fieldSelector=metadata.name=forgetful-1");
    assert!(texts_in(app.http.delete(&archived).ok().await) == json!(texts[..1]));
}

#[tokio::test]
async fn a_restart_writes_to_no_settled_revision_and_repairs_one_that_has_drifted() {
    let sandbox = Private::start(options()).await;
    let settled = App::on(sandbox.0, "settled").await;
    let drifting = App::on(sandbox.0, "drifting").await;
    let (kept, workload) = (settled.config("kept", "a"), settled.workload("a"));
    for text in ["a", "b"] {
        settled.roll_out(&[&[&kept, &settled.config("changed", text)], &[&workload]]).await;
    }
    settled.until_reason(1, "Archived", "").await;
    let config = drifting.config("drifted", "a");
    drifting.roll_out(&[&[&config]]).await;
    let quiet = async || is_quiet(&settled).await;
    eventually("the last status write", quiet).await;

    settled.cluster.replicas[0].process.kill();
    drifting.set_text(&config, "edited").await;
    settled.cluster.restart_server(true).await;
    drifting.until_text(&config, "a").await;
    eventually("the new leader to settle", quiet).await;
    assert_eq!([actions(&settled, "\"apply\"").await, actions(&settled, "dry_run").await], [1.0, 0.0]);

    settled.set_text(&kept, "edited").await;
    settled.until_text(&kept, "a").await;
}

#[tokio::test]
#[ignore = "slow tier"]
async fn the_queued_requests_of_a_huge_rollout_do_not_outlive_a_pause() {
    let sandbox = Private::start(options()).await;
    let app = App::on(sandbox.0, "huge").await;
    let configs = app.configs(2_100, "a");
    let configs = Vec::from_iter(&configs);
    let created = async || {
        let list = app
            .http
            .get("/api/v1/namespaces/huge/configmaps?labelSelector=olm.operatorframework.io/owner-name")
            .ok()
            .await;
        items(&list["items"]).len()
    };
    app.apply(&app.deployment(&Vec::from_iter(configs.chunks(300)))).await;
    app.until_text(configs[0], "a").await;
    app.set_paused(&app.itself(), true).await;
    let at_the_pause = created().await;
    app.until_reason(1, "ObjectsNotReady", "paused").await;
    eventually("the queue to drain", async || is_quiet(&app).await).await;
    assert!(created().await <= at_the_pause + objectset_rollout::limits::BULK_REQUESTS);
}
