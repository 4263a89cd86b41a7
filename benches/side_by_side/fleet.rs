//! Many deployments on one server, and what kube-apiserver and the server count of them.

use std::time::Duration;

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, build, metric, within},
    measure::{Samples, send, send_all},
};

const PATIENCE: Duration = Duration::from_secs(900);

/// A deployment of one ConfigMap.
pub fn small(name: &str, text: &str) -> Value {
    build::deployment(name, [build::phase("all", [build::config_map("default", name, text)])])
}

/// Creates or changes `count` deployments.
pub async fn apply_all(cluster: &Cluster, count: usize, deployment: impl Fn(usize) -> Value) {
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let apply = |index| {
        let deployment = deployment(index);
        let path =
            format!("{collection}/{}?fieldManager=bench", deployment["metadata"]["name"].as_str().unwrap());
        http.request("PATCH", &path).json("application/apply-patch+yaml", &deployment)
    };
    send_all(count, apply).await;
}

/// From the creation of a deployment until a watch shows it ready.
pub async fn roll_out(cluster: &Cluster, deployment: &Value) {
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let created = send(http.post(&collection, deployment)).await.json()["metadata"].take();
    let [name, version] = ["name", "resourceVersion"].map(|field| created[field].as_str().unwrap());
    let path =
        format!("{collection}?watch=true&fieldSelector=metadata.name={name}&resourceVersion={version}");
    let mut watch = http.get(&path).lines().await;
    while !watch.next_line().await.unwrap().contains(r#""RevisionReady""#) {}
}

/// Rolls one-object deployments out, with a pause before each.
pub async fn fresh_rollouts(cluster: &Cluster, prefix: &str, count: usize) -> Samples {
    let mut samples = Samples::default();
    for round in 0..count {
        tokio::time::sleep(Duration::from_millis(330)).await;
        samples.time(roll_out(cluster, &small(&format!("{prefix}{round}"), ""))).await;
    }
    samples
}

/// A set that can never be ready, by turns for a missing namespace, an unknown kind and a collision.
pub fn failing_set(index: usize) -> Value {
    let (name, default) = (format!("failing{index}"), "default");
    let object = match index % 3 {
        0 => build::config_map("absent", &name, ""),
        1 => {
            json!({"apiVersion": format!("{name}.example.com/v1"), "kind": "Unknown", "metadata": {"name": name}})
        }
        _ => build::config_map(default, "taken", ""),
    };
    build::set(&name, 1, [build::phase("all", [object])])
}

/// Waits until the leader counts this many sets with one of the reasons.
pub async fn until_sets(cluster: &Cluster, reasons: &[&str], count: usize) {
    let counted = async || {
        let mut counted = 0.0;
        for replica in 0..cluster.replicas.len() {
            let metrics = cluster.metrics_of(replica).await;
            counted += reasons
                .iter()
                .map(|reason| metric(&metrics, "objectset_sets", &format!("{reason:?}")))
                .sum::<f64>();
        }
        if counted >= count as f64 { Ok(()) } else { Err(counted) }
    };
    within(PATIENCE, &format!("{count} sets that are {reasons:?}"), counted).await;
}

/// All the requests that kube-apiserver has taken.
pub async fn requests(cluster: &Cluster) -> f64 {
    let metrics = cluster.http().get("/metrics").send().await.text();
    metric(&metrics, "apiserver_flowcontrol_dispatched_requests_total", "")
}

/// Its writes to the resources that count, dry runs included.
pub async fn writes(cluster: &Cluster, counts: impl Fn(&str) -> bool) -> f64 {
    let label = |line: &'_ str, name: &str| {
        let value = line.split_once(&format!("{name}=\"")).and_then(|(_, rest)| rest.split('"').next());
        value.unwrap_or_default().to_owned()
    };
    let is_write = |line: &&str| {
        counts(&label(line, ",resource")) && !["GET", "LIST", "WATCH"].contains(&&*label(line, "verb"))
    };
    let metrics = cluster.http().get("/metrics").send().await.text();
    metrics.lines().filter(is_write).map(|line| metric(line, "apiserver_request_total", "")).sum()
}
