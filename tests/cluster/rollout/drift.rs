//! Repairs, pauses, and the requests that they cost.

use objectset_openapi::keys;
use serde_json::{Value, json};

use super::app::{App, annotated, condition, items, owners, path, verdict, with};
use crate::harness::eventually;
use crate::harness::metric;

/// Counts our server's requests in the app's namespace, by a flow schema of kube-apiserver's.
struct Requests<'a>(&'a App);

impl<'a> Requests<'a> {
    async fn of(app: &'a App) -> Self {
        Self::with_verbs(app, &["*"]).await
    }

    async fn with_verbs(app: &'a App, verbs: &[&str]) -> Self {
        let rule = json!({
            "subjects": [{"kind": "User", "user": {"name": "objectset-apiserver"}}],
            "resourceRules": [{"verbs": verbs, "apiGroups": ["*"], "resources": ["*"], "namespaces": [app.name]}],
        });
        let schema = json!({
            "apiVersion": "flowcontrol.apiserver.k8s.io/v1", "kind": "FlowSchema", "metadata": {"name": app.name},
            "spec": {"matchingPrecedence": 500, "priorityLevelConfiguration": {"name": "global-default"}, "rules": [rule]},
        });
        app.apply(&schema).await;
        app.until(&schema, "the flow schema", |live| condition(live, "Dangling")["status"] == "False").await;
        Self(app)
    }

    async fn count(&self) -> f64 {
        let label = format!("flow_schema={:?}", self.0.name);
        server_metric(self.0, "apiserver_flowcontrol_dispatched_requests_total", &label).await
    }
}

async fn server_metric(app: &App, name: &str, label: &str) -> f64 {
    metric(&app.http.get("/metrics").send().await.text(), name, label)
}

async fn scale(app: &App, workload: &Value, replicas: i64) {
    let scale = format!("{}/scale?fieldManager=autoscaler", path(workload));
    app.http.merge_patch(&scale, &json!({"spec": {"replicas": replicas}})).ok().await;
}

#[tokio::test]
async fn a_settled_revision_writes_nothing_while_status_churns() {
    let app = App::new("settled").await;
    // A workload that is unhealthy for a second is read, for the cause.
    let requests = Requests::with_verbs(&app, &["create", "update", "patch", "delete"]).await;
    let untidy = json!({
        "metadata": {"creationTimestamp": null, "annotations": {}, "labels": {"probed": "true"}},
        "status": {"replicas": 7},
        "spec": {"strategy": {}, "template": {"metadata": {"creationTimestamp": null}, "spec": {"nodeSelector": {}}}},
    });
    let mut web = with(app.workload("a"), untidy);
    web["spec"]["template"]["spec"]["containers"][0]["resources"] =
        json!({"limits": {"cpu": "1000m"}, "requests": {}});
    let probe = json!({
        "selector": {"type": "Label", "label": {"matchLabels": {"probed": "true"}}},
        "assertions": [{"type": "CEL", "cel": {"rule": "self.?status.readyReplicas.orValue(0) in [1, 5]", "message": "scaling"}}],
    });
    app.apply(&with(app.set(1, &[&[&web]]), json!({"spec": {"progressionProbes": [probe]}}))).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    assert_eq!(requests.count().await, 1.0);

    // The probe shows that the controller has seen each round of status writes.
    for (replicas, reason) in
        [(3, "ObjectsNotReady"), (5, "AllObjectsReady"), (2, "ObjectsNotReady"), (1, "AllObjectsReady")]
    {
        scale(&app, &web, replicas).await;
        app.until(&web, "the pods", |live| live["status"]["readyReplicas"] == replicas).await;
        app.until_reason(1, reason, "").await;
    }
    assert_eq!(requests.count().await, 1.0);
}

#[tokio::test]
async fn drift_in_one_object_of_a_hundred_costs_requests_for_that_one_alone() {
    let app = App::new("hundred").await;
    let (requests, configs) = (Requests::of(&app).await, app.configs(100, "a"));
    app.roll_out(&[&Vec::from_iter(&configs)]).await;
    let settled = app.get(&app.revision(1)).await;
    assert_eq!(requests.count().await, 200.0, "a dry run and an apply for each");

    app.set_text(&configs[42], "drifted").await;
    app.until_text(&configs[42], "a").await;
    assert_eq!(requests.count().await, 202.0, "a read tells what the repair undoes");
    app.delete(&configs[7]).await;
    app.until_text(&configs[7], "a").await;
    assert_eq!(requests.count().await, 204.0, "a read tells a deletion from a lost label");
    assert_eq!(app.get(&app.revision(1)).await, settled, "status is written only when it changes");
}

