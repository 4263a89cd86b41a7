use base64::{Engine, prelude::BASE64_STANDARD};
use objectset_sandbox::Port;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::{
    server::{WebhookServer, patching},
    *,
};
use crate::harness::shared;

pub(super) const MUTATING: &str = "mutatingwebhookconfigurations";
pub(super) const VALIDATING: &str = "validatingwebhookconfigurations";

fn webhook(test: &str, name: &str, client: Value, rules: Value) -> Value {
    json!({
        "name": format!("{name}.example.com"),
        "clientConfig": client,
        "rules": rules,
        "objectSelector": selector(test),
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    })
}

pub(super) fn on_create(test: &str, name: &str, client: Value) -> Value {
    webhook(test, name, client, rules(&["CREATE"], &["clusterobjectdeployments"]))
}

#[tokio::test]
async fn a_denying_webhook_behind_a_service_blocks_a_create() {
    let (cluster, test) = (shared().await, "webhook-denies");
    let deny = |_: &str, _: &Value| json!({"allowed": false, "status": {"code": 403, "message": "not today"}, "warnings": ["ask first"]});
    let server = WebhookServer::start(cluster, test, deny).await;
    let mut hook = on_create(test, "deny", server.by_service(cluster, test).await);
    hook["matchConditions"] =
        json!([{"name": "not-exempt", "expression": "!request.name.endsWith('exempt')"}]);
    configure(cluster, VALIDATING, test, json!({"webhooks": [hook]})).await;
    dry_run_until(cluster, &subject(test), |response| response.code == 403).await;

    let (http, path) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let response = http.post(&path, &subject(test)).send().await;
    assert_refused(&response, 403, r#"admission webhook "deny.example.com" denied the request: not today"#);
    assert_eq!(response.header_values("warning"), [r#"299 - "ask first""#]);
    assert_eq!(cluster.get(&format!("{path}/{test}")).await, None);

    let [.., rehearsal, request] = &server.requests()[..] else { panic!("too few calls") };
    assert_eq!((&rehearsal["dryRun"], &request["dryRun"]), (&json!(true), &json!(false)));
    assert_eq!(request["userInfo"]["username"], "admin");
    assert_eq!(request["kind"]["kind"], "ClusterObjectDeployment");
    assert_eq!(request["options"]["kind"], "CreateOptions");
    assert_eq!(request["object"]["spec"]["template"]["spec"]["phases"][0]["name"], "only");

    let (mut exempt, mut unlabelled) = (subject(test), subject(test));
    exempt["metadata"]["name"] = "webhook-exempt".into();
    unlabelled["metadata"]["labels"] = json!({});
    for object in [exempt, unlabelled] {
        http.post(&format!("{path}?dryRun=All"), &object).ok().await;
    }
}

#[tokio::test]
async fn webhooks_see_the_controllers_writes_and_can_stop_a_deletion() {
    let (cluster, test) = (shared().await, "webhook-sees-all");
    let decide = |_: &str, request: &Value| json!({"allowed": request["operation"] != "DELETE"});
    let server = WebhookServer::start(cluster, test, decide).await;
    let hook = webhook(
        test,
        "all",
        server.by_url("/"),
        rules(&["*"], &["clusterobjectsets/*", "clusterobjectdeployments"]),
    );
    configure(cluster, VALIDATING, test, json!({"webhooks": [hook]})).await;
    let mut deployment = subject(test);
    deployment["spec"]["template"]["metadata"] = json!({"labels": {LABEL: test}});
    dry_run_until(cluster, &deployment, |_| !server.requests().is_empty()).await;

    cluster.apply(&deployment).await;
    cluster.wait_until_ready(test).await;
    let on_sets: Vec<_> =
        server.requests().into_iter().filter(|it| it["name"] == format!("{test}-1")).collect();
    assert_eq!(on_sets[0]["operation"], "CREATE");
    assert!(on_sets.iter().any(|it| it["subResource"] == "status" && it["oldObject"].is_object()));

    let response =
        cluster.http().delete(&cluster.path(&format!("clusterobjectdeployments/{test}"))).send().await;
    assert_refused(&response, 400, "denied the request without explanation");
    let deletion = server.requests().into_iter().find(|it| it["operation"] == "DELETE").unwrap();
    assert!(deletion["object"].is_null() && deletion["oldObject"]["metadata"]["name"] == test);
    // The server ends with this test, and the controller goes on.
    cluster.http().delete(&format!("{REGISTRATION}/{VALIDATING}/{test}")).ok().await;
}

#[tokio::test]
async fn a_webhooks_patch_is_stored_but_cannot_change_what_is_immutable() {
    let (cluster, test) = (shared().await, "webhook-mutates");
    let text = "/spec/phases/0/objects/0/object/data/text";
    let mutate = |_: &str, request: &Value| {
        let path = "/spec/phases/0/objects/0/object/data/text";
        patching(&json!([{"op": "replace", "path": path, "value": request["operation"]}]))
    };
    let server = WebhookServer::start(cluster, test, mutate).await;
    let mut hook =
        webhook(test, "mutate", server.by_url("/"), rules(&["CREATE", "UPDATE"], &["clusterobjectsets"]));
    hook["matchConditions"] =
        json!([{"name": "by-admin", "expression": "request.userInfo.username == 'admin'"}]);
    configure(cluster, MUTATING, test, json!({"webhooks": [hook]})).await;
    let mut set = build::set(test, 1, [build::phase("only", [build::config_map("default", test, "a")])]);
    set["metadata"]["labels"] = json!({LABEL: test});
    dry_run_until(cluster, &set, |response| response.ok().pointer(text).unwrap() == "CREATE").await;

    cluster.http().post(&cluster.path("clusterobjectsets"), &set).ok().await;
    let path = cluster.path(&format!("clusterobjectsets/{test}-1"));
    let response =
        cluster.http().merge_patch(&path, &json!({"metadata": {"labels": {"a": "b"}}})).send().await;
    assert_refused(&response, 422, "spec.phases");
    assert_eq!(cluster.get(&path).await.unwrap().pointer(text).unwrap(), "CREATE");
}

#[tokio::test]
async fn a_webhook_that_asks_is_called_again_after_a_later_change() {
    let (cluster, test) = (shared().await, "webhook-reinvoked");
    let sign = |path: &str, request: &Value| {
        let trail = request["object"]["metadata"]["annotations"]["trail"].as_str().unwrap_or_default();
        patching(
            &json!([{"op": "add", "path": "/metadata/annotations", "value": {"trail": format!("{trail}{path}")}}]),
        )
    };
    let server = WebhookServer::start(cluster, test, sign).await;
    let mut hooks = ["a", "b", "c"].map(|name| on_create(test, name, server.by_url(&format!("/{name}"))));
    hooks[1]["reinvocationPolicy"] = "IfNeeded".into();
    configure(cluster, MUTATING, test, json!({"webhooks": hooks})).await;
    let trail = |response: &Response| response.ok()["metadata"]["annotations"]["trail"].clone();
    let response = dry_run_until(cluster, &subject(test), |response| !trail(response).is_null()).await;
    assert_eq!(trail(&response), "/a/b/c/b");
}

#[tokio::test]
async fn a_webhook_that_cannot_be_used_follows_its_failure_policy() {
    let cluster = shared().await;
    let answer = |path: &str, _: &Value| match path {
        "/confused" => json!({"uid": "another", "allowed": true}),
        _ => json!({"allowed": true, "warnings": ["arrived"]}),
    };
    let server = WebhookServer::start(cluster, "webhook-fails", answer).await;
    let (silent, closed) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Port::reserve().unwrap());
    let changed = |key: &str, value: String| {
        let mut client = server.by_url("/");
        client[key] = value.into();
        client
    };
    let other_ca = BASE64_STANDARD.encode(cluster.control_plane.front_proxy_ca.pem());
    for (name, client, cause) in [
        ("dead", changed("url", closed.url("https")), "refused"),
        (
            "silent",
            changed("url", format!("https://{}", silent.local_addr().unwrap())),
            "no answer within 2 s",
        ),
        ("impostor", changed("caBundle", other_ca), "certificate"),
        ("misnamed", server.by_service(cluster, "webhook-misnamed").await, "certificate"),
        ("confused", server.by_url("/confused"), "response.uid"),
    ] {
        for policy in ["Fail", "Ignore"] {
            let test = format!("webhook-{name}-{}", policy.to_lowercase());
            let mut hook = on_create(&test, name, client.clone());
            (hook["failurePolicy"], hook["timeoutSeconds"]) = (policy.into(), 2.into());
            let witness = on_create(&test, "witness", server.by_url("/"));
            configure(cluster, VALIDATING, &test, json!({"webhooks": [hook, witness]})).await;
            let arrived = |response: &Response| !response.header_values("warning").is_empty();
            let response = dry_run_until(cluster, &subject(&test), arrived).await;
            if policy == "Fail" {
                assert_refused(&response, 500, &format!("failed calling webhook \"{name}.example.com\""));
                assert_refused(&response, 500, cause);
            } else {
                assert_eq!(response.code, 201, "{response:?}");
            }
        }
    }
}
