//! Other upgrades and uninstalls that would stand still, or end with the wrong result.

use super::*;
use crate::{
    admission::{configure, server::WebhookServer},
    harness::eventually,
    rollout::app::{held, is_terminating},
    upgrades::failing,
};

#[tokio::test]
async fn a_broken_pod_is_replaced_after_a_correction_and_after_an_undo() {
    let app = app("mended").await;
    let database = |image| with(app.workload(image), json!({"kind": "StatefulSet"}));
    let until_image = async |image: &str| {
        app.until(&app.pod("web-0", true), image, |live| live["spec"]["containers"][0]["image"] == image)
            .await
    };
    app.cod_apply("--wait=false", &[&unready(database("typo"))]).ok().await;
    until_image("typo").await;
    app.upgrade(&[&database("a")]).await;
    for corrects in [true, false] {
        app.cod_apply("--wait=false", &[&unready(database("typo"))]).ok().await;
        until_image("typo").await;
        if corrects { app.cod_apply("", &[&database("b")]) } else { app.cod("undo", "") }.ok().await;
        until_image("b").await;
    }
}

#[tokio::test]
async fn pods_that_cannot_get_a_new_claim_are_replaced_one_by_one() {
    let app = app("remounted").await;
    let plain = with(
        app.workload("a"),
        json!({"kind": "StatefulSet", "spec": {"serviceName": "web", "replicas": 2}}),
    );
    app.upgrade(&[&plain]).await;
    let mounts = container("a", json!({"volumeMounts": [{"name": "data", "mountPath": "/data"}]}));
    app.cod_apply("", &[&with(with(app.stateful_set("1"), mounts), spec(json!({"replicas": 2})))]).ok().await;
    for pod in ["web-0", "web-1"] {
        assert_says(
            &app.get(&app.pod(pod, true)).await["spec"]["volumes"].to_string(),
            &[&format!("data-{pod}")],
        );
    }
}

#[tokio::test]
async fn a_headless_service_gets_its_address_by_replacement_or_is_named() {
    let app = app("headless").await;
    let service = app.service("web", json!({}));
    app.upgrade(&[&with(service.clone(), spec(json!({"clusterIP": "None"})))]).await;
    app.assert_refused("", &[&service], "a headless Service cannot get an address; replacePolicy Always")
        .await;
    app.upgrade_with("--replace=always", &[&service]).await;
    assert_ne!(app.get(&service).await["spec"]["clusterIP"], "None");
}

/// Keeps the value `pinned` as it was, and always overwrites `forced`.
fn meddle(_: &str, request: &Value) -> Value {
    use base64::{Engine, engine::general_purpose::STANDARD};
    let (old, new) = (&request["oldObject"]["data"], &request["object"]["data"]);
    let pin = old["pinned"]
        .is_string()
        .then(|| json!({"op": "add", "path": "/data/pinned", "value": old["pinned"]}));
    let force =
        new["forced"].is_string().then(|| json!({"op": "add", "path": "/data/forced", "value": "theirs"}));
    let patch = Value::from_iter(pin.into_iter().chain(force));
    json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string())})
}

#[tokio::test]
async fn a_write_that_does_not_take_is_replaced_or_named() {
    let app = app("meddled").await;
    let server = WebhookServer::start(app.cluster, app.name, meddle).await;
    let webhook = json!({
        "name": "meddle.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "clientConfig": server.by_url("/"),
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": ["configmaps"]}],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.name}},
    });
    configure(app.cluster, "mutatingwebhookconfigurations", app.name, json!({"webhooks": [webhook]})).await;
    let config = |key: &str, value| with(app.config(key, ""), json!({"data": {key: value}}));
    let (forced, configs) =
        (config("forced", "ours"), format!("/api/v1/namespaces/{}/configmaps?dryRun=All", app.name));
    eventually("the webhook", async || {
        app.http.post(&configs, &forced).ok().await["data"]["forced"] == "theirs"
    })
    .await;

    let note = "configmaps/forced in meddled: the cluster has changed or dropped what the manifest says in data.forced";
    assert_says(&app.cod_apply("", &[&forced, &config("pinned", "1")]).ok().await, &[note]);
    let next = [&forced, &config("pinned", "2")];
    app.assert_refused("--replace=never", &next, "data.pinned: the cluster keeps the old value").await;
    app.upgrade_with("--replace=safe", &next).await;
    assert_eq!(app.get(next[1]).await["data"]["pinned"], "2");
    assert_says(&app.cod("status", "").ok().await, &[note]);
}