#[tokio::test]
async fn the_hand_over_of_an_unchanged_deployment_leaves_it_ready() {
    let (app, lease) = App::alone("handed").await;
    let (workload, config) = (app.workload("a"), app.config("config", "new"));
    app.roll_out(&[&[&workload, &app.config("config", "old")]]).await;
    // Kubernetes takes a moment to see the new generation, and here it never does.
    lease.control_plane.controller_manager.pause();
    app.roll_out(&[&[&workload, &config]]).await;
    app.until_reason(1, "Archived", "").await;
    app.set_text(&config, "drifted").await;
    app.until_text(&config, "new").await;
    let (live, set) = (app.get(&workload).await, app.get(&app.revision(2)).await);
    assert_ne!(live["status"]["observedGeneration"], live["metadata"]["generation"]);
    assert_eq!(condition(&set, "Ready")["status"], "True");

    app.patch(&workload, json!({"spec": {"minReadySeconds": 1}})).await;
    app.until_reason(2, "ObjectsNotReady", "generation").await;
    lease.control_plane.controller_manager.resume();
}

#[tokio::test]
async fn a_watch_stops_when_no_revision_needs_it() {
    let app = App::new("watches").await;
    let watches =
        async || server_metric(&app, "apiserver_longrunning_requests", r#"resource="podtemplates""#).await;
    eventually("the garbage collector's watch", async || watches().await == 1.0).await;
    let template = app.workload("a")["spec"]["template"].take();
    let metadata = json!({"name": "a", "namespace": app.name});
    app.roll_out(&[&[
        &json!({"apiVersion": "v1", "kind": "PodTemplate", "metadata": metadata, "template": template}),
    ]])
    .await;
    eventually("our watch", async || watches().await == 2.0).await;
    app.roll_out(&[&[]]).await;
    eventually("our watch to stop", async || watches().await == 1.0).await;
}

#[tokio::test]
async fn the_label_and_the_owner_reference_are_repaired_too() {
    let app = App::new("marks").await;
    let config = app.config("config", "a");
    app.roll_out(&[&[&config]]).await;
    for stripped in ["labels", "ownerReferences"] {
        app.patch(&config, json!({"metadata": {stripped: null}})).await;
        let marked = |live: &Value| {
            live["metadata"]["labels"][keys::OWNER_NAME] == "marks" && owners(live) == ["*marks-1"]
        };
        app.until(&config, stripped, marked).await;
    }
}

#[tokio::test]
async fn the_fields_of_other_managers_survive_repair_and_upgrade() {
    let app = App::new("coexist").await;
    let service = json!({"name": "none", "namespace": app.name});
    let hook = json!({"name": "coexist.example.com", "sideEffects": "None", "admissionReviewVersions": ["v1"], "clientConfig": {"service": service}});
    let hooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration", "metadata": {"name": app.name}, "webhooks": [hook]});
    let versions = ["1", "2"].map(|version| {
        [app.workload("a"), hooks.clone()].map(|each| with(each, annotated("version", version)))
    });
    let [web, hooks] = &versions[0];
    app.roll_out(&[&[web, hooks]]).await;
    scale(&app, web, 3).await;
    let inject = json!([{"op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E="}]);
    app.http.request("PATCH", &path(hooks)).json("application/json-patch+json", &inject).ok().await;
    for object in [web, hooks] {
        app.patch(object, annotated("version", "drifted")).await;
        app.until(object, "the repair", |live| live["metadata"]["annotations"]["version"] == "1").await;
    }
    app.roll_out(&[&Vec::from_iter(&versions[1])]).await;
    assert_eq!(app.get(web).await["spec"]["replicas"], 3);
    assert_eq!(app.get(hooks).await["webhooks"][0]["clientConfig"]["caBundle"], "Y2E=");
}

#[tokio::test]
async fn the_rules_of_an_aggregated_role_are_left_to_kubernetes() {
    let app = App::new("aggregated").await;
    let role = |name: &str, fields| {
        with(
            json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": name}}),
            fields,
        )
    };
    let (labels, rules) =
        (json!({"part-of": app.name}), json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]));
    let whole = role(
        "aggregated",
        json!({"aggregationRule": {"clusterRoleSelectors": [{"matchLabels": labels}]}, "rules": []}),
    );
    app.roll_out(&[&[
        &whole,
        &role("aggregated-part", json!({"metadata": {"labels": labels}, "rules": rules})),
    ]])
    .await;
    let live = app.until(&whole, "the rules", |live| live["rules"] == rules).await;
    let ours =
        items(&live["metadata"]["managedFields"]).iter().find(|each| each["manager"] == keys::FIELD_MANAGER);
    assert!(ours.unwrap()["fieldsV1"]["f:rules"].is_null());
}

