//! Root causes. Those that take a kubelet are in `containers`.

use super::*;
use crate::harness::metric;

#[tokio::test]
async fn a_failed_job_ends_the_command_and_retry_runs_it_anew() {
    let app = app("failed-job").await;
    app.upgrade(&[&app.config("config", "1")]).await;
    assert_says(&app.cod("retry", "").fails().await, &["has not failed"]);
    let (job, mut runs) = (failing(app.job()), app.watch_jobs().await);
    let failed = app.cod_apply("--timeout=0", &[&app.config("config", "2"), &job]).run().await;
    assert_eq!(failed.code, Some(1));
    assert_says(&failed.stderr, &["jobs/once", "DeadlineExceeded", "kubectl cod retry failed-job"]);
    assert_eq!(verdict(&app.get(&app.itself()).await, "Progressing"), "False ObjectFailed");
    assert_says(&app.cluster.kubectl(&["get", "cod", app.name]).ok().await, &["ObjectFailed"]);

    assert_says(&app.cod("retry", "").fails().await, &["DeadlineExceeded"]);
    assert_eq!((runs.take(&app).await, app.revisions().await), (vec!["once".into(); 2], vec![1, 2, 3]));
}

#[tokio::test]
async fn work_goes_on_after_a_deployment_is_overdue() {
    let app = app("overdue").await;
    assert_says(
        &app.cod_apply("", &[&overdue(app.workload("1"))]).fails().await,
        &["progressDeadlineSeconds"],
    );
    app.finish_pods().await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_pod_that_cannot_be_made_is_explained() {
    let app = app("unmade").await;
    let lacking = |workload, spec| with(workload, pod_template(json!({"spec": spec})));
    let workloads = [
        (
            lacking(app.workload("1"), json!({"priorityClassName": "absent"})),
            "no PriorityClass with name absent",
        ),
        (lacking(app.stateful_set("1"), json!({"serviceAccountName": "nobody"})), r#""nobody" not found"#),
        (lacking(app.job(), json!({"runtimeClassName": "other"})), r#"RuntimeClass "other" not found"#),
    ];
    for (workload, why) in workloads {
        app.cod_apply("--wait=false", &[&workload]).ok().await;
        app.until_progress("NewClusterObjectSetProgressing", why).await;
        assert_says(&app.cluster.kubectl(&["get", "cod", app.name]).ok().await, &["FailedCreate"]);
        let status = app.cod("status", "-o json --exit-code").run().await;
        let summary: Value = serde_json::from_str(&status.stdout).unwrap();
        assert_eq!((status.code, &summary["reason"]), (Some(1), &json!("FailedCreate")));
        assert_says(summary["cause"].as_str().unwrap(), &[why]);
        assert_says(&app.cluster.kubectl(&["cod", "list"]).ok().await, &[why]);
    }
}

#[tokio::test]
async fn a_deployment_that_breaks_later_shows_why_and_only_then_is_looked_into() {
    let (app, _lease) = App::alone("broken-later").await;
    let looks = async || {
        let http = crate::harness::Http::new(&app.cluster.replicas[0].direct);
        metric(
            &http.get("/metrics").proxied_for_admin().send().await.text(),
            "objectset_controller",
            r#""inspect""#,
        )
    };
    app.upgrade(&[&app.workload("1")]).await;
    let settled = looks().await;
    app.upgrade(&[&app.workload("1"), &app.config("config", "1")]).await;
    assert_eq!(looks().await, settled);

    let enforce = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    app.patch(&build::namespace(app.name), enforce).await;
    app.cluster.kubectl(&["delete", "pods", "--all", "-n", app.name]).ok().await;
    app.until_condition(&app.itself(), "Ready", "RevisionNotReady", "violates PodSecurity").await;
    assert_says(&app.cluster.kubectl(&["get", "cod", app.name]).ok().await, &["False", "FailedCreate"]);
    assert_eq!((app.cod("status", "--exit-code").run().await.code, looks().await > settled), (Some(2), true));
    app.uninstall().await;
}

#[tokio::test]
async fn control_and_direction_characters_reach_no_terminal() {
    let app = app("marks").await;
    let text = "a\u{9b}31m\u{202e}b\u{1b}[2J";
    let probe = json!({
        "selector": {"type": "GroupKind", "groupKind": {"group": "", "kind": "ConfigMap"}},
        "assertions": [{"type": "CEL", "cel": {"rule": "false", "message": text}}],
    });
    let deployment = app.deployment(&[&[&app.config("config", text)]]);
    app.apply(&crate::rollout::app::with_template(deployment, json!({"progressionProbes": [probe]}))).await;
    app.until_reason(1, "ObjectsNotReady", "31m").await;
    let other = list(&[&app.config("config", "other")]);
    let commands = [
        app.cod("status", ""),
        app.cod("status", "-o json"),
        app.cod("history", ""),
        app.cod("manifests", ""),
        app.cod("plan", "-f -").stdin(other.clone()),
        app.cod("plan", "-o json -f -").stdin(other),
        app.cluster.kubectl(&["cod", "list"]),
        app.cluster.kubectl(&["describe", "cod", app.name]),
    ];
    for command in commands {
        let shown = command.run().await.stdout;
        let status = shown.rsplit("\nStatus:").next().unwrap();
        assert!(status.contains("31m") && !status.contains(['\u{9b}', '\u{202e}', '\u{1b}']), "{shown:?}");
    }
}
