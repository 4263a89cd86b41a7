//! Webhooks and policies. Each configuration selects only objects with its own test's label.

mod mutating;
mod parity;
mod policies;
pub mod server;
mod webhooks;

use serde_json::{Value, json};

use crate::harness::{Cluster, Response, build, eventually};

const REGISTRATION: &str = "/apis/admissionregistration.k8s.io/v1";
const LABEL: &str = "admission-test";

fn selector(test: &str) -> Value {
    json!({"matchLabels": {LABEL: test}})
}

fn rules(operations: &[&str], resources: &[&str]) -> Value {
    json!([{"apiGroups": ["*"], "apiVersions": ["v1"], "operations": operations, "resources": resources}])
}

/// A deployment that the configurations of `test` select.
fn subject(test: &str) -> Value {
    let mut deployment =
        build::deployment(test, [build::phase("only", [build::config_map("default", test, "a")])]);
    deployment["metadata"]["labels"] = json!({LABEL: test});
    deployment
}

pub async fn configure(cluster: &Cluster, plural: &str, name: &str, mut configuration: Value) {
    configuration["metadata"] = json!({"name": name});
    cluster.http().post(&format!("{REGISTRATION}/{plural}"), &configuration).ok().await;
}

/// Creates `object` as a dry run, until the configuration has arrived and the answer passes `check`.
async fn dry_run_until(cluster: &Cluster, object: &Value, check: impl Fn(&Response) -> bool) -> Response {
    let plural = object["kind"].as_str().unwrap().to_lowercase() + "s";
    let path = match plural.as_str() {
        "configmaps" => "/api/v1/namespaces/default/configmaps".into(),
        plural => cluster.path(plural),
    };
    eventually("the configuration to take effect", async || {
        let response = cluster.http().post(&format!("{path}?dryRun=All"), object).send().await;
        if check(&response) { Ok(response) } else { Err(response) }
    })
    .await
}

#[track_caller]
fn assert_refused(response: &Response, code: u16, text: &str) {
    let message = response.json()["message"].as_str().unwrap_or_default().to_owned();
    assert!(
        response.code == code && message.contains(text),
        "expected {code} with {text:?}, got {response:?}"
    );
}

/// A CEL expression of ten billion steps.
pub fn runaway_rule() -> String {
    let digits = "[0,1,2,3,4,5,6,7,8,9]";
    ('a'..='j').fold("true".to_owned(), |inner, name| format!("{digits}.all({name}, {inner})"))
}
