//! The traces of a repair, and `driftPolicy: Report`.

use super::*;
use crate::harness::metric;

#[tokio::test]
async fn every_repair_leaves_an_event_a_log_line_and_a_count_but_no_value() {
    let app = app("traced").await;
    let login = app.secret("login", json!({"stringData": {"password": "hunter-one"}}));
    let (config, workload) = (app.config("settings", "ours"), app.workload("ours"));
    app.cod_apply("", &[&config, &login, &workload]).ok().await;
    app.cod_apply("", &[&app.config("settings", "newer"), &login, &workload]).ok().await;
    app.until_teardowns_end().await;
    let mut expected = Vec::new();
    let mut await_trace = async |message: &str| {
        expected.push(format!("Repaired {message}."));
        eventually(message, async || {
            let events = app.events(&app.itself()).await;
            let repairs = events.iter().filter(|event| event["reason"] == "Repaired");
            let messages = Vec::from_iter(repairs.map(|event| event["message"].as_str().unwrap().to_owned()));
            if messages == expected { Ok(()) } else { Err(messages) }
        })
        .await
    };
    app.edit("settings", "hunter-two").await;
    await_trace(r#"ConfigMap traced/settings: /data/text was changed by "kubectl-patch""#).await;
    app.cluster.kubectl(&["set", "image", "deployment/web", "main=theirs", "-n", app.name]).ok().await;
    await_trace(
        r#"Deployment traced/web: /spec/template/spec/containers/0/image was changed by "kubectl-set""#,
    )
    .await;
    app.patch(&login, json!({"data": {"password": null}})).await;
    await_trace("Secret traced/login: /data/password was removed").await;
    app.delete(&config).await;
    await_trace("ConfigMap traced/settings: it was deleted").await;

    let (log, metrics) = (app.cluster.replicas[0].process.log(), app.cluster.metrics_of(0).await);
    assert!(expected.iter().all(|message| log.contains(message)) && !log.contains("hunter"));
    let count = |labels| metric(&metrics, "objectset_deployment_repairs_total", labels);
    assert_eq!([r#""traced""#, r#"deployment="traced",kind="ConfigMap""#].map(count), [4.0, 2.0]);
}

#[tokio::test]
async fn reported_drift_stays_through_a_restart_shows_as_a_diff_and_ends_with_an_upgrade() {
    let (app, _lease) = App::alone("reported").await;
    let [edited, deleted, other] = ["edited", "deleted", "other"].map(|name| app.config(name, "ours"));
    app.cod_apply("--drift=report", &[&edited, &deleted, &other]).ok().await;
    app.until_condition(&app.itself(), "Drifted", "NoDrift", "").await;
    assert_says(&app.cod("plan", "").ok().await, &["nothing has drifted"]);

    app.edit("edited", "theirs").await;
    let report = r#"1 object(s) differ from their manifests: ConfigMap reported/edited: /data/text was changed by "kubectl-patch"."#;
    let drifted = app.until_condition(&app.itself(), "Drifted", "Drifted", report).await;
    assert_eq!(verdict(&drifted, "Ready"), "True RevisionReady");
    assert_eq!(app.until_event(&app.itself(), "Drifted").await["message"], report);
    assert_says(&app.cod("status", "").ok().await, &["Ready, drifted"]);
    let plan = app.cod("plan", "").run().await;
    assert_eq!(plan.code, Some(1));
    assert_says(&plan.stdout, &["update   ConfigMap reported/edited", "-  text: theirs", "+  text: ours"]);

    app.edit("edited", "ours").await;
    app.until_condition(&app.itself(), "Drifted", "NoDrift", "").await;
    app.cluster.replicas[0].process.kill();
    app.edit("edited", "theirs again").await;
    app.delete(&deleted).await;
    app.cluster.restart_server(true).await;
    let drifted = app.until_condition(&app.itself(), "Drifted", "Drifted", "2 object(s)").await;
    assert_says(
        condition(&drifted, "Drifted")["message"].as_str().unwrap(),
        &["reported/deleted: it was deleted"],
    );
    assert_eq!(verdict(&drifted, "Ready"), "False RevisionNotReady");
    assert!(app.text(&edited).await == "theirs again" && !app.exists(&deleted).await);

    // The plan foresees that the upgrade reverts an object whose manifest is the same.
    app.upgrade(&[&edited, &deleted, &app.config("other", "newer")]).await;
    assert_eq!(app.text(&edited).await, "ours");
    app.until_condition(&app.itself(), "Drifted", "NoDrift", "").await;
    app.edit("edited", "once more").await;
    app.until_condition(&app.itself(), "Drifted", "Drifted", "").await;
    app.cod_apply("--drift=repair", &[&edited, &deleted, &app.config("other", "newer")]).ok().await;
    app.until_text(&edited, "ours").await;
    assert_eq!(condition(&app.get(&app.itself()).await, "Drifted"), &Value::Null);
}

#[tokio::test]
async fn a_new_leader_neither_reverts_nor_forgets_reported_drift() {
    let (app, _lease) = App::alone("undone").await;
    let config = app.config("settings", "");
    app.cod_apply("--drift=report", &[&app.workload("first"), &config]).ok().await;
    app.cod_apply("", &[&app.workload("second"), &config]).ok().await;
    app.until_teardowns_end().await;
    // That brings the annotations of the first revision back too.
    app.cluster.kubectl(&["rollout", "undo", "deployment/web", "-n", app.name]).ok().await;
    app.until_condition(&app.itself(), "Drifted", "Drifted", "/image was changed").await;
    app.cluster.replicas[0].process.kill();
    app.edit("settings", "theirs").await;
    app.cluster.restart_server(true).await;
    app.until_condition(&app.itself(), "Drifted", "Drifted", "2 object(s)").await;
    let workload = app.get(&app.workload("")).await;
    assert_eq!(workload["spec"]["template"]["spec"]["containers"][0]["image"], "first");

    app.cod_apply("", &[&config]).ok().await;
    app.until_teardowns_end().await;
    app.edit("settings", "theirs").await;
    app.until_condition(&app.itself(), "Drifted", "Drifted", "1 object(s)").await;
    app.cluster.restart_server(false).await;
    app.cod("pause", "").ok().await;
    app.cluster.restart_server(true).await;
    let paused = app.until_condition(&app.itself(), "Ready", "RevisionReady", "paused").await;
    assert_eq!(verdict(&paused, "Drifted"), "True Drifted");
}

#[tokio::test]
async fn the_hooks_of_an_uninstall_are_no_repairs() {
    let app = app("farewell").await;
    let hook = with(app.job(), annotated("helm.sh/hook", "pre-install,pre-delete"));
    app.cod_apply("", &[&app.config("settings", ""), &hook]).ok().await;
    app.cod("delete", "").ok().await;
    assert!(!app.cluster.replicas[0].process.log().contains("Repaired Job farewell/"));
}

#[tokio::test]
async fn the_plan_of_a_paused_deployment_shows_the_edit_that_an_upgrade_would_revert() {
    let app = app("paused-edit").await;
    let edited = app.config("edited", "ours");
    app.cod_apply("", &[&edited]).ok().await;
    app.cod("pause", "").ok().await;
    app.edit("edited", "theirs").await;
    let with_input = app.cod("plan", "-f -").stdin(list(&[&edited, &app.config("new", "")])).run().await;
    for plan in [with_input, app.cod("plan", "").run().await] {
        assert_says(&plan.stdout, &["update   ConfigMap paused-edit/edited", "-  text: theirs"]);
    }
}
