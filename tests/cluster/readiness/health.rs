//! The standard health check.

use super::*;

/// The definition's column, without which an object that has no status is healthy at once.
fn ready_column() -> Value {
    let path = ".status.conditions[?(@.type=='Ready')].status";
    json!({"additionalPrinterColumns": [{"name": "Ready", "type": "string", "jsonPath": path}]})
}

fn states(set: &Value) -> Vec<&str> {
    items(&set["status"]["phases"]).iter().map(|phase| phase["status"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn an_unhealthy_object_holds_up_ready_and_the_last_hooks_but_no_phase() {
    let app = app("ailing").await;
    let (pod, later) = (
        with(
            app.pod("tool", false),
            annotated(keys::IGNORE, "/metadata/annotations/sandbox.olm.operatorframework.io~1ready"),
        ),
        app.config("later", "a"),
    );
    let last = with(hook(app.job(), "post-install"), annotated(keys::HOOK, "true"));
    app.apply(&app.deployment(&[&[&pod], &[&later], &[&last]])).await;
    app.until_text(&later, "a").await;
    app.until_reason(1, "ObjectsNotReady", "Pod ailing/tool: it is running, but not ready").await;
    app.until(&app.revision(1), "the phases", |set| states(set) == ["Stabilizing", "Ready", "Pending"]).await;
    assert!(!app.exists(&last).await);
    assert_eq!(verdict(&app.get(&app.itself()).await, "Ready"), "False RevisionNotReady");

    app.patch(&pod, annotated(READY_ANNOTATION, "true")).await;
    app.until_ready().await;
    assert!(app.exists(&last).await);
    app.report(&pod, json!({"status": {"phase": "Failed"}})).await;
    app.until_condition(&app.itself(), "Ready", "RevisionNotReady", "Pod ailing/tool").await;
}

#[tokio::test]
async fn one_object_or_a_whole_revision_can_opt_out() {
    let app = app("sealed").await;
    let (pod, vault) = (app.pod("tool", false), unready(app.workload("a")));
    app.cod_apply("--wait=false", &[&pod]).ok().await;
    app.until_reason(1, "ObjectsNotReady", "Pod sealed/tool").await;
    assert_says(&app.cod_apply("--timeout=3s", &[&pod]).fails().await, &["pods/tool in sealed"]);
    assert_says(
        &app.cod_apply("--no-wait-for Pod/other", &[&pod]).fails().await,
        &["the input has no Pod/other"],
    );
    app.cod_apply("--health-checks=none", &[&pod]).ok().await;
    app.cod_apply("--health-checks= --no-wait-for deployment,Pod/tool", &[&pod, &vault]).ok().await;
    assert_says(&app.cod_apply("", &[&pod, &vault]).ok().await, &["sealed unchanged"]);

    let annotated = |value| with(vault.clone(), annotated(keys::WAIT, value));
    assert_says(&app.cod_apply("--no-wait-for=", &[&annotated("no")]).fails().await, &["supported values"]);
    app.cod_apply("--no-wait-for=", &[&annotated("false")]).ok().await;
}

#[tokio::test]
async fn a_probe_of_ones_own_replaces_the_health_check() {
    let app = app("overruled").await;
    app.define_widgets(json!({})).await;
    let fields = json!({"metadata": {"labels": {"gate": "true"}}, "data": {"open": "true"}});
    let (probed, plain) = (with(app.widget("probed"), fields), app.widget("plain"));
    app.roll_out(&[&[&probed, &plain]]).await;
    app.report(&probed, reporting("Ready", "False")).await;
    app.report(&plain, json!({"status": {"phase": "Failed"}})).await;
    app.until_reason(
        1,
        "ObjectsNotReady",
        "1 object(s) in phase \"p1\": Widget overruled/plain: status.phase is Failed",
    )
    .await;
}

#[tokio::test]
async fn a_stalled_custom_resource_is_rolled_back() {
    let app = app("stalling").await;
    app.define_widgets(json!({})).await;
    let widget = |size| with(app.widget("db"), json!({"size": size}));
    app.cod_apply("--on-failure=rollback", &[&widget(1)]).ok().await;
    let ready =
        |generation| with(reporting("Ready", "True"), json!({"status": {"observedGeneration": generation}}));
    app.report(&widget(1), ready(1)).await;

    let operator = async {
        app.until(&widget(2), "the upgrade", |live| live["size"] == 2).await;
        app.report(&widget(2), with(ready(2), reporting("Stalled", "True"))).await;
        app.until(&widget(1), "the rollback", |live| live["size"] == 1).await;
        app.report(&widget(1), ready(3)).await;
    };
    let (told, ()) = tokio::join!(app.cod_apply("", &[&widget(2)]).fails(), operator);
    assert_says(&told, &["has been rolled back", "Stalled is True (Backend): see the log"]);
}

#[tokio::test]
async fn a_dependant_waits_for_a_slow_operator_and_a_silent_one_gets_ten_seconds() {
    let app = app("sluggish").await;
    app.define_widgets(ready_column()).await;
    let (widget, shop, config) = (app.widget("db"), app.neighbour("sluggish-shop"), app.config("shop", "a"));
    let depends =
        crate::rollout::app::with_template(shop.deployment(&[&[&config]]), json!({"dependsOn": [app.name]}));
    shop.apply(&depends).await;
    app.apply(&app.deployment(&[&[&widget]])).await;
    app.report(&widget, reporting("Ready", "False")).await;
    app.until_reason(1, "ObjectsNotReady", "Ready is False (Backend): see the log").await;
    shop.until_reason(1, "WaitingForDependencies", app.name).await;
    assert!(!app.exists(&config).await);
    app.report(&widget, reporting("Ready", "True")).await;
    shop.until_ready().await;

    app.apply(&app.deployment(&[&[&widget, &app.widget("silent")]])).await;
    app.until_reason(2, "ObjectsNotReady", "its operator has not reported yet").await;
    app.until_ready().await;
}

#[tokio::test]
async fn a_claim_must_bind_unless_it_waits_for_a_consumer_that_nothing_declares() {
    let app = app("binding").await;
    let (class, late) =
        (app.class(json!({"volumeBindingMode": "WaitForFirstConsumer"})), app.claim_of("late", app.name));
    let plain = build::volume_claim(app.name, "plain");
    app.cod_apply("--wait=false", &[&plain, &late]).ok().await;
    app.until_reason(1, "ObjectsNotReady", "there is no StorageClass binding").await;
    app.apply(&class).await;
    app.until_ready().await;
    assert_eq!(app.get(&plain).await["status"]["phase"], "Bound");

    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "late"}}]);
    let consumer = with(app.workload("a"), pod_template(spec(json!({"volumes": volumes}))));
    app.cod_apply("--wait=false", &[&plain, &late, &consumer]).ok().await;
    app.until_reason(2, "ObjectsNotReady", "PersistentVolumeClaim binding/late").await;
    app.until(&consumer, "the consumer", |_| true).await;
}

