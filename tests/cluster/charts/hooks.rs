//! The hooks of a rollback, of the end of an uninstall and of `test`, and hooks that share a name.

use super::*;
use crate::upgrades::{pod_template, unending};

with_each_helm!(
    rollback_hooks_run_on_an_undo_and_a_rollback_and_a_failed_hook_goes_by_its_policy,
    post_delete_hooks_run_once_all_that_they_do_not_need_is_gone,
    test_hooks_run_on_request_and_the_first_failure_ends_them,
    hooks_may_share_a_name_or_have_none,
);

fn job(app: &App, name: &str, events: &str) -> Value {
    hook(named(app.job(), name), events)
}

fn with_policy(hook: Value, policy: &str) -> Value {
    with(hook, annotated(keys::HELM_HOOK_DELETE_POLICY, policy))
}

fn account(app: &App, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": app.name}})
}

fn using(job: Value, account: &str) -> Value {
    with(job, pod_template(json!({"spec": {"serviceAccountName": account}})))
}

async fn rollback_hooks_run_on_an_undo_and_a_rollback_and_a_failed_hook_goes_by_its_policy(helm: Program) {
    let app = Charted::new("going-back", helm).await;
    let migration = with_policy(job(&app, "migrate", "pre-upgrade"), "hook-failed");
    let hooks = [&job(&app, "before", "pre-rollback"), &job(&app, "after", "post-rollback")];
    app.workshop.objects("templates/back.yaml", &hooks);
    app.workshop.objects("templates/migrate.yaml", &[&migration]);
    let mut runs = app.watch_jobs().await;
    app.with_chart("apply", "").ok().await;
    app.with_chart("apply", "--set a=1").ok().await;
    app.cod("undo", "").ok().await;
    assert_eq!(runs.take(&app).await, ["migrate", "before", "after"]);

    app.workshop.objects("templates/migrate.yaml", &[&failing(migration.clone())]);
    assert_says(&app.with_chart("apply", "--on-failure=rollback").fails().await, &["has been rolled back"]);
    app.until_gone(&migration).await;
    assert_eq!(runs.take(&app).await, ["migrate", "before", "after"]);

    assert_says(&app.with_chart("apply", "--on-failure= --set a=2").fails().await, &["the hook has failed"]);
    app.until_gone(&migration).await;
    let set = app.until_reason(6, "ObjectFailed", "the hook has failed (DeadlineExceeded)").await;
    assert_eq!(set["status"]["failedHook"]["name"], "migrate");
    assert_says(&app.with_chart("plan", "").run().await.stdout, &["rejected Job", "the hook has failed"]);
    assert_eq!(runs.take(&app).await, ["migrate"]);
    app.cod("retry", "").fails().await;
    assert_eq!(runs.take(&app).await, ["migrate"]);
}

async fn post_delete_hooks_run_once_all_that_they_do_not_need_is_gone(helm: Program) {
    let app = Charted::new("sweeping", helm).await;
    let (config, robot, early) =
        (app.config("config", ""), account(&app, "robot"), hook(app.config("early", ""), "pre-install"));
    let kept =
        with(hook(app.config("kept", ""), "post-delete"), annotated(keys::HELM_RESOURCE_POLICY, "keep"));
    let sweep = using(unending(job(&app, "sweep", "post-delete")), "robot");
    let twin = hook(robot.clone(), "post-delete");
    let objects = [&config, &robot, &twin, &early, &kept, &sweep, &job(&app, "first", "pre-delete")];
    app.workshop.objects("templates/all.yaml", &objects);
    app.workshop.objects("crds/widgets.yaml", &[&app.definition()]);
    let mut runs = app.watch_jobs().await;
    app.with_chart("apply", "").ok().await;
    let needed = [app.get(&robot).await, app.get(&early).await, app.get(&app.definition()).await];

    app.cod("delete", "--wait=false").ok().await;
    app.until_reason(1, "Archiving", "The post-delete hooks have not finished").await;
    app.until(&sweep, "the hook", |_| true).await;
    assert!(!app.exists(&config).await);
    app.assert_intact(&needed.each_ref()).await;
    app.finish_pods().await;
    app.until_gone(&app.itself()).await;
    assert_eq!(runs.take(&app).await, ["first", "sweep"]);
    assert!(
        !app.exists(&robot).await
            && !app.exists(&early).await
            && !app.exists(&sweep).await
            && app.exists(&kept).await
    );

    app.workshop.objects("templates/all.yaml", &[&config, &failing(job(&app, "sweep", "post-delete"))]);
    app.with_chart("apply", "").ok().await;
    app.delete(&app.itself()).await;
    let set = app.until_reason(1, "Archiving", "the hook has failed").await;
    let message = set["status"]["conditions"][0]["message"].as_str().unwrap();
    app.shell(message.split_once("To skip them: ").unwrap().1.split_once(". ").unwrap().0).ok().await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&sweep).await && !app.exists(&app.definition()).await);

    // A failed upgrade that keeps everything must not wait for the revision before it, nor that for the hooks.
    let sweep = job(&app, "sweep", "post-delete");
    app.workshop.objects("templates/all.yaml", &[&config, &sweep]);
    app.with_chart("apply", "").ok().await;
    app.workshop.objects("templates/all.yaml", &[&config, &sweep, &failing(app.job())]);
    app.with_chart("apply", "").fails().await;
    app.patch(&app.revision(2), annotated(keys::KEEP, "true")).await;
    app.uninstall().await;
    assert!(app.exists(&config).await);
}