#[tokio::test]
async fn nulls_and_emptied_maps_are_written_as_kubectl_would() {
    let app = app("nulled").await;
    let map = json!({"type": "object", "properties": {"level": {"type": "string"}}});
    let any = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let fields = json!({"tuning": map, "extra": any, "note": {"type": "string"}, "sidecars": {"type": "array", "items": map}});
    let schema = json!({"properties": {"spec": {"type": "object", "properties": fields}}});
    app.define_widgets(json!({"schema": {"openAPIV3Schema": schema}})).await;
    let full = json!({"tuning": {"level": "a"}, "note": "a", "extra": {"inner": {"a": "a"}}});
    let emptied = json!({"tuning": {"level": "a"}, "extra": {"inner": {}}});
    for (declared, stored) in [
        (json!({"tuning": null, "sidecars": [{"level": null}]}), json!({"sidecars": [{}]})),
        (full.clone(), full.clone()),
        (json!({"tuning": {}, "note": null}), json!({"tuning": {}})),
        (full.clone(), full.clone()),
        (emptied.clone(), emptied),
    ] {
        let widget = with(app.widget("main"), spec(declared));
        app.upgrade(&[&widget]).await;
        assert_eq!(app.get(&widget).await["spec"], stored);
    }
}

#[tokio::test]
async fn the_platforms_pull_secret_stays_beside_ours() {
    let app = app("pulling").await;
    let secrets = |names: &[&str]| json!({"imagePullSecrets": Value::from_iter(names.iter().map(|name| json!({"name": name})))});
    let plain = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "web", "namespace": app.name}});
    let until_listed = async |names: &[&str]| {
        app.until(&plain, "the pull secrets", |live| {
            live["imagePullSecrets"] == secrets(names)["imagePullSecrets"]
        })
        .await
    };
    app.upgrade(&[&with(plain.clone(), secrets(&["ours"]))]).await;
    app.patch(&plain, secrets(&["theirs"])).await;
    until_listed(&["theirs", "ours"]).await;
    app.upgrade(&[&with(plain.clone(), secrets(&["newer"]))]).await;
    until_listed(&["theirs", "newer"]).await;
    for label in ["a", "b"] {
        app.upgrade(&[&with(plain.clone(), json!({"metadata": {"labels": {"version": label}}}))]).await;
        until_listed(&["theirs"]).await;
    }
}

#[tokio::test]
async fn a_job_with_a_time_to_live_runs_once_however_it_ends() {
    let app = app("fleeting").await;
    let (job, mut runs) =
        (with(app.job(), spec(json!({"ttlSecondsAfterFinished": 0}))), app.watch_jobs().await);
    assert_says(&app.cod_apply("", &[&failing(job.clone())]).fails().await, &["it has failed"]);
    app.cod("retry", "").fails().await;
    assert_eq!(runs.take(&app).await, ["once"; 2]);

    for text in ["a", "b", "c"] {
        app.upgrade(&[&job, &app.config("config", text)]).await;
        app.until_gone(&job).await;
    }
    assert_eq!(runs.take(&app).await, ["once"]);
    app.upgrade(&[&with(job, container("b", json!({})))]).await;
    assert_eq!(runs.take(&app).await, ["once"]);
}

#[tokio::test]
async fn objects_with_an_operators_finalizer_go_while_the_workloads_run() {
    let app = app("finalized").await;
    app.define_widgets(json!({})).await;
    let (operator, agent, config) = (app.workload("a"), app.widget("agent"), app.config("config", "a"));
    let role = app.binding("view");
    app.upgrade(&[&operator, &agent, &config, &role]).await;
    for object in [&agent, &config] {
        app.patch(object, held(json!({}))).await;
    }
    let running = [app.get(&operator).await, app.get(&role).await];
    let lift = async {
        for object in [&agent, &config] {
            app.until(object, "the deletion", is_terminating).await;
            app.until_reason(1, "Archiving", object["metadata"]["name"].as_str().unwrap()).await;
            app.assert_intact(&running.each_ref()).await;
            app.lift_finalizers(object).await;
        }
    };
    tokio::join!(app.cod("delete", "").ok(), lift);
    assert!(!app.exists(&operator).await);
}

#[tokio::test]
async fn the_plan_of_a_paused_deployment_shows_what_resuming_would_revert() {
    let app = app("suspended").await;
    let config = app.config("config", "declared");
    app.upgrade(&[&config]).await;
    app.cod("pause", "").ok().await;
    app.set_text(&config, "hotfix").await;
    assert_says(
        &app.plan_for("", &[&config]).await,
        &["update   ConfigMap suspended/config", "-  text: hotfix", "is paused"],
    );
    assert_eq!(app.text(&config).await, "hotfix");
}
