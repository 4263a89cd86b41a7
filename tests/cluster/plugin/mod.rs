//! `kubectl cod`, run through real kubectl.

mod connection;
mod daily;
pub mod images;
mod input;
mod logins;
mod operators;
mod packages;
mod rollouts;
mod safety;

use serde_json::{Value, json};

use crate::harness::{Cluster, Command};

/// `kubectl cod` with arguments that hold no spaces.
fn plugin(cluster: &Cluster, args: &str) -> Command {
    cluster.kubectl(&["cod"].into_iter().chain(args.split(' ')).collect::<Vec<_>>())
}

/// The plugin with no cluster to reach.
pub fn offline(args: &[&str]) -> Command {
    Command::new(env!("CARGO_BIN_EXE_kubectl-cod"), args)
}

/// `kubectl cod ARGS -f -`, fed with `objects`.
fn with_objects(cluster: &Cluster, args: &str, objects: &[Value]) -> Command {
    plugin(cluster, &format!("{args} -f -"))
        .stdin(json!({"apiVersion": "v1", "kind": "List", "items": objects}).to_string())
}

async fn deployment(cluster: &Cluster, name: &str) -> Option<Value> {
    cluster.get(&cluster.path(&format!("clusterobjectdeployments/{name}"))).await
}

async fn packed_secrets(cluster: &Cluster, name: &str) -> Vec<String> {
    let selector = format!("--selector=olm.operatorframework.io/owner-name={name}");
    let names =
        cluster.kubectl(&["get", "secrets", "--namespace=objectset-data", &selector, "--output=name"]);
    names.ok().await.lines().map(str::to_owned).collect()
}

fn secret(namespace: &str, password: &str) -> Value {
    let metadata = json!({"name": "login", "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"password": password}})
}

/// The inline objects of what `render -o json` prints.
fn inline_objects(rendered: &Value) -> Vec<Value> {
    let deployment = rendered["items"].as_array().unwrap().last().unwrap();
    let phases = deployment["spec"]["template"]["spec"]["phases"].as_array().unwrap();
    phases
        .iter()
        .flat_map(|phase| phase["objects"].as_array().unwrap())
        .map(|entry| entry["object"].clone())
        .collect()
}

#[track_caller]
pub fn assert_says(text: &str, expected: &[&str]) {
    for expected in expected {
        assert!(text.contains(expected), "{expected:?} is not in:\n{text}");
    }
}
