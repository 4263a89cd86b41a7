//! What counts as data, and that it is kept on every path.

use super::*;
use crate::{deletion::keep, upgrades::failing};

/// A package with data of every sort, and that data as it is in the cluster.
async fn install_with_data(app: &App, flags: &str) -> (Vec<Value>, Vec<Value>) {
    let home = build::namespace(&format!("{}-home", app.name));
    let (owner, filled, login) = (app.widget("database"), app.config("filled", ""), app.login("secret"));
    let data = [home.clone(), app.definition(), owner.clone(), filled.clone(), login, app.claim("declared")];
    let objects = [&data[..], &[app.database("Delete"), app.config("plain", "")]].concat();
    app.cod_apply(flags, &Vec::from_iter(&objects)).ok().await;

    app.patch(&filled, json!({"data": {"token": "irreplaceable"}})).await;
    let between = app.create_under(&owner, app.widget("instance")).await;
    let mut live = vec![
        app.create_under(&between, app.claim("owned")).await,
        app.apply(&build::config_map(home["metadata"]["name"].as_str().unwrap(), "users", "")).await,
    ];
    live.extend(app.database_claims(1).await);
    for object in &data {
        live.push(app.get(object).await);
    }
    (objects, live)
}

/// Checks that the data is there, and that the rest has gone.
async fn assert_only_data_stays(app: &App, data: &[Value]) {
    app.assert_kept(&Vec::from_iter(data)).await;
    app.assert_gone(&[&app.database("Delete"), &app.config("plain", "")]).await;
}

#[tokio::test]
async fn an_uninstall_keeps_the_data_lists_it_and_a_later_deployment_adopts_it() {
    let app = app("uninstalled").await;
    let (objects, data) = install_with_data(&app, "").await;
    let told = app.cod("delete", "").ok().await;
    assert_only_data_stays(&app, &data).await;
    assert_eq!(section(&told, "Deleted"), ["ConfigMap uninstalled/plain", "StatefulSet uninstalled/web"]);
    let kept = [
        "ConfigMap uninstalled/filled",
        "Namespace uninstalled-home",
        "PersistentVolumeClaim uninstalled/data-web-0",
        "PersistentVolumeClaim uninstalled/data-web-1",
        "PersistentVolumeClaim uninstalled/declared",
        "Secret uninstalled/login",
        "CustomResourceDefinition widgets.uninstalled.test",
        "Widget uninstalled/database",
    ];
    assert_eq!(section(&told, "Kept"), kept, "{told}");
    assert_says(&told, &["Widget uninstalled/database: it owns PersistentVolumeClaim uninstalled/owned"]);

    let other = app.neighbour("uninstalled-too");
    let error = other.cod_apply("", &[&app.claim("declared")]).fails().await;
    assert_says(
        &error,
        &["the deployment uninstalled has left it behind", "--collision-protection=IfNoController"],
    );
    assert!(!error.to_lowercase().contains("delete") && !error.contains("Remove"), "{error}");
    other.uninstall().await;

    app.upgrade(&Vec::from_iter(&objects)).await;
    app.assert_kept(&Vec::from_iter(&data)).await;
    let filled = app.get(&app.config("filled", "")).await;
    assert_eq!(
        (owners(&filled), &filled["data"]["token"]),
        (vec!["*uninstalled-1".into()], &json!("irreplaceable"))
    );
    assert_eq!(filled["metadata"]["annotations"][keys::RELEASED], Value::Null);
}

#[tokio::test]
async fn kubectl_and_a_gitops_prune_keep_the_data() {
    let check = async |name: &'static str, cascade: &str| {
        let app = app(name).await;
        let (_, data) = install_with_data(&app, "").await;
        app.kubectl(&format!("delete cod {name} --cascade={cascade}")).await;
        app.until_revisions(&[]).await;
        assert_only_data_stays(&app, &data).await;
    };
    tokio::join!(check("in-background", "background"), check("pruned", "foreground"));
}

