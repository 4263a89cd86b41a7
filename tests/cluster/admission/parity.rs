//! One configuration over our kinds and the reference CRDs, on which kube-apiserver itself enforces it.

use serde_json::{Value, json};

use super::{server::WebhookServer, *};
use crate::{harness::REFERENCE_GROUP, reference::still};

const EXPRESSIONS: &str = include_str!("../../../cel/tests/expressions.txt");
/// More of the same form, which read the request or ask the authorizer.
const ON_THE_REQUEST: &str = "
true object.kind == 'ClusterObjectDeployment' && oldObject == null
true object.spec.template.spec.phases.all(i, phase, phase.objects.size() == i + 1)
true type(object.spec.template.spec.phases) == list && type(object.metadata.name) == string
true object.metadata.?labels.optMap(labels, labels.size()).orValue(0) == 2
true request.operation == 'CREATE' && request.dryRun && request.resource.resource == 'clusterobjectdeployments'
true request.name == object.metadata.name && 'system:authenticated' in request.userInfo.groups
false has(object.spec.absent)
error object.spec.absent == 1
true authorizer.requestResource.check('create').allowed()
true authorizer.group('apps').resource('deployments').namespace('default').name('a').check('delete').allowed()
true authorizer.path('/healthz').check('get').allowed()
false authorizer.path('/healthz').check('get').errored()
false authorizer.serviceAccount('default', 'nobody').group('').resource('secrets').check('list').allowed()
false authorizer.serviceAccount('default', 'nobody').path('/metrics').check('get').allowed()
true authorizer.serviceAccount('kube-system', 'job-controller').group('batch').resource('jobs').check('get').reason().contains('RBAC')
true authorizer.serviceAccount('kube-system', 'job-controller').group('batch').resource('jobs').subresource('status').check('update').allowed()
false authorizer.serviceAccount('kube-system', 'job-controller').group('batch').resource('jobs').check('create').allowed()
true authorizer.group('').resource('pods').fieldSelector('spec.nodeName=a').labelSelector('a=b').check('list').allowed()
error authorizer.serviceAccount('No Namespace', 'a').path('/').check('get').allowed()
error authorizer.path('').check('get').allowed()
";

/// The answers to a dry run of `object`: the reference's, and ours.
pub(super) async fn answers(cluster: &Cluster, object: &Value) -> [Response; 2] {
    let create = async |group: &str| {
        let mut object = object.clone();
        object["apiVersion"] = format!("{group}/v1").into();
        cluster
            .http()
            .post(&format!("/apis/{group}/v1/clusterobjectdeployments?dryRun=All"), &object)
            .send()
            .await
    };
    [create(REFERENCE_GROUP).await, create(&cluster.api_group).await]
}

#[tokio::test]
#[ignore = "slow tier"]
async fn every_expression_gets_the_verdict_that_kube_apiserver_gives() {
    let (cluster, test) = (still().await, "parity-expressions");
    let confirmable = EXPRESSIONS.lines().take_while(|line| !line.starts_with("# Unconfirmed"));
    let lines = ["false false"].into_iter().chain(confirmable).chain(ON_THE_REQUEST.lines());
    let cases: Vec<_> =
        lines.filter(|line| !line.starts_with('#')).filter_map(|line| line.split_once(' ')).collect();
    assert!(cases.len() > 300);
    let validations = cases.iter().enumerate().map(|(case, (_, source))| {
        json!({"expression": format!("object.metadata.labels.case != '{case}' || ({source})"), "message": "it is false"})
    });
    let policy = json!({"validations": Value::from_iter(validations)});
    policies::enforce(cluster, test, policy, policies::denying()).await;

    let verdicts = async |case: usize| {
        let mut object = subject(test);
        object["metadata"]["labels"]["case"] = case.to_string().into();
        answers(cluster, &object).await.map(|answer| match (answer.code, answer.text()) {
            (201, _) => "true".into(),
            (422, text) if text.contains("denied request: it is false") => "false".into(),
            (422, text) if text.contains("resulted in error") => "error".into(),
            (_, text) => text,
        })
    };
    eventually("the policy to take effect", async || verdicts(0).await == ["false"; 2]).await;
    let mut wrong = Vec::new();
    for (case, (expected, source)) in cases.into_iter().enumerate() {
        let [theirs, ours] = verdicts(case).await;
        if theirs != expected || ours != expected {
            wrong.push(format!("{source}\n  expected: {expected}, kube-apiserver: {theirs}, we: {ours}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test]
async fn unusual_webhooks_get_the_answers_that_kube_apiserver_gives() {
    let cluster = still().await;
    let decide = |path: &str, _: &Value| match path {
        "/nulls" => json!({
            "allowed": true, "status": null, "patch": null, "patchType": null, "auditAnnotations": null, "warnings": null,
        }),
        "/null-denial" => {
            json!({"allowed": false, "status": {"code": null, "reason": null, "message": "no"}})
        }
        _ => json!({"allowed": false, "status": {"status": "failure", "code": 403, "message": "no"}}),
    };
    let ordinary = WebhookServer::start(cluster, "parity", decide).await;
    let own_authority = WebhookServer::self_signed(decide).await;
    for (name, server, policy, code) in [
        ("own-authority", &own_authority, "Fail", 403),
        ("nulls", &ordinary, "Fail", 201),
        ("null-denial", &ordinary, "Ignore", 400),
        ("lower-case", &ordinary, "Ignore", 403),
    ] {
        for plural in [webhooks::VALIDATING, webhooks::MUTATING] {
            let test = format!("parity-{name}-{}", &plural[..8]);
            let mut hook = webhooks::on_create(&test, name, server.by_url(&format!("/{name}")));
            hook["failurePolicy"] = policy.into();
            configure(cluster, plural, &test, json!({"webhooks": [hook]})).await;
            let [theirs, ours] = eventually("both to call the webhook", async || {
                let before = server.requests().len();
                let answers = answers(cluster, &subject(&test)).await;
                if server.requests().len() == before + 2 { Ok(answers) } else { Err(answers) }
            })
            .await;
            assert_eq!((theirs.code, ours.code), (code, code), "{test}: {ours:?}");
            assert_eq!(ours.json()["message"], theirs.json()["message"], "{test}");
        }
    }
}