#[tokio::test]
async fn repeated_repair_backs_off_and_names_the_other_manager() {
    let app = App::new("fight").await;
    let config = app.config("config", "a");
    app.roll_out(&[&[&config]]).await;
    let fight = async {
        loop {
            app.set_text(&config, "theirs").await;
            app.until_text(&config, "a").await;
        }
    };
    tokio::select! {
        _ = app.until_reason(1, "ObjectsNotReady", r#"changed by the manager "rival" again and again"#) => {}
        () = fight => {}
    }
    app.until_text(&config, "a").await;
}

#[tokio::test]
async fn later_phases_are_repaired_while_an_earlier_one_is_unhealthy() {
    let app = App::new("unhealthy").await;
    let (early, late, config) = (app.gate("early"), app.gate("late"), app.config("config", "a"));
    app.apply(&app.deployment(&[&[&early], &[&late, &config]])).await;
    let repairs_while_closed = async || {
        app.patch(&early, json!({"data": {"open": "false"}})).await;
        let set = app.until_reason(1, "ObjectsNotReady", "unhealthy/early").await;
        app.set_text(&config, "drifted").await;
        app.until_text(&config, "a").await;
        set["status"]["completedAt"].clone()
    };
    app.open(&early).await;
    app.until_text(&config, "a").await;
    assert!(repairs_while_closed().await.is_null());

    app.open(&early).await;
    app.open(&late).await;
    let completed = app.until_reason(1, "AllObjectsReady", "").await["status"]["completedAt"].take();
    assert_eq!(repairs_while_closed().await, completed);
    app.delete(&config).await;
    app.until_text(&config, "a").await;
    let deployment = app.until_condition(&app.itself(), "Ready", "RevisionNotReady", "").await;
    assert_eq!(verdict(&deployment, "Progressing"), "False NewClusterObjectSetProgressed");
}

#[tokio::test]
async fn a_completed_job_is_not_created_again() {
    let app = App::new("job").await;
    let job = app.job();
    app.roll_out(&[&[&job]]).await;
    app.until_job_is_noted().await;
    app.delete_with(&job, "Background").await;
    let set = app.until(&app.revision(1), "the count", |set| set["status"]["presentObjects"] == 0).await;
    assert_eq!(verdict(&set, "Ready"), "True AllObjectsReady");
    assert!(!app.exists(&job).await);
}

#[tokio::test]
async fn a_pause_keeps_an_emergency_edit_until_it_ends_or_the_group_is_deleted() {
    let app = App::new("pause").await;
    let (a, b) = (app.config("config", "a"), app.config("config", "b"));
    app.roll_out(&[&[&a]]).await;
    app.set_paused(&app.itself(), true).await;
    app.until_reason(1, "AllObjectsReady", "paused").await;
    app.set_text(&a, "emergency").await;
    let unedited = app.config("unedited", "");
    app.apply(&app.deployment(&[&[&b, &unedited]])).await;
    app.until_reason(1, "ObjectsNotReady", r#"changed by the manager "rival""#).await;
    app.until_condition(&app.itself(), "Ready", "RevisionNotReady", "paused").await;
    assert_eq!((app.text(&a).await, app.revisions().await), (json!("emergency"), vec![1]));

    app.set_paused(&app.itself(), false).await;
    app.until_text(&a, "b").await;
    app.until_ready().await;
    app.set_paused(&app.revision(2), true).await;
    app.until_reason(2, "AllObjectsReady", "on ClusterObjectSet pause-2").await;
    app.set_text(&a, "emergency").await;
    app.until_reason(2, "ObjectsNotReady", "paused").await;
    assert_eq!(app.text(&a).await, "emergency");

    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
    // The edit is in no manifest, so it is data.
    assert!(!app.exists(&unedited).await && app.text(&a).await == "emergency");
}
