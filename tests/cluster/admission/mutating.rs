//! MutatingAdmissionPolicies over our kinds and the reference CRDs, on which kube-apiserver itself runs them.

use serde_json::{Value, json};

use super::{
    parity::answers,
    server::{WebhookServer, patching},
    webhooks::{MUTATING, on_create},
    *,
};
use crate::harness::REFERENCE_GROUP;

const BETA: &str = "/apis/admissionregistration.k8s.io/v1beta1";

fn apply(expression: &str) -> Value {
    json!({"patchType": "ApplyConfiguration", "applyConfiguration": {"expression": expression}})
}

fn patch(operations: &str) -> Value {
    json!({"patchType": "JSONPatch", "jsonPatch": {"expression": format!("[{operations}]")}})
}

fn annotate(key: &str, value: &str) -> Value {
    apply(&format!("Object{{metadata: Object.metadata{{annotations: {{'{key}': {value}}}}}}}"))
}

/// Binds a policy. Its last mutation leaves a mark, by which a test knows that it is in effect.
async fn install(cluster: &Cluster, test: &str, mut policy: Value) {
    let resources = ["clusterobjectdeployments", "clusterobjectsets"];
    policy["matchConstraints"] = json!({"resourceRules": rules(&["CREATE", "UPDATE"], &resources)});
    policy.as_object_mut().unwrap().entry("reinvocationPolicy").or_insert("Never".into());
    policy["mutations"].as_array_mut().unwrap().push(annotate("ran", "'yes'"));
    let mut binding = json!({"policyName": test, "matchResources": {"objectSelector": selector(test)}});
    if let Some(name) = policy.as_object_mut().unwrap().remove("params") {
        policy["paramKind"] = json!({"apiVersion": "v1", "kind": "ConfigMap"});
        binding["paramRef"] =
            json!({"namespace": "default", "name": name, "parameterNotFoundAction": "Deny"});
    }
    for (plural, spec) in
        [("mutatingadmissionpolicies", policy), ("mutatingadmissionpolicybindings", binding)]
    {
        let object = json!({"metadata": {"name": test}, "spec": spec});
        cluster.http().post(&format!("{BETA}/{plural}"), &object).ok().await;
    }
}

/// What a policy can have changed, or the refusal as far as it is not worded freely.
fn outcome(answer: &Response) -> Value {
    let body = answer.json();
    match body["message"].as_str() {
        Some(message) => json!([answer.code, body["reason"], message.split("denied request").next()]),
        None => json!([body["metadata"]["labels"], body["metadata"]["annotations"], body["spec"]]),
    }
}