#[tokio::test]
async fn what_is_paused_holds_nothing_up_and_the_result_says_so() {
    let app = app("resting").await;
    let objects = |image: &str| {
        let on_delete = spec(json!({"updateStrategy": {"type": "OnDelete"}, "replicas": 2}));
        [
            app.workload(image),
            with(named(with(app.workload(image), json!({"kind": "StatefulSet"})), "db"), on_delete),
            with(app.job(), spec(json!({"suspend": true}))),
            app.service("front", json!({"type": "LoadBalancer"})),
        ]
    };
    app.cod_apply("", &objects("a").each_ref()).ok().await;
    app.patch(&app.workload("a"), spec(json!({"paused": true}))).await;
    let told = app.cod_apply("", &objects("b").each_ref()).ok().await;
    let notes = [
        "deployments/web in resting: it is paused, and 1 pod is still old",
        "statefulsets/db in resting: it is updated only on delete, and 2 pods are still old",
        "jobs/once in resting: it is suspended",
        "services/front in resting: its load balancer has no address yet",
    ];
    assert_says(&told, &notes);
    assert_says(
        condition(&app.get(&app.itself()).await, "Ready")["message"].as_str().unwrap(),
        &["it is paused"],
    );
}

#[tokio::test]
async fn only_what_was_well_when_the_upgrade_began_holds_later_phases_up() {
    let app = app("predating").await;
    let (gate, later) = (app.gate("gate"), |text| app.config("later", text));
    let close = async || app.patch(&gate, json!({"data": {"open": "false"}})).await;
    app.apply(&app.deployment(&[&[&gate], &[&later("a")]])).await;
    app.open(&gate).await;
    app.until_ready().await;
    close().await;
    app.until_reason(1, "ObjectsNotReady", "predating/gate").await;

    app.apply(&app.deployment(&[&[&gate], &[&later("b")]])).await;
    app.until_text(&later("b"), "b").await;
    app.until_reason(2, "ObjectsNotReady", "predating/gate").await;
    app.open(&gate).await;
    app.until_ready().await;
    app.until_teardowns_end().await;

    let hold = app.gate("hold");
    app.apply(&app.deployment(&[&[&hold], &[&gate], &[&later("c")]])).await;
    app.until_reason(3, "ObjectsNotReady", "predating/hold").await;
    close().await;
    app.until_reason(2, "ObjectsNotReady", "predating/gate").await;
    app.open(&hold).await;
    let set = app.until_reason(3, "ObjectsNotReady", "predating/gate").await;
    assert_eq!(
        (states(&set), app.text(&later("")).await),
        (vec!["Ready", "Stabilizing", "Pending"], json!("b"))
    );
}

#[tokio::test]
async fn a_phase_that_has_completed_does_not_read_pending_again() {
    let app = app("relapse").await;
    let (first, last) = (app.gate("first"), app.gate("last"));
    app.apply(&app.deployment(&[&[&first], &[&app.config("middle", "a")], &[&last]])).await;
    app.open(&first).await;
    app.until_reason(1, "ObjectsNotReady", "relapse/last").await;
    app.patch(&first, json!({"data": {"open": "false"}})).await;
    let set = app.until_reason(1, "ObjectsNotReady", "relapse/first").await;
    assert_eq!(states(&set), ["Stabilizing", "Ready", "Stabilizing"]);
}

#[tokio::test]
async fn a_healthy_rollout_and_uninstall_print_one_line_for_each_phase() {
    let app = app("quiet").await;
    let told = app.cod_apply("", &[&app.config("a", "a"), &app.workload("a")]).ok().await;
    let phases = ["quiet-1 configuration: Ready (1 object)", "quiet-1 deploy: Ready (1 object)"];
    assert_eq!(
        Vec::from_iter(told.lines()),
        ["quiet created: 2 objects in 2 phases", phases[0], phases[1], "quiet is Ready at revision 1"]
    );
    let told = app.cod("delete", "").ok().await;
    let phases = ["quiet-1 deploy: Archived (1 object)", "quiet-1 configuration: Archived (1 object)"];
    assert_eq!(
        Vec::from_iter(told.lines().take(4)),
        ["Uninstalling quiet", phases[0], phases[1], "quiet deleted"]
    );
}
