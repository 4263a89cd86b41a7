//! A new object needs a host, a port or a quota that an object holds which the same upgrade drops.

use super::*;
use crate::{harness::eventually, upgrades::failing};

impl App {
    fn ingress(&self, name: &str, host: &str) -> Value {
        let metadata = json!({"name": name, "namespace": self.name});
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": metadata, "spec": {"rules": [{"host": host}]}})
    }

    /// Has a new Ingress pass these validations against each existing one, and waits until `bad` is refused.
    async fn police_ingresses(&self, validations: Value, bad: &Value) {
        let typed = |kind, spec| {
            named(
                json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "spec": spec}),
                self.name,
            )
        };
        let rule = json!({"apiGroups": ["networking.k8s.io"], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["ingresses"]});
        let policy = json!({
            "paramKind": {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress"},
            "matchConstraints": {"resourceRules": [rule]}, "validations": validations,
        });
        let binding = json!({
            "policyName": self.name, "validationActions": ["Deny"],
            "paramRef": {"selector": {}, "parameterNotFoundAction": "Allow"},
            "matchResources": {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": self.name}}},
        });
        self.apply(&typed("ValidatingAdmissionPolicy", policy)).await;
        self.apply(&typed("ValidatingAdmissionPolicyBinding", binding)).await;
        let path = format!("/apis/networking.k8s.io/v1/namespaces/{}/ingresses?dryRun=All", self.name);
        eventually("the policy", async || {
            self.http.post(&path, bad).send().await.text().contains("denied request")
        })
        .await;
    }

    async fn limit(&self, hard: Value) {
        let metadata = json!({"name": "room", "namespace": self.name});
        let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}});
        self.apply(&quota).await;
        self.until(&quota, "the count", |live| live["status"]["used"] == hard).await;
    }
}

const ONE_FOR_A_HOST: &str =
    "params.metadata.name == object.metadata.name || params.spec.rules[0].host != object.spec.rules[0].host";

#[tokio::test]
async fn an_approved_revision_makes_room_although_a_later_plan_waits() {
    let app = app("queued").await;
    let (old, new, gate) =
        (app.ingress("old", "a.example.com"), app.ingress("new", "a.example.com"), app.gate("gate"));
    app.roll_out(&[&[&old]]).await;
    let naming =
        json!([{"expression": ONE_FOR_A_HOST, "messageExpression": "'taken by ' + params.metadata.name"}]);
    app.police_ingresses(naming, &new).await;
    let gated = |last: &[&Value]| {
        let spec = json!({"approval": "Manual", "template": {"spec": {"replacePolicy": "Safe"}}});
        with(app.deployment(&[&[&gate], last]), json!({"spec": spec}))
    };
    app.apply(&gated(&[&new])).await;
    app.cod("approve", "--wait=false").ok().await;
    app.until_revisions(&[1, 2]).await;
    app.apply(&gated(&[&new, &app.config("later", "")])).await;
    app.until_plan().await;
    app.open(&gate).await;
    app.until_reason(2, "AllObjectsReady", "").await;
    assert_eq!([app.exists(&old).await, app.exists(&new).await], [false, true]);
}

#[tokio::test]
async fn the_holder_of_a_host_goes_first_and_comes_back_in_a_rollback() {
    let app = app("renamed").await;
    let (old, new, other) = (
        app.ingress("shop", "a.example.com"),
        app.ingress("shop-public", "a.example.com"),
        app.ingress("other", "b.example.com"),
    );
    app.upgrade(&[&old, &other]).await;
    let naming =
        json!([{"expression": ONE_FOR_A_HOST, "messageExpression": "'taken by ' + params.metadata.name"}]);
    app.police_ingresses(naming, &new).await;

    app.assert_refused(
        "--replace=never",
        &[&new],
        "Ingress renamed/shop is in its way, and replacePolicy Safe would",
    )
    .await;
    assert!(app.exists(&old).await);
    assert_says(
        &app.plan_for("--replace=safe", &[&new]).await,
        &["delete   Ingress renamed/shop: it goes first"],
    );
    app.upgrade_with("--replace=safe", &[&new]).await;
    assert_eq!([app.exists(&old).await, app.exists(&new).await], [false, true]);

    let fails = hook(failing(app.job()), "post-upgrade");
    assert_says(
        &app.cod_apply("--on-failure=rollback", &[&old, &fails]).fails().await,
        &["has been rolled back"],
    );
    assert_eq!([app.exists(&old).await, app.exists(&new).await], [false, true]);
}

#[tokio::test]
async fn nothing_goes_for_a_manifest_that_would_be_refused_anyway() {
    let app = app("misnamed").await;
    let ingress = |name| app.ingress(name, "a.example.com");
    app.upgrade(&[&ingress("shop")]).await;
    let rules = json!([{"expression": ONE_FOR_A_HOST, "message": "in use"}, {"expression": "object.metadata.name != 'bad'"}]);
    app.police_ingresses(rules, &ingress("good")).await;
    let before = app.get(&ingress("shop")).await;
    app.assert_refused("", &[&ingress("bad")], "denied request").await;
    app.assert_intact(&[&before]).await;
    app.upgrade(&[&ingress("good")]).await;
}

#[tokio::test]
async fn the_holder_of_a_node_port_goes_first_unless_it_is_kept() {
    let app = app("reported").await;
    let on_port = |name, port: &Value| {
        app.service(name, json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": port}]}))
    };
    app.upgrade(&[&on_port("first", &Value::Null)]).await;
    let port = &app.get(&on_port("first", &Value::Null)).await["spec"]["ports"][0]["nodePort"];
    let kept = with(on_port("second", port), annotated(keys::KEEP, "true"));
    app.upgrade(&[&kept]).await;
    app.assert_refused(
        "",
        &[&on_port("third", port)],
        "is in its way, and stays, since it is annotated to be kept",
    )
    .await;
}

#[tokio::test]
async fn only_as_many_objects_go_first_as_a_quota_needs() {
    let app = app("rationed").await;
    let services = |names: [&str; 2]| names.map(|name| app.service(name, json!({})));
    let ([a, b], [c, d]) = (services(["a", "b"]), services(["c", "d"]));
    app.upgrade(&[&a, &b]).await;
    app.limit(json!({"services": "2"})).await;
    let workload = unready(app.workload("a"));
    app.cod_apply("--wait=false", &[&c, &workload]).ok().await;
    app.until(&workload, "the next phase", |_| true).await;
    assert_ne!(app.exists(&a).await, app.exists(&b).await);
    app.upgrade(&[&c, &d]).await;
}

#[tokio::test]
async fn a_workload_makes_room_for_the_pods_of_another_only_under_always() {
    let app = app("crowded").await;
    let (old, new) = (app.workload("a"), build::workload(app.name, "site", "a", true));
    app.upgrade(&[&old]).await;
    app.limit(json!({"pods": "1"})).await;
    app.cod_apply("--wait=false", &[&new]).ok().await;
    app.until_reason(
        2,
        "ObjectsNotReady",
        "Deployment crowded/web is in its way, and replacePolicy Always would",
    )
    .await;
    app.cod_apply("--replace=always", &[&new]).ok().await;
    assert!(!app.exists(&old).await);
}
