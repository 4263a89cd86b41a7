//! The least that an upgrade and a removal can cost if every object names its revision as an owner: the bare writes, from
//! a client that reads and checks nothing.

use serde_json::{Value, json};

use crate::{
    cost::Cost,
    harness::{Cluster, build, options},
    measure::{send, send_all},
};

const METADATA_ONLY: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

pub async fn measure(namespace: &str, manifests: &str, [upgrade, removal]: &mut [Cost; 2]) {
    let cluster = Cluster::start(options()).await;
    let http = cluster.http();
    let owner = send(http.post("/api/v1/namespaces", &build::namespace(namespace))).await.json();
    let owner =
        json!({"apiVersion": "v1", "kind": "Namespace", "name": namespace, "uid": owner["metadata"]["uid"]});
    let apply = cluster.kubectl(&["apply", "--server-side", "-f", "-", "-o", "json"]).stdin(manifests);
    let objects = apply.json().await["items"].take();
    let objects = objects.as_array().unwrap();
    let set_owners = |object: &Value, owners: Value| {
        let patch = json!({"metadata": {"ownerReferences": owners}});
        http.merge_patch(&path(object), &patch).header("Accept", METADATA_ONLY)
    };
    upgrade.of(&cluster, send_all(objects.len(), |index| set_owners(&objects[index], json!([owner])))).await;
    let remove = |index: usize| match objects[index]["kind"].as_str() {
        Some("CustomResourceDefinition" | "Namespace") => set_owners(&objects[index], Value::Null),
        _ => http.delete(&path(&objects[index])),
    };
    removal.of(&cluster, send_all(objects.len(), remove)).await;
}

/// Holds for kinds whose plural ends in a plain `s`.
fn path(object: &Value) -> String {
    let text = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let [version, kind, name] =
        ["/apiVersion", "/kind", "/metadata/name"].map(|pointer| text(pointer).unwrap());
    let root = if version == "v1" { "api" } else { "apis" };
    let scope = text("/metadata/namespace").map(|namespace| format!("/namespaces/{namespace}"));
    format!("/{root}/{version}{}/{}s/{name}", scope.unwrap_or_default(), kind.to_lowercase())
}