#[tokio::test]
async fn an_upgrade_and_an_undo_keep_the_data_as_planned_and_say_so() {
    let app = app("dropping").await;
    let rest = app.config("rest", "");
    app.upgrade(&[&rest]).await;
    let (objects, data) = install_with_data(&app, "").await;
    let plan = app.cod("plan", "-f -").stdin(list(&[&rest])).run().await.stdout;
    let claim = "PersistentVolumeClaim dropping/data-web-1: it is a claim of StatefulSet dropping/web";
    assert_says(
        &plan,
        &[
            &format!("release  {claim}"),
            "delete   StatefulSet dropping/web",
            "release  Secret dropping/login",
        ],
    );
    let told = app.cod("undo", "").ok().await;
    assert_says(&told, &[claim, "Widget dropping/database: it owns"]);
    assert_eq!(section(&told, "Deleted"), ["ConfigMap dropping/plain", "StatefulSet dropping/web"]);
    assert_only_data_stays(&app, &data).await;

    app.upgrade(&Vec::from_iter(&objects)).await;
    app.database_claims(1).await;
    app.upgrade_with("--force", &[&app.config("rest", "other")]).await;
    assert_only_data_stays(&app, &data).await;
}

#[tokio::test]
async fn a_rollback_keeps_the_claims_of_what_the_failed_upgrade_has_added() {
    let app = app("rolled-back").await;
    let (definition, owner) = (app.definition(), app.widget("database"));
    let with_policy = |deployment| with(deployment, json!({"spec": {"failurePolicy": "Rollback"}}));
    app.install(&with_policy(app.deployment(&[&[&definition]]))).await;
    let phases: [&[&Value]; 3] =
        [&[&definition], &[&owner, &app.database("Delete"), &app.gate("gate")], &[&failing(app.job())]];
    let mut upgrade = with_policy(app.deployment(&phases));
    let probes = upgrade["spec"]["template"]["spec"]["progressionProbes"].as_array_mut().unwrap();
    probes.push(build::condition_probe("batch", "Job", "Complete"));
    app.apply(&upgrade).await;
    let [first, second] = app.database_claims(1).await;
    app.until(&owner, "the database", |_| true).await;
    let owned = app.create_under(&owner, app.claim("owned")).await;
    app.open(&app.gate("gate")).await;
    app.until_reason(2, "Archived", "").await;
    app.assert_kept(&[&first, &second, &owned]).await;
    app.assert_gone(&[&app.database("Delete")]).await;
}

#[tokio::test]
async fn a_forced_replacement_and_a_rename_in_either_order_keep_the_data() {
    let app = app("renamed").await;
    let (objects, data) = install_with_data(&app, "--pack=none").await;
    let (objects, data) = (Vec::from_iter(&objects), Vec::from_iter(&data));
    let rendered = app.cod("render", "--pack=none -f -").stdin(list(&objects)).ok().await;
    app.cluster
        .kubectl(&["replace", "--force", "--cascade=foreground", "-f", "-"])
        .stdin(rendered)
        .ok()
        .await;
    app.until_ready().await;
    app.assert_kept(&data).await;

    let [second, third] = ["renamed-second", "renamed-third"].map(|name| app.neighbour(name));
    second.cod_apply("--wait=false", &objects).ok().await;
    second.until_reason(1, "ObjectCollision", "").await;
    assert_says(&app.cod("delete", "").ok().await, &["Handed over to renamed-second:"]);
    second.until_ready().await;
    app.assert_kept(&data).await;

    second.uninstall().await;
    third.cod_apply("--collision-protection=IfNoController", &objects).ok().await;
    app.assert_kept(&data).await;
    assert_eq!(app.get(&app.config("filled", "")).await["data"]["token"], "irreplaceable");
}

#[tokio::test]
async fn a_package_with_no_data_leaves_nothing() {
    let app = app("spotless").await;
    let home = build::namespace("spotless-home");
    let inside = |object| with(object, json!({"metadata": {"namespace": "spotless-home"}}));
    let volume =
        json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": app.claim("")["spec"]}}});
    let workload =
        inside(with(app.workload("a"), json!({"spec": {"template": {"spec": {"volumes": [volume]}}}})));
    let account =
        inside(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "robot"}}));
    let token = json!({"type": "kubernetes.io/service-account-token", "metadata": {"annotations": {"kubernetes.io/service-account.name": "robot"}}});
    let token = inside(app.secret("token", token));
    let objects = [
        &home,
        &app.definition(),
        &inside(app.widget("own")),
        &inside(app.login("a")),
        &workload,
        &account,
        &token,
    ];
    app.upgrade(&objects).await;
    app.until(&token, "the token", |live| live["data"]["token"].is_string()).await;
    let claims = "/api/v1/namespaces/spotless-home/persistentvolumeclaims";
    app.cluster.wait_for(claims, "the ephemeral claim", |all| !items(&all["items"]).is_empty()).await;
    let told = app.cod("delete", "").ok().await;
    assert!(!told.contains("Kept"), "{told}");
    app.assert_gone(&objects).await;
}

