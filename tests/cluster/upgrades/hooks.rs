//! Helm's hooks.

use super::*;

fn job(app: &App, name: &str, events: &str) -> Value {
    hook(named(app.job(), name), events)
}

fn weighing(hook: Value, weight: &str) -> Value {
    with(hook, annotated("helm.sh/hook-weight", weight))
}

#[tokio::test]
async fn hooks_run_by_weight_on_their_own_occasions_and_again_for_each_revision() {
    let app = app("occasions").await;
    let hooks = [
        weighing(job(&app, "a-heavy", "pre-install,pre-upgrade"), "10"),
        weighing(job(&app, "b-light", "pre-install,pre-upgrade"), "-2"),
        job(&app, "installed", "post-install"),
        job(&app, "upgraded", "post-upgrade"),
        job(&app, "around", "pre-upgrade,post-upgrade"),
        job(&app, "farewell", "pre-delete"),
        job(&app, "never", "test-failure"),
        job(&app, "other", "test,pre-rollback"),
        app.job(),
    ];
    let mut runs = app.watch_jobs().await;
    let upgrade = ["b-light", "around", "a-heavy", "around-post", "upgraded"];
    for (version, expected) in
        [("1", &["b-light", "a-heavy", "once", "installed"][..]), ("2", &upgrade), ("3", &upgrade)]
    {
        // As a GitOps tool would.
        let input = list(&Vec::from_iter(hooks.iter().chain([&app.config("config", version)])));
        let rendered = app.cod("render", "-f -").stdin(input).run().await;
        assert_says(&rendered.stderr, &["skipped Job occasions/never"]);
        app.cluster.kubectl(&["apply", "-f", "-"]).stdin(rendered.stdout).ok().await;
        app.until_ready().await;
        assert_eq!(runs.take(&app).await, expected);
    }
    app.uninstall().await;
    assert_eq!(runs.take(&app).await, ["farewell"]);
    assert_eq!(app.uids("jobs,configmaps").await.matches("config ").count(), 0);
}

#[tokio::test]
async fn a_hook_that_does_not_finish_or_fails_stops_the_upgrade() {
    let app = app("pre-upgrade").await;
    let migration = job(&app, "migrate", "pre-install,pre-upgrade");
    let image = async || {
        app.get(&app.workload("")).await["spec"]["template"]["spec"]["containers"][0]["image"].take()
    };
    app.upgrade(&[&app.workload("1")]).await;
    app.cod_apply("--wait=false", &[&app.workload("2"), &unending(migration.clone())]).ok().await;
    app.until_reason(2, "ObjectsNotReady", "the hook has not finished").await;
    assert_eq!(image().await, "1");
    app.finish_pods().await;
    app.until_ready().await;

    app.cod_apply("--wait=false", &[&app.workload("3"), &failing(migration.clone())]).ok().await;
    app.until_reason(3, "ObjectFailed", "the hook has failed (DeadlineExceeded)").await;
    assert_eq!(image().await, "2");
    app.upgrade(&[&app.workload("3"), &migration]).await;
    assert_eq!(image().await, "3");
}

#[tokio::test]
async fn an_install_that_never_completed_is_still_an_install() {
    let app = app("second-try").await;
    let (setup, mut runs) = (job(&app, "setup", "pre-install"), app.watch_jobs().await);
    app.cod_apply("--wait=false", &[&failing(setup.clone())]).ok().await;
    app.until_reason(1, "ObjectFailed", "the hook has failed").await;
    app.upgrade(&[&setup, &job(&app, "migrate", "pre-upgrade")]).await;
    assert_eq!(runs.take(&app).await, ["setup", "setup"]);
}

#[tokio::test]
async fn hooks_that_are_removed_when_they_succeed_run_once_with_the_account_that_they_bring() {
    let app = app("removed").await;
    let events = "pre-install,pre-upgrade";
    let goes =
        |hook| with(hook, annotated("helm.sh/hook-delete-policy", "before-hook-creation,hook-succeeded"));
    let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot", "namespace": app.name}});
    let objects = [
        goes(hook(account, events)),
        goes(with(
            job(&app, "by-policy", events),
            pod_template(json!({"spec": {"serviceAccountName": "robot"}})),
        )),
        with(job(&app, "by-ttl", events), json!({"spec": {"ttlSecondsAfterFinished": 0}})),
        with(app.job(), json!({"spec": {"ttlSecondsAfterFinished": 0}})),
    ];
    let mut runs = app.watch_jobs().await;
    for (version, expected) in [("1", &["by-policy", "by-ttl", "once"][..]), ("2", &["by-policy", "by-ttl"])]
    {
        app.upgrade(&Vec::from_iter(objects.iter().chain([&app.config("config", version)]))).await;
        for object in &objects {
            app.until_gone(object).await;
        }
        app.until_ready().await;
        assert_eq!(runs.take(&app).await, expected);
    }
}

#[tokio::test]
async fn a_pre_delete_hook_that_fails_holds_the_uninstall_and_says_how_to_skip_it() {
    for (name, propagation) in [("farewell", "Background"), ("farewell-first", "Foreground")] {
        let app = app(name).await;
        let config = app.config("config", "");
        app.cod_apply("--pack=all", &[&config, &failing(job(&app, "backup", "pre-delete"))]).ok().await;
        let before = app.get(&config).await;
        app.delete_with(&app.itself(), propagation).await;
        let set = app.until_reason(1, "Archiving", "the hook has failed").await;
        app.assert_intact(&[&before]).await;

        let message = set["status"]["conditions"][0]["message"].as_str().unwrap();
        let (remedy, _) = message.split_once("kubectl ").unwrap().1.split_once(". ").unwrap();
        app.cluster.kubectl(&Vec::from_iter(remedy.split(' '))).ok().await;
        app.until_revisions(&[]).await;
        assert!(!app.exists(&config).await && !app.exists(&job(&app, "backup", "")).await);
    }
}
