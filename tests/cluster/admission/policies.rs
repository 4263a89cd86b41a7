use serde_json::{Value, json};

use super::*;
use crate::{
    harness::shared,
    rollout::app::{App, with},
    spare::SpareReplica,
};

/// Binds a policy to deployments, and to ConfigMaps, on which kube-apiserver itself enforces it.
pub(super) async fn enforce(cluster: &Cluster, test: &str, mut policy: Value, mut binding: Value) {
    policy["matchConstraints"] =
        json!({"resourceRules": rules(&["CREATE"], &["clusterobjectdeployments", "configmaps"])});
    binding["policyName"] = test.into();
    binding["matchResources"] = json!({"objectSelector": selector(test)});
    configure(cluster, "validatingadmissionpolicies", test, json!({"spec": policy})).await;
    configure(cluster, "validatingadmissionpolicybindings", test, json!({"spec": binding})).await;
}

pub(super) fn denying() -> Value {
    json!({"validationActions": ["Deny"]})
}

#[tokio::test]
async fn a_policy_gives_the_answers_that_kube_apiserver_gives() {
    let cluster = shared().await;
    let mut limits = build::config_map("default", "policy-limits", "3");
    limits["metadata"]["labels"] = json!({"policy": "limits"});
    cluster.apply(&limits).await;
    let with_params = |mut reference: Value| {
        (reference["namespace"], reference["parameterNotFoundAction"]) = ("default".into(), "Deny".into());
        json!({"validationActions": ["Deny"], "paramRef": reference})
    };
    let too_long = json!({
        "paramKind": {"apiVersion": "v1", "kind": "ConfigMap"},
        "matchConditions": [{"name": "by-admin", "expression": "request.userInfo.username == 'admin'"}],
        "variables": [
            {"name": "unused", "expression": "object.metadata.missing"},
            {"name": "team", "expression": "object.metadata.?labels.?team"},
            {"name": "memory", "expression": "quantity('1Gi')"},
            {"name": "limit", "expression": "int(params.data.text)"},
            {"name": "fits", "expression": "size(object.metadata.name) <= variables.limit"},
        ],
        "validations": [
            {"expression": "oldObject == null"},
            {"expression": "variables.team.orValue('') == '' && variables.memory.isGreaterThan(quantity('1Mi'))"},
            {"expression": "variables.fits", "reason": "Forbidden", "messageExpression": "'at most ' + string(variables.limit)"},
        ],
    });
    let never = json!({"validations": [{"expression": "false"}]});
    for (test, policy, binding) in [
        ("policy-plain", never.clone(), denying()),
        ("policy-warns", never, json!({"validationActions": ["Warn", "Audit"]})),
        ("policy-named", too_long.clone(), with_params(json!({"name": "policy-limits"}))),
        (
            "policy-selected",
            too_long.clone(),
            with_params(json!({"selector": {"matchLabels": {"policy": "limits"}}})),
        ),
        ("policy-unfound", too_long, with_params(json!({"name": "policy-missing"}))),
    ] {
        enforce(cluster, test, policy, binding).await;
        let mut config_map = build::config_map("default", test, "a");
        config_map["metadata"]["labels"] = json!({LABEL: test});
        let answer = |response: &Response| {
            let status = response.json();
            let cause =
                status["message"].as_str().and_then(|it| Some(it.split_once("is forbidden")?.1.to_owned()));
            (response.code, status["reason"].clone(), cause, response.header_values("warning"))
        };
        let enforced = |response: &Response| {
            (response.code != 201 && !response.text().contains("not yet synced"))
                || response.headers.contains_key("warning")
        };
        let ours = dry_run_until(cluster, &subject(test), enforced).await;
        let theirs = dry_run_until(cluster, &config_map, enforced).await;
        assert_eq!(answer(&ours), answer(&theirs), "{test}");
    }
}

