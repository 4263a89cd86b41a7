//! `kubectl cod adopt`, with real Helm.

use super::*;

fn helm(app: &App, args: &[&str]) -> Command {
    app.cluster.helm(&[args, &["-n", app.name]].concat())
}

#[tokio::test]
async fn a_release_is_adopted_as_it_runs_and_then_upgrades_with_its_definitions() {
    let app = app("adopted").await;
    let jobs = [("migrate", "pre-install,pre-upgrade"), ("notify", "post-install,pre-delete")]
        .map(|(name, events)| hook(named(app.job(), name), events));
    let secret = app.secret("login", json!({"stringData": {"password": "a"}}));
    let package = |version: &str, definition: &Value| {
        let config = with(app.config("config", ""), json!({"data": {version: "yes"}}));
        chart(
            app.cluster,
            app.name,
            &[&app.workload(version), &config, &secret, &jobs[0], &jobs[1]],
            &[definition],
        )
    };
    let mut runs = app.watch_jobs().await;
    // The way that Helm 3 writes.
    helm(&app, &["install", "shop", &package("old", &app.definition()), "--server-side=false"]).ok().await;
    helm(&app, &["upgrade", "shop", &package("one", &app.definition()), "--wait"]).ok().await;
    assert_eq!(runs.take(&app).await, ["migrate", "notify", "migrate"]);
    let (before, widget) =
        (app.uids("deployments,replicasets,configmaps").await, app.apply(&app.widget("w")).await);

    let collision = app.cod_apply("", &[&app.workload("one")]).fails().await;
    assert_says(&collision, &["kubectl cod adopt adopted --helm-release shop -n adopted"]);
    for flags in ["--dry-run", "--wait=false"] {
        assert_says(&app.cod("adopt", &format!("--helm-release shop {flags}")).ok().await, &["records stay"]);
        helm(&app, &["status", "shop"]).ok().await;
    }
    assert_says(
        &app.cod("adopt", "--helm-release shop").ok().await,
        &["Ready at revision 2", "removed 2 records"],
    );
    assert_says(&helm(&app, &["uninstall", "shop"]).fails().await, &["not found"]);
    assert_says(&app.cod("adopt", "--helm-release shop").ok().await, &["removed 0 records"]);
    assert_eq!(
        (app.uids("deployments,replicasets,configmaps").await, runs.take(&app).await),
        (before, vec![])
    );

    let definition = with(app.definition(), json!({"spec": {"names": {"shortNames": ["adoptedwidget"]}}}));
    let next = helm(&app, &["template", "shop", &package("two", &definition), "--include-crds"]).ok().await;
    app.cod("apply", "--allow=source -f -").stdin(next).ok().await;
    assert_eq!(runs.take(&app).await, ["migrate"]);
    assert_eq!(app.get(&app.config("config", "")).await["data"], json!({"text": "", "two": "yes"}));
    assert_eq!(app.get(&definition).await["spec"]["names"]["shortNames"][0], "adoptedwidget");
    app.assert_intact(&[&widget]).await;
    app.uninstall().await;
    assert_eq!(runs.take(&app).await, ["notify-delete"]);
}

#[tokio::test]
async fn a_release_that_is_missing_failed_or_unreadable_is_left_alone() {
    let app = app("unadopted").await;
    let adopt = |release: &str| app.cod("adopt", &format!("--helm-release {release}"));
    assert_says(
        &adopt("absent").fails().await,
        &["there is no Helm release absent in the namespace unadopted"],
    );

    let broken =
        chart(app.cluster, app.name, &[&with(app.config("c", ""), json!({"data": {"no key": ""}}))], &[]);
    helm(&app, &["install", "broken", &broken]).fails().await;
    assert_says(&adopt("broken").fails().await, &["last version is \"failed\"", "helm rollback"]);

    let labels = json!({"labels": {"owner": "helm", "name": "garbled"}});
    let record = app
        .apply(&app.secret("garbled.v1", json!({"metadata": labels, "stringData": {"release": "AAAA"}})))
        .await;
    assert_says(
        &adopt("garbled").fails().await,
        &["cannot read Secret unadopted/garbled.v1: cannot unzip it"],
    );
    assert!(!app.exists(&app.itself()).await);

    let sound = chart(app.cluster, app.name, &[&app.config("c", "")], &[]);
    helm(&app, &["install", "sound", &sound]).env("HELM_DRIVER", "configmap").ok().await;
    assert_says(&adopt("sound").ok().await, &["Ready at revision 1", "removed 1 record"]);
    assert_says(&adopt("garbled").fails().await, &["is installed already"]);
    app.assert_intact(&[&record]).await;
}
