//! What a rollout need not wait for.

use super::*;
use crate::harness::metric;

#[tokio::test]
#[ignore = "slow tier"]
async fn a_change_of_one_in_a_thousand_objects_is_one_write_until_the_revision_is_ready() {
    let (app, _lease) = App::alone("thousand").await;
    let (mut configs, gate) = (
        app.configs(1_000, "1"),
        with(app.secret("gate", json!({})), json!({"metadata": {"labels": {"gate": "true"}}})),
    );
    let writes = async || {
        let exposition = app.http.get("/metrics").send().await.text();
        let lines = exposition.lines().filter(|line| line.contains(r#"resource="configmaps""#));
        let lines: String = lines.flat_map(|line| [line, "\n"]).collect();
        let count = |verb| metric(&lines, "apiserver_request_total", &format!(r#"verb="{verb}""#));
        // A PUT is the store guard raising its mark.
        ["APPLY", "PATCH", "POST", "DELETE"].map(count).iter().sum::<f64>()
    };
    app.roll_out(&[&Vec::from_iter(&configs)]).await;
    let before = writes().await;
    configs[500] = app.config("c500", "2");
    // The gate holds the revision just short of Ready.
    app.apply(&app.deployment(&[&Vec::from_iter(&configs), &[&gate]])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    assert_eq!((writes().await - before, app.text(&configs[500]).await), (1.0, json!("2")));

    app.roll_out(&[&Vec::from_iter(&configs)]).await;
    app.until_reason(1, "Archived", "").await;
    app.until_reason(2, "Archived", "").await;
    assert_eq!(app.get(&configs[0]).await["metadata"]["annotations"][keys::REVISION], "3");
    assert!(writes().await - before <= 1_002.0, "each hand-over is one write");
}

#[tokio::test]
async fn a_dead_webhook_on_namespaces_does_not_block_the_upgrade_that_repairs_it() {
    let app = app("dead-webhook").await;
    let labels = json!({"guarded-by": app.name});
    let namespace = with(build::namespace("guarded"), json!({"metadata": {"labels": labels}}));
    let webhooks = |policy: &str| {
        let mut configuration = app.webhooks(&["guard"], json!({}));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["namespaces"]});
        let fields =
            json!({"failurePolicy": policy, "rules": [rule], "objectSelector": {"matchLabels": labels}});
        configuration["webhooks"][0] = with(configuration["webhooks"][0].take(), fields);
        configuration
    };
    app.upgrade(&[&namespace, &webhooks("Fail")]).await;
    let try_update = async || {
        app.http.merge_patch(&format!("{}?dryRun=All", path(&namespace)), &json!({})).send().await.code
    };
    eventually("the webhook to fail", async || try_update().await == 500).await;
    app.upgrade(&[&namespace, &webhooks("Ignore")]).await;
    app.until_reason(1, "Archived", "").await;
}

#[tokio::test]
async fn a_workload_that_waits_for_its_own_webhook_configuration_installs() {
    let app = app("own-webhook").await;
    let (webhooks, workload) =
        (app.webhooks(&["a"], json!({})), build::workload(app.name, "web", "a", false));
    app.cod_apply("--wait=false", &[&webhooks, &workload]).ok().await;
    app.until(&webhooks, "the configuration", |_| true).await;
    app.finish_pods().await;
    app.until_ready().await;
}
