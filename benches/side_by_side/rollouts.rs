//! Rollouts beside `kubectl apply --server-side` of the same objects, and the repair of drift.

use serde_json::{Value, json};

use crate::{
    harness::{Cluster, Lines, build, bundle_path, bundles, options},
    measure::{Samples, compare, heading, send},
};

const ROUNDS: usize = 3;
const CONFIG_MAPS: usize = 1_000;

pub async fn run() {
    heading(&["Work", "Samples", "We: median (p99)", "kubectl: median (p99)", "Ratio"]);
    let cluster = Cluster::start(options()).await;
    config_maps(&cluster).await;
    let repairs = drift(&cluster).await;
    drop(cluster);
    if bundles().is_some() {
        kube_prometheus().await;
    }
    println!("| Drift in one of 1,000 objects, until repaired | 100 | {repairs} | | |");
}

async fn config_maps(cluster: &Cluster) {
    let mut samples = <[Samples; 2]>::default();
    let apply =
        |input: Value| cluster.kubectl(&["apply", "--server-side", "-f", "-"]).stdin(input.to_string());
    let objects_in = async |namespace: &str| {
        send(cluster.http().post("/api/v1/namespaces", &build::namespace(namespace))).await;
        (0..CONFIG_MAPS)
            .map(|index| build::config_map(namespace, &format!("c{index}"), "text"))
            .collect::<Vec<_>>()
    };
    for round in 0..ROUNDS {
        let name = format!("ours{round}");
        let ours = apply(build::deployment(&name, [build::phase("all", objects_in(&name).await)]));
        let wait = cluster.kubectl(&["wait", "cod", &name, "--for=condition=Ready", "--timeout=120s"]);
        samples[0].time(async { (ours.ok().await, wait.ok().await) }).await;
        let items = objects_in(&format!("peer{round}")).await;
        samples[1].time(apply(json!({"apiVersion": "v1", "kind": "List", "items": items})).ok()).await;
    }
    compare("Beside kubectl: 1,000 ConfigMaps", &samples);
}

/// Each sample is another object.
async fn drift(cluster: &Cluster) -> Samples {
    let mut samples = Samples::default();
    for index in 0..100 {
        repair(cluster, "ours0", &format!("c{index}"), &mut samples).await;
    }
    samples
}

/// Takes the time from sending a foreign edit of a ConfigMap until a watch shows it undone.
pub async fn repair(cluster: &Cluster, namespace: &str, name: &str, samples: &mut Samples) {
    let (http, collection) = (cluster.http(), format!("/api/v1/namespaces/{namespace}/configmaps"));
    let mut watch: Lines = http
        .get(&format!("{collection}?watch=true&resourceVersion=0&fieldSelector=metadata.name={name}"))
        .lines()
        .await;
    watch.next_line().await;
    // The watch has taken the open connection. This opens the one for the edit.
    send(http.get("/version")).await;
    let edit = http.merge_patch(&format!("{collection}/{name}"), &json!({"data": {"text": "drifted"}}));
    let repair = async {
        send(edit).await;
        while watch.next_json().await.unwrap()["object"]["data"]["text"] != "text" {}
    };
    samples.time(repair).await;
}

/// Reports at once on the two objects whose operator would, so that no rollout sits out the wait for a first report.
async fn operate(cluster: &Cluster) -> ! {
    let (http, status) = (
        cluster.http(),
        json!({"status": {"paused": false, "replicas": 1, "availableReplicas": 1, "unavailableReplicas": 0, "updatedReplicas": 1}}),
    );
    for object in ["alertmanagers/main", "prometheuses/k8s"] {
        let path = format!("/apis/monitoring.coreos.com/v1/namespaces/monitoring/{object}/status");
        while http.merge_patch(&path, &status).send().await.code != 200 {
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    }
    std::future::pending().await
}

/// Each sample has a cluster of its own. Only our side waits for the workloads to turn ready.
async fn kube_prometheus() {
    let (all, setup) = (bundle_path("kube-prometheus"), bundle_path("kube-prometheus/setup"));
    let ours: &[&[_]] = &[&["cod", "apply", "monitoring", "-f", &all]];
    let peer: &[&[_]] = &[
        &["apply", "--server-side", "-f", &setup],
        &["wait", "crd", "--all", "--for=condition=Established"],
        &["apply", "--server-side", "-f", &all],
    ];
    let mut samples = <[Samples; 2]>::default();
    for _ in 0..ROUNDS {
        for (commands, samples) in [ours, peer].into_iter().zip(&mut samples) {
            let cluster = Cluster::start(options()).await;
            let install = async {
                for command in commands {
                    cluster.kubectl(command).ok().await;
                }
            };
            tokio::select! {
                _ = samples.time(install) => {}
                never = operate(&cluster) => never,
            }
        }
    }
    compare("Beside kubectl: kube-prometheus", &samples);
}