async fn test_hooks_run_on_request_and_the_first_failure_ends_them(helm: Program) {
    let app = Charted::new("tested", helm).await;
    let metadata = json!({"name": "probe", "namespace": app.name});
    let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": app.job()["spec"]["template"]["spec"]});
    let (pod, fixture) =
        (hook(pod, "test"), with_policy(hook(app.config("fixture", ""), "test"), "hook-succeeded"));
    let check = with(job(&app, "check", "test-success"), annotated("helm.sh/hook-weight", "-1"));
    app.workshop.objects("templates/all.yaml", &[&app.config("config", ""), &pod, &fixture, &check]);
    app.with_chart("apply", "").ok().await;
    assert!(!app.exists(&pod).await);
    for _ in 0..2 {
        let passed =
            format!("Job {0}/check passed\nPod {0}/probe passed\n{0} has passed 2 tests\n", app.name);
        assert_eq!(app.cod("test", "").ok().await, passed);
        assert!(app.exists(&pod).await && !app.exists(&fixture).await);
    }

    let check = with_policy(failing(check), "hook-failed");
    app.workshop.objects("templates/all.yaml", &[&app.config("config", ""), &pod, &check]);
    app.with_chart("apply", "").ok().await;
    let failed = app.cod("test", "").run().await;
    assert!(failed.code == Some(1) && !failed.stdout.contains("passed"), "{failed:?}");
    assert_says(&failed.stderr, &["check has failed (DeadlineExceeded)"]);
    assert!(!app.exists(&check).await);
    app.uninstall().await;
    app.until_gone(&pod).await;

    let anothers = app.apply(&app.config("fixture", "mine")).await;
    app.workshop.objects("templates/all.yaml", &[&app.config("config", ""), &fixture]);
    app.with_chart("apply", "").ok().await;
    assert_says(&app.cod("test", "").fails().await, &["exists, and is no test hook"]);
    app.assert_intact(&[&anothers]).await;
}

async fn hooks_may_share_a_name_or_have_none(helm: Program) {
    let app = Charted::new("twice", helm).await;
    let (certs, robot) = (account(&app, "certs"), account(&app, "robot"));
    let objects = [
        &hook(certs.clone(), "pre-install"),
        &with_policy(hook(certs.clone(), "post-install"), "hook-succeeded"),
        &using(job(&app, "certs", "pre-install"), "certs"),
        &using(job(&app, "certs", "post-install"), "certs"),
        &with_policy(hook(robot.clone(), "pre-install,pre-upgrade"), "hook-succeeded"),
        &robot,
        &with(
            using(job(&app, "", "pre-install,pre-upgrade"), "robot"),
            json!({"metadata": {"generateName": "run-"}}),
        ),
        &app.workload("a"),
    ];
    app.workshop.objects("templates/all.yaml", &objects);
    let mut runs = app.watch_jobs().await;
    app.with_chart("apply", "").ok().await;
    assert_eq!(runs.take(&app).await, ["certs", "run-hook", "certs-post"]);
    app.until_gone(&certs).await;
    let robot = app.get(&robot).await;
    app.with_chart("apply", "--set a=1").ok().await;
    assert_eq!(runs.take(&app).await, ["run-hook"]);
    app.assert_intact(&[&robot]).await;
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_restart_runs_no_failed_hook_again_and_skips_no_post_delete_hook() {
    let (app, _lease) = App::alone("restarted").await;
    let (config, sweep) = (app.config("config", ""), unending(job(&app, "sweep", "post-delete")));
    let migration = with_policy(failing(job(&app, "migrate", "pre-upgrade")), "hook-failed");
    let mut runs = app.watch_jobs().await;
    app.upgrade(&[&config, &sweep]).await;
    app.cod_apply("", &[&config, &sweep, &migration]).fails().await;
    app.until_gone(&migration).await;
    app.cluster.restart_server(true).await;
    // A repair shows that the new leader has been through the group.
    app.delete(&config).await;
    app.until(&config, "its repair", |_| true).await;
    app.until_reason(2, "ObjectFailed", "the hook has failed").await;

    app.delete(&app.itself()).await;
    app.until(&sweep, "the hook", |_| true).await;
    app.cluster.restart_server(true).await;
    assert!(!app.exists(&config).await);
    app.finish_pods().await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&sweep).await);
    assert_eq!(runs.take(&app).await, ["migrate", "sweep"]);
}
