//! Soaks, and `failurePolicy: Rollback`.

use std::time::Duration;

use super::*;
use crate::{
    deletion::keep,
    rollout::app::path,
    upgrades::tripwire::{arm, disarm, through_kills},
};

const ROLLBACK: &str = "--on-failure=rollback";

async fn image(app: &App, workload: &Value) -> Value {
    app.get(workload).await["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

#[tokio::test]
async fn a_rollback_holds_while_a_gitops_tool_applies_the_failed_template() {
    let app = app("gitops").await;
    let secret = |password| app.secret("login", json!({"stringData": {"password": password}}));
    let (migration, claim) =
        (hook(named(app.job(), "migrate"), "pre-install,pre-upgrade"), build::volume_claim(app.name, "new"));
    let (flags, mut runs) = (format!("{ROLLBACK} --history-limit=0"), app.watch_jobs().await);
    app.upgrade_with(&flags, &[&app.workload("1"), &secret("old"), &migration]).await;
    let bad = [&overdue(app.workload("2")), &secret("new"), &migration, &claim, &app.config("added", "")];
    let failed = app.cod_apply(&flags, &bad).run().await;
    assert_eq!(failed.code, Some(1));
    assert_says(&failed.stdout, &["gitops-2 has failed, so gitops returns to the content of gitops-1"]);
    assert_says(
        &failed.stderr,
        &["has been rolled back", "progressDeadlineSeconds", "kubectl cod retry gitops"],
    );

    app.until_gone(bad[4]).await;
    let deployment = app.get(&app.itself()).await;
    assert_eq!(
        ["Available", "Ready"].map(|it| verdict(&deployment, it)),
        ["True Available", "False RolledBack"]
    );
    assert_says(condition(&deployment, "Ready")["message"].as_str().unwrap(), &["progressDeadlineSeconds"]);
    assert_eq!(
        (image(&app, bad[0]).await, &app.get(bad[1]).await["data"]["password"]),
        (json!("1"), &json!("b2xk"))
    );
    assert_eq!((app.exists(&claim).await, runs.take(&app).await), (true, vec!["migrate".into(); 2]));
    assert_says(&app.cod("history", "").ok().await, &["Rollback to revision 1"]);
    let plan = app.cod("plan", &format!("{flags} -f -")).stdin(list(&bad)).run().await;
    assert!(plan.code == Some(2) && plan.stdout.contains("has been rolled back"), "{plan:?}");

    let rendered = app.cod("render", &format!("{flags} -o json -f -")).stdin(list(&bad)).json().await;
    let mut ticks = tokio::time::interval(Duration::from_secs(1));
    for _ in 0..60 {
        ticks.tick().await;
        app.apply(items(&rendered["items"]).last().unwrap()).await;
    }
    assert_eq!(app.get(&app.itself()).await["status"], deployment["status"]);

    app.cod_apply(&flags, &[&app.workload("3"), &secret("new"), &claim]).ok().await;
    let status = app.get(&app.itself()).await["status"].take();
    assert_eq!((&status["revision"], &status["failedTemplate"]), (&json!(4), &Value::Null));
}

#[tokio::test]
async fn a_retry_tries_the_same_template_and_an_undo_accepts_the_rollback() {
    let app = app("again").await;
    app.upgrade_with(ROLLBACK, &[&app.config("config", "1")]).await;
    app.cod_apply(ROLLBACK, &[&app.config("config", "2"), &failing(app.job())]).fails().await;
    assert_says(&app.cod("retry", "").fails().await, &["has been rolled back"]);
    let history = app.cod("history", "-o json").json().await;
    let rows = items(&history)
        .iter()
        .map(|it| json!([it["restores"], it["cause"].as_str().map(|it| it.contains("DeadlineExceeded"))]));
    assert_eq!(
        Value::from_iter(rows),
        json!([[null, null], [null, true], [1, null], [null, true], [3, null]])
    );
    app.cod("undo", "").ok().await;
    assert_eq!(app.text(&app.config("config", "")).await, "1");
}

#[tokio::test]
async fn a_failed_install_waits_and_a_failed_rollback_stops() {
    let app = app("nowhere").await;
    let quick = |workload| {
        with(workload, json!({"spec": {"progressDeadlineSeconds": 3, "strategy": {"type": "Recreate"}}}))
    };
    let good = quick(unready(app.workload("1")));
    assert_says(&app.cod_apply(ROLLBACK, &[&good]).fails().await, &["cannot roll out nowhere"]);
    assert_eq!(app.revisions().await, [1]);
    app.finish_pods().await;
    app.until_ready().await;

    let failed = app.cod_apply(ROLLBACK, &[&quick(unready(app.workload("2")))]).fails().await;
    assert_says(&failed, &["both the upgrade and its rollback have failed"]);
    assert_eq!(verdict(&app.get(&app.itself()).await, "Ready"), "False RollbackFailed");
    assert_eq!(app.revisions().await, [1, 2, 3]);
}

#[tokio::test]
async fn a_rollback_leaves_a_definition_that_stored_objects_need() {
    let app = app("newer-form").await;
    let old = app.definition();
    let mut new = old.clone();
    let version = with(old["spec"]["versions"][0].clone(), json!({"name": "v2"}));
    new["spec"]["versions"] =
        json!([with(old["spec"]["versions"][0].clone(), json!({"storage": false})), version]);
    app.upgrade_with(ROLLBACK, &[&old, &app.workload("1")]).await;
    app.cod_apply(&format!("{ROLLBACK} --wait=false"), &[&new, &unready(app.workload("2")), &app.job()])
        .ok()
        .await;
    app.until(&app.job(), "the last phase", |_| true).await;
    let widget = app.apply(&with(app.widget("mine"), json!({"apiVersion": "newer-form.test/v2"}))).await;
    app.patch(&app.workload(""), json!({"spec": {"progressDeadlineSeconds": 1}})).await;
    app.until_condition(&app.itself(), "Ready", "RolledBack", "").await;
    app.assert_intact(&[&widget]).await;
    assert!(app.get(&old).await["metadata"]["annotations"][keys::NOT_ROLLED_BACK].is_string());
    let plan = app.cod("plan", "-f -").stdin(list(&[&old, &app.workload("1")])).run().await;
    assert_says(&plan.stdout, &["CustomResourceDefinition widgets.newer-form.test"]);
}

#[tokio::test]
async fn a_rollback_spares_what_was_adopted_grown_or_marked_and_undoes_a_replacement() {
    let app = app("spared").await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1", "kind": "StorageClass", "metadata": {"name": "growing"},
        "provisioner": "example.com/none", "allowVolumeExpansion": true,
    });
    let spec = json!({"storageClassName": "growing", "capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/none"}});
    app.cluster.apply(&class).await;
    app.apply(&json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": "growing"}, "spec": spec})).await;
    let theirs = app.apply(&app.config("theirs", "")).await;
    let claim = with(build::volume_claim(app.name, "data"), json!({"spec": {"storageClassName": "growing"}}));
    app.upgrade_with(ROLLBACK, &[&claim, &app.workload("1")]).await;
    app.until(&claim, "its volume", |live| live["status"]["phase"] == "Bound").await;
    // Creation times are in whole seconds.
    let created: jiff::Timestamp = theirs["metadata"]["creationTimestamp"].as_str().unwrap().parse().unwrap();
    crate::harness::eventually("the next second", async || {
        jiff::Timestamp::now().as_second() > created.as_second()
    })
    .await;

    let grown =
        keep(with(claim.clone(), json!({"spec": {"resources": {"requests": {"storage": "2Gi"}}}})), "true");
    let labels = json!({"tier": "new"});
    let selector =
        json!({"spec": {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}}});
    let replaced = with(with(overdue(app.workload("2")), selector), annotated(keys::REPLACE, "Always"));
    let flags = format!("{ROLLBACK} --collision-protection=IfNoController");
    let failed = app.cod_apply(&flags, &[&grown, &replaced, &app.config("theirs", "")]).fails().await;
    assert_says(&failed, &["has been rolled back"]);
    app.until_reason(2, "Archived", "it was there before").await;
    app.assert_intact(&[&theirs]).await;
    let live = app.get(&claim).await;
    assert_eq!(
        (&live["spec"]["resources"], &live["metadata"]["annotations"][keys::KEEP]),
        (&grown["spec"]["resources"], &json!("true"))
    );
    assert_eq!(image(&app, &replaced).await, "1");
}

