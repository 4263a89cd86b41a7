//! Installing, rotating, restarting, overloading and recovering, as `docs/` tells administrators to.

mod alerts;
pub mod backups;
pub mod balancer;
mod certificates;
mod chart;
pub mod crds;
mod deploy;
mod etcd_faults;
mod installation;
pub mod keys;
mod monitoring;
mod overload;
pub mod recovery;
mod shutdown;
mod upload;

use serde_json::{Value, json};

use crate::harness::{Cluster, build};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";

/// A deployment of ConfigMaps called `<name>-<key>`, which all hold `text`.
fn application(name: &str, keys: &[&str], text: &str) -> Value {
    let phase =
        |key: &&str| build::phase(key, [build::config_map("default", &format!("{name}-{key}"), text)]);
    build::deployment(name, keys.iter().map(phase))
}

/// Server-side apply, which unlike kubectl needs no OpenAPI from a server that has only just come up.
async fn apply(cluster: &Cluster, deployment: &Value) {
    let name = deployment["metadata"]["name"].as_str().unwrap();
    let path = cluster.path(&format!("clusterobjectdeployments/{name}?fieldManager=test"));
    cluster.http().request("PATCH", &path).json("application/apply-patch+yaml", deployment).ok().await;
}

async fn roll_out(cluster: &Cluster, deployment: &Value) {
    apply(cluster, deployment).await;
    cluster.wait_until_ready(deployment["metadata"]["name"].as_str().unwrap()).await;
}

/// The name, UID and data of every ConfigMap that a rollout has made.
async fn installed(cluster: &Cluster) -> Vec<Value> {
    let path = format!("{CONFIG_MAPS}?labelSelector={}", objectset_openapi::keys::OWNER_NAME);
    let list = cluster.http().get(&path).ok().await;
    let summary =
        |object: &Value| json!([object["metadata"]["name"], object["metadata"]["uid"], object["data"]]);
    list["items"].as_array().unwrap().iter().map(summary).collect()
}

/// Readiness says nothing about etcd, so this waits for a list.
async fn await_store(cluster: &Cluster) {
    cluster.wait_for(&cluster.path("clusterobjectsets"), "a list", |_| true).await;
}
