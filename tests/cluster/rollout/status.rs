//! What users are told, in status and in Events.

use base64::{Engine, prelude::BASE64_STANDARD};
use objectset_openapi::limits;
use serde_json::json;

use super::{
    app::{App, condition, items, verdict, with, with_template},
    references::{plain, reference},
};
use crate::harness::eventually;

#[tokio::test]
async fn describe_names_the_revision_the_object_the_cause_and_the_remedy() {
    let app = App::new("describe").await;
    app.apply(&app.config("taken", "theirs")).await;
    app.apply(&app.deployment(&[&[&app.config("taken", "ours")]])).await;
    app.until_event(&app.itself(), "RevisionObjectCollision").await;
    app.until_event(&app.revision(1), "ObjectCollision").await;
    let cause = "ConfigMap describe/taken: it exists already";
    for (record, expected) in [
        (
            "cod/describe",
            ["Warning RevisionObjectCollision", "Revision describe-1: Cannot take ownership", cause],
        ),
        (
            "cos/describe-1",
            ["Warning ObjectCollision", cause, "To adopt the object(s), raise collisionProtection"],
        ),
    ] {
        let description = app.cluster.kubectl(&["describe", record]).ok().await;
        let words = description.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(expected.iter().all(|text| words.contains(text)), "{description}");
    }
    app.delete(&app.config("taken", "")).await;
    assert_eq!(app.until_event(&app.revision(1), "AllObjectsReady").await["type"], "Normal");
}

#[tokio::test]
async fn a_revision_past_its_deadline_can_still_succeed_or_be_replaced() {
    let (late, replaced) = (App::new("deadline-late").await, App::new("deadline-replaced").await);
    for app in [&late, &replaced] {
        app.apply(&with_template(
            app.deployment(&[&[&app.gate("gate")]]),
            json!({"progressDeadlineMinutes": 1}),
        ))
        .await;
    }
    for app in [&late, &replaced] {
        let set =
            app.until_reason(1, "ProgressDeadlineExceeded", "ObjectsNotReady: Waiting for 1 object(s)").await;
        let time = |text: &serde_json::Value| text.as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
        let event = app.until_event(&set, "ProgressDeadlineExceeded").await;
        assert!(
            time(&event["firstTimestamp"])
                .duration_since(time(&set["metadata"]["creationTimestamp"]))
                .as_secs()
                >= 60
        );
        let deployment = app.until_progress("ProgressDeadlineExceeded", "data.open is missing").await;
        assert_eq!(verdict(&deployment, "Progressing"), "False ProgressDeadlineExceeded");
    }
    late.open(&late.gate("gate")).await;
    assert_eq!(verdict(&late.until_ready().await, "Progressing"), "False NewClusterObjectSetProgressed");
    replaced.roll_out(&[&[&replaced.config("other", "")]]).await;
    replaced.until_reason(1, "Archived", "").await;
}

#[tokio::test]
async fn status_is_written_when_many_objects_fail_with_long_messages() {
    let app = App::new("verbose").await;
    let invalid = json!({"data": {"ü語🙂".repeat(300): ""}});
    let configs: Vec<_> =
        app.configs(60, "").into_iter().map(|config| with(config, invalid.clone())).collect();
    app.apply(&app.deployment(&[&Vec::from_iter(&configs)])).await;
    let set = app.until_reason(1, "PreconditionsNotMet", "and 58 more").await;
    let phase = &set["status"]["phases"][0];
    assert_eq!(items(&phase["objectDetails"]).len(), limits::OBJECT_DETAILS);
    assert!(phase["message"].as_str().unwrap().ends_with("objectDetails leaves out 10 object(s)."));
    let message = phase["objectDetails"][0]["diagnostics"][0]["messages"][0].as_str().unwrap();
    assert!(
        message.contains("ü語🙂")
            && message.ends_with('…')
            && message.chars().count() == limits::MESSAGE_CHARS
    );
    app.delete(&app.itself()).await;
}

#[tokio::test]
async fn no_value_of_a_secret_reaches_status_events_or_the_log() {
    const MARKER: &str = "marker-5f1c9e";
    let app = App::new("discreet").await;
    let invalid = [
        json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": MARKER}}),
        json!({"data": {"unencoded": MARKER}}),
        json!({"stringData": {"nested": {"password": MARKER}}}),
        json!({"immutable": MARKER}),
    ];
    let mut told = String::new();
    for (fields, revision) in invalid.into_iter().zip(1..) {
        let secret = plain(&app, &format!("s{revision}"), &app.secret("invalid", fields));
        app.apply(&secret).await;
        app.apply(&app.deployment(&[&[&reference(&secret)]])).await;
        let refused = |set: &_| {
            ["False PreconditionsNotMet", "False InvalidSpecification"].contains(&&*verdict(set, "Ready"))
        };
        let set = app.until(&app.revision(revision), "a refusal", refused).await;
        let event = app.until_event(&set, condition(&set, "Ready")["reason"].as_str().unwrap()).await;
        told += &json!([set["status"], event, app.get(&app.itself()).await["status"]]).to_string();
    }
    assert!(told.contains("data[.dockerconfigjson]"), "{told}");
    told += &json!(app.events(&app.itself()).await).to_string();
    told += &app.cluster.replicas[0].process.log();
    assert!(!told.contains(MARKER) && !told.contains(&BASE64_STANDARD.encode(MARKER)));
    app.delete(&app.itself()).await;
}

#[tokio::test]
async fn a_passing_failure_is_retried_and_holds_up_no_other_group() {
    let (app, other) = (App::new("retry").await, App::new("retry-other").await);
    let hook = json!({
        "name": "retry.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"],
        "clientConfig": {"service": {"name": "none", "namespace": app.name}},
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": app.name}},
        "objectSelector": {"matchLabels": {"hooked": "true"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["configmaps"]}],
    });
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": app.name}, "webhooks": [hook]});
    let config = with(app.config("config", "a"), json!({"metadata": {"labels": {"hooked": "true"}}}));
    app.apply(&hooks).await;
    let dry_run = format!("/api/v1/namespaces/{}/configmaps?dryRun=All", app.name);
    eventually("the webhook", async || app.http.post(&dry_run, &config).send().await.code == 500).await;

    app.apply(&app.deployment(&[&[&config]])).await;
    app.until_reason(1, "RetryableError", "failed calling webhook").await;
    other.roll_out(&[&[&other.config("config", "a")]]).await;
    app.delete(&hooks).await;
    app.until_ready().await;
}