/// Each with a policy, and with text that the outcome must have.
fn cases() -> Vec<(&'static str, Value, &'static str)> {
    let only = |mutation: Value| json!({"mutations": [mutation]});
    let in_template = |fields: &str| {
        let spec = "Object.spec.template.spec";
        apply(&format!(
            "Object{{spec: Object.spec{{template: Object.spec.template{{spec: {spec}{{{fields}}}}}}}}}"
        ))
    };
    let count = annotate("count", "object.metadata.?annotations.?count.orValue('') + 'x'");
    let label = "JSONPatch{op: 'add', path: '/metadata/labels/' + jsonpatch.escapeKey('a.io/b'), value: 'c'}";
    let broken = patch("JSONPatch{op: 'remove', path: '/spec/absent'}");
    let phase = "Object.spec.template.spec.phases";
    vec![
        (
            "field",
            only(in_template("minReadySeconds: 2 + 3, ?replacePolicy: optional.none()")),
            "Seconds\":5",
        ),
        (
            "keyed-list",
            only(in_template(&format!("phases: [{phase}{{name: 'only', collisionProtection: 'None'}}]"))),
            "\"None\"",
        ),
        ("atomic-list", only(in_template("dependsOn: ['other']")), "403"),
        ("unknown-field", only(in_template("absent: 1")), "403"),
        ("wrong-type", only(in_template("minReadySeconds: 'soon'")), "403"),
        ("wrong-name", only(apply("Object{spec: Object.status{}}")), "403"),
        ("escaped", only(patch(label)), "a.io/b"),
        (
            "manifests",
            json!({"mutations": [{"patchType": "JSONPatch", "jsonPatch": {"expression":
                "object.spec.template.spec.phases.transformList(i, phase, JSONPatch{op: 'add', value: {'team': 'a'},
                    path: '/spec/template/spec/phases/' + string(i) + '/objects/0/object/metadata/labels'})"}}]}),
            "\"team\"",
        ),
        (
            "object-value",
            only(patch(
                "JSONPatch{op: 'add', path: '/spec/template/spec/serviceAccount',
                    value: Object.spec.template.spec.serviceAccount{name: 'robot', namespace: 'default'}}",
            )),
            "robot",
        ),
        (
            "failed-test",
            only(patch(&format!("JSONPatch{{op: 'test', path: '/metadata/name', value: 'other'}}, {label}"))),
            "\"ran\"",
        ),
        ("broken", only(broken.clone()), "403"),
        ("ignored", json!({"failurePolicy": "Ignore", "mutations": [broken, count]}), "\"x\""),
        ("in-turn", json!({"mutations": [count, count]}), "\"xx\""),
        ("reinvoked", json!({"reinvocationPolicy": "IfNeeded", "mutations": [count]}), "\"xx\""),
        (
            "variables",
            json!({
                "params": "settings",
                "matchConditions": [{"name": "create", "expression": "oldObject == null"}],
                "variables": [{"name": "who", "expression": "params.data.text + request.userInfo.username"}],
                "mutations": [annotate("who", "variables.who")],
            }),
            "by admin",
        ),
        ("no-params", json!({"params": "absent", "mutations": [count]}), "403"),
        (
            "bad-condition",
            json!({"matchConditions": [{"name": "a", "expression": "object.spec.absent == 1"}], "mutations": [count]}),
            "403",
        ),
    ]
}

async fn compare(cluster: &Cluster, test: &str, expected: &str) {
    let is_in_effect = |answer: &Response| {
        (answer.code == 403 && !answer.text().contains("not yet synced")) || answer.text().contains("\"ran\"")
    };
    let [theirs, ours] = eventually(test, async || {
        let answers = answers(cluster, &subject(test)).await;
        let is_due = answers.iter().all(is_in_effect) && outcome(&answers[0]).to_string().contains(expected);
        if is_due { Ok(answers) } else { Err(answers) }
    })
    .await;
    assert_eq!(outcome(&ours), outcome(&theirs), "{test}: {}", ours.text());
}

#[tokio::test]
async fn mutating_policies_change_our_kinds_as_they_change_the_crds() {
    let cluster = &Cluster::with_reference().await;
    // The server runs on, as through the upgrade of a cluster that gains the kind.
    cluster.control_plane.apiserver.edit_args(|args| {
        args.push("--feature-gates=MutatingAdmissionPolicy=true".into());
        args.push("--runtime-config=admissionregistration.k8s.io/v1beta1=true".into());
    });
    cluster.control_plane.restart_apiserver().await.unwrap();
    cluster.route_to(0).await.unwrap();
    cluster.apply(&build::config_map("default", "settings", "by ")).await;
    for (test, policy, _) in cases() {
        install(cluster, test, policy).await;
    }
    for (test, _, expected) in cases() {
        compare(cluster, test, expected).await;
    }

    // A policy runs before a webhook, and again after it.
    let copy = |_: &str, request: &Value| {
        let seen = &request["object"]["metadata"]["annotations"]["ran"];
        patching(
            &json!([{"op": "add", "path": "/metadata/labels/seen", "value": seen.as_str().unwrap_or("no")}]),
        )
    };
    let server = WebhookServer::start(cluster, "beside", copy).await;
    configure(
        cluster,
        MUTATING,
        "beside",
        json!({"webhooks": [on_create("beside", "copy", server.by_url("/"))]}),
    )
    .await;
    let echo = annotate("echo", "'after ' + object.metadata.labels.?seen.orValue('')");
    install(cluster, "beside", json!({"reinvocationPolicy": "IfNeeded", "mutations": [echo]})).await;
    compare(cluster, "beside", "after yes").await;

    // No policy gets round immutability.
    let bump = patch("JSONPatch{op: 'replace', path: '/spec/collisionProtection', value: 'None'}");
    let on_update = json!([{"name": "update", "expression": "oldObject != null"}]);
    install(cluster, "immutable", json!({"matchConditions": on_update, "mutations": [bump]})).await;
    for group in [REFERENCE_GROUP, &cluster.api_group] {
        let mut set = build::set("immutable", 1, [build::phase("only", [])]);
        (set["apiVersion"], set["metadata"]["labels"]) =
            (format!("{group}/v1").into(), json!({LABEL: "immutable"}));
        let path = format!("/apis/{group}/v1/clusterobjectsets");
        cluster.http().post(&path, &set).ok().await;
        eventually("the refusal", async || {
            let change = json!({"metadata": {"labels": {"a": "b"}}});
            let answer =
                cluster.http().merge_patch(&format!("{path}/immutable-1?dryRun=All"), &change).send().await;
            answer.text().contains("collisionProtection is immutable").then_some(()).ok_or(answer)
        })
        .await;
    }
}