#[tokio::test]
async fn a_revision_soaks_while_its_predecessor_stays_active() {
    let app = app("soak").await;
    let (gate, dropped) = (app.gate("gate"), app.config("dropped", ""));
    app.roll_out(&[&[&dropped]]).await;
    let soaking = |seconds| {
        crate::rollout::app::with_template(
            app.deployment(&[&[&gate, &app.workload("1")]]),
            json!({"minReadySeconds": seconds}),
        )
    };
    app.apply(&soaking(3600)).await;
    app.open(&gate).await;
    app.until_reason(2, "Soaking", "3600 s").await;
    app.patch(&gate, json!({"data": {"open": "false"}})).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    assert!(app.exists(&dropped).await);

    app.apply(&soaking(2)).await;
    let opened = jiff::Timestamp::now();
    app.open(&gate).await;
    app.until_gone(&dropped).await;
    assert!(jiff::Timestamp::now().duration_since(opened).as_secs() >= 2);
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_kill_at_any_step_of_a_rollback_ends_the_same_way() {
    let (app, _lease) = App::alone("relapse").await;
    let (claim, database) = (build::volume_claim(app.name, "new"), app.stateful_set("1"));
    app.upgrade_with(ROLLBACK, &[&database, &app.binding("view"), &app.config("config", "1")]).await;
    let broken = unready(with(database.clone(), container("b", json!({}))));
    let job = with(crate::upgrades::unending(app.job()), json!({"spec": {"backoffLimit": 0}}));
    let bad = [&broken, &app.binding("edit"), &app.config("config", "2"), &claim, &job];
    app.cod_apply(&format!("{ROLLBACK} --wait=false"), &bad).ok().await;
    let pod =
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "web-0", "namespace": app.name}});
    app.until(&pod, "the broken pod", |live| live["spec"]["containers"][0]["image"] == "b").await;

    let tripwire = arm(&app).await;
    app.patch(&job, json!({"spec": {"activeDeadlineSeconds": 1}})).await;
    let reason = async |record: Value| {
        app.cluster.get(&path(&record)).await.map(|it| verdict(&it, "Ready")).unwrap_or_default()
    };
    through_kills(&app, async || {
        reason(app.itself()).await == "False RolledBack"
            && reason(app.revision(2)).await.ends_with("Archived")
    })
    .await;
    assert!(disarm(&app, tripwire).await > 10);
    assert_eq!((app.revisions().await, app.text(bad[2]).await), (vec![1, 2, 3], json!("1")));
    assert_eq!(app.get(bad[1]).await["roleRef"]["name"], "view");
    assert_eq!(app.get(&pod).await["spec"]["containers"][0]["image"], "a");
    assert!(app.exists(&claim).await && !app.exists(&job).await);
    assert_says(&app.cod("history", "").ok().await, &["DeadlineExceeded"]);
    app.uninstall().await;
}