#[tokio::test]
async fn a_denying_policy_blocks_a_create_unless_its_plugin_is_disabled() {
    let (cluster, test) = (shared().await, "policy-denies");
    let rule = "object.spec.template.spec.phases.all(p, p.objects.all(o, o.object.kind != 'ConfigMap'))";
    enforce(
        cluster,
        test,
        json!({"validations": [{"expression": rule, "message": "no ConfigMaps"}]}),
        denying(),
    )
    .await;
    dry_run_until(cluster, &subject(test), |response| response.code == 422).await;

    let refusal = cluster.kubectl(&["apply", "-f", "-"]).stdin(subject(test).to_string()).fails().await;
    assert!(refusal.contains("denied request: no ConfigMaps"), "{refusal}");
    assert_eq!(cluster.get(&cluster.path(&format!("clusterobjectdeployments/{test}"))).await, None);

    let lax = SpareReplica::start(cluster, &["--disable-admission-plugins=ValidatingAdmissionPolicy"]);
    let path = cluster.path("clusterobjectdeployments?dryRun=All");
    eventually("the replica to accept it", async || {
        let response = lax.request("POST", &path).json("application/json", &subject(test)).try_send().await?;
        if response.code == 201 { Ok(()) } else { Err(response.text()) }
    })
    .await;
}

#[tokio::test]
async fn a_package_can_bring_the_first_policy_of_a_cluster() {
    let app = App::new("policy-packaged").await;
    let typed = |kind, spec| {
        let metadata = json!({"name": app.name});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    };
    let constraints = json!({"resourceRules": rules(&["CREATE"], &["nothings"])});
    let policy = typed(
        "ValidatingAdmissionPolicy",
        json!({"matchConstraints": constraints, "validations": [{"expression": "true"}]}),
    );
    let binding = typed(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": app.name, "validationActions": ["Deny"]}),
    );
    app.roll_out(&[&[&policy, &binding]]).await;
    // Only a watch of the kind notices that.
    app.delete(&binding).await;
    eventually("the repair", async || app.exists(&binding).await).await;
}

#[tokio::test]
async fn an_expression_that_cannot_be_evaluated_follows_the_failure_policy() {
    let cluster = shared().await;
    let runaway = runaway_rule();
    for (name, expression, cause) in [
        ("message", "google.protobuf.Int64Value{value: 1} == 1", "message literals"),
        ("missing", "object.spec.absent == 1", "absent"),
        ("runaway", &runaway, "cost limit"),
    ] {
        let test = format!("policy-{name}-fail");
        enforce(cluster, &test, json!({"validations": [{"expression": expression}]}), denying()).await;
        let response = dry_run_until(cluster, &subject(&test), |response| response.code != 201).await;
        let message = response.json()["message"].as_str().unwrap().to_owned();
        assert!(
            response.code == 422 && message.split_once("resulted in error").unwrap().1.contains(cause),
            "{message}"
        );

        // Only the second validation's verdict is left.
        let test = format!("policy-{name}-ignore");
        let validations =
            json!([{"expression": expression}, {"expression": "false", "message": "the second"}]);
        enforce(cluster, &test, json!({"failurePolicy": "Ignore", "validations": validations}), denying())
            .await;
        let response = dry_run_until(cluster, &subject(&test), |response| response.code != 201).await;
        assert_refused(&response, 422, "denied request: the second");
    }
}

#[tokio::test]
async fn an_object_with_too_many_values_for_cel_follows_the_failure_policy() {
    let (cluster, test) = (shared().await, "policy-dense");
    enforce(cluster, test, json!({"validations": [{"expression": "false"}]}), denying()).await;
    dry_run_until(cluster, &subject(test), |response| response.code == 422).await;
    let mut dense = subject(test);
    let half = |name| with(build::config_map("default", name, ""), json!({"numbers": vec![0; 250_000]}));
    dense["spec"]["template"]["spec"]["phases"][0] = build::phase("only", [half("a"), half("b")]);
    let response = dry_run_until(cluster, &dense, |_| true).await;
    assert_refused(&response, 422, "CEL cannot read an object of more than 500000 values");
}