#[tokio::test]
async fn a_cluster_scoped_owner_of_a_volume_stays_and_no_policy_replaces_an_owner() {
    let app = app("irreplaceable").await;
    let volume = json!({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": app.name}, "spec": {
        "capacity": {"storage": "1Gi"}, "accessModes": ["ReadOnlyMany"], "hostPath": {"path": "/data"},
    }});
    let fixed = |text| with(app.config("fixed", text), json!({"immutable": true}));
    app.upgrade(&[&app.binding("view"), &fixed("1")]).await;
    let data = [
        app.create_under(&app.binding(""), volume).await,
        app.create_under(&fixed(""), app.claim("owned")).await,
    ];
    let changed = [&app.binding("edit"), &fixed("2")];
    app.assert_refused(
        "--replace=always",
        &changed,
        "since it owns PersistentVolumeClaim irreplaceable/owned",
    )
    .await;
    app.uninstall().await;
    app.assert_kept(&data.each_ref()).await;
}

#[tokio::test]
async fn a_hook_that_a_later_revision_leaves_out_stays_until_the_uninstall() {
    let app = app("left-out").await;
    let (login, job) = (hook(app.login("made-up"), "pre-install"), hook(app.job(), "pre-install"));
    app.upgrade_with("--history-limit=0", &[&login, &job, &app.config("config", "1")]).await;
    let before = app.get(&login).await;
    for (revision, text) in [(2, "2"), (3, "3")] {
        app.cod_apply("", &[&app.config("config", text)]).ok().await;
        app.until_revisions(&[revision]).await;
        app.assert_kept(&[&before]).await;
    }
    app.assert_gone(&[&job]).await;
    assert_says(&app.cod("delete", "").ok().await, &["Deleted:", "Secret left-out/login"]);
    app.assert_gone(&[&login]).await;
}

#[tokio::test]
async fn an_undo_releases_what_was_there_before_and_an_upgrade_does_not() {
    let app = app("undone").await;
    let (own, added, theirs) =
        (app.config("own", ""), app.config("added", ""), [app.definition(), app.config("theirs", "")]);
    app.upgrade_with("--history-limit=2", &[&own]).await;
    app.upgrade(&[&own, &added]).await;
    let before = [app.apply(&theirs[0]).await, app.apply(&theirs[1]).await];
    app.upgrade_with("--collision-protection=IfNoController", &[&own, &added, &theirs[0], &theirs[1]]).await;
    assert_says(
        &app.cod("undo", "--to-revision=1").ok().await,
        &["ConfigMap undone/theirs: it was there before"],
    );
    app.assert_kept(&before.each_ref()).await;
    app.assert_gone(&[&added]).await;

    app.upgrade(&[&own, &theirs[1]]).await;
    app.upgrade(&[&added]).await;
    app.assert_gone(&[&theirs[1]]).await;
}

#[tokio::test]
async fn keep_on_a_deployment_counts_at_once_for_every_object() {
    let (app, _lease) = App::alone("protected").await;
    let objects = [&app.workload("a"), &keep(app.config("config", ""), "false")];
    app.cod_apply("", &objects).ok().await;
    let before = [app.get(objects[0]).await, app.get(objects[1]).await];
    // No controller ever sees the annotation on the deployment.
    app.cluster.restart_server(false).await;
    app.kubectl(&format!("annotate cod protected {}=true", keys::KEEP)).await;
    assert_says(&app.cod("delete", "--delete-data").fails().await, &["keeps every object"]);
    app.kubectl("delete cod protected").await;
    app.cluster.restart_server(true).await;
    app.until_revisions(&[]).await;
    app.assert_kept(&before.each_ref()).await;
}
