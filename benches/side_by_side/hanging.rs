//! A fresh rollout and a repair, on an idle server and beside groups whose writes go to a webhook that never answers.

use std::time::Duration;

use serde_json::{Value, json};
use tokio::{net::TcpListener, time::sleep};

use crate::{
    fleet::{apply_all, roll_out, until_sets},
    harness::{Cluster, build, options},
    measure::{Samples, heading, send},
    rollouts::repair,
};

const ROUNDS: usize = 30;
const GROUPS: usize = 60;
const OBJECTS: usize = 10;
/// The samples are spread over several of the webhook's timeouts, and so over the retries.
const PAUSE: Duration = Duration::from_millis(500);

pub async fn run() {
    heading(&["Work", "Samples", "Idle: median (p99)", "Beside 60 hanging groups: median (p99)", "Ratio"]);
    for (size, bytes) in [("small", 0), ("large", 200 << 10)] {
        let (cluster, text) = (Cluster::start(options()).await, "x".repeat(bytes));
        let idle = sample(&cluster, "idle", &text).await;
        let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
        hang_on(&cluster, &silent).await;
        apply_all(&cluster, GROUPS, |index| deployment("hung", &format!("hung{index}"), OBJECTS, &text))
            .await;
        until_sets(&cluster, &["ObjectsNotReady", "PreconditionsNotMet"], GROUPS).await;
        let beside = sample(&cluster, "beside", &text).await;
        for ((work, idle), beside) in ["Roll out", "Repair"].into_iter().zip(idle).zip(beside) {
            let ratio = beside.median() / idle.median();
            println!("| {work} a {size} ConfigMap | {ROUNDS} | {idle} | {beside} | {ratio:.1}× |");
        }
    }
}

fn deployment(namespace: &str, name: &str, objects: usize, text: &str) -> Value {
    let object = |index| {
        let mut object = build::config_map(namespace, &format!("{name}-{index}"), "text");
        object["data"]["filling"] = text.into();
        object
    };
    build::deployment(name, [build::phase("all", (0..objects).map(object))])
}

/// Sends the ConfigMaps of the namespace `hung` to a webhook that takes connections and says nothing.
async fn hang_on(cluster: &Cluster, silent: &TcpListener) {
    let rule =
        json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["*"], "resources": ["configmaps"]});
    let webhook = json!({
        "name": "silent.example.com",
        "clientConfig": {"url": format!("https://{}", silent.local_addr().unwrap())},
        "rules": [rule],
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "hung"}},
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    });
    let (http, path) =
        (cluster.http(), "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations");
    send(http.post(path, &json!({"metadata": {"name": "silent"}, "webhooks": [webhook]}))).await;
    send(http.post("/api/v1/namespaces", &build::namespace("hung"))).await;
    // Kubernetes puts a ConfigMap into each namespace, and so is the first to call.
    silent.accept().await.unwrap();
}

async fn sample(cluster: &Cluster, prefix: &str, text: &str) -> [Samples; 2] {
    let [mut rollouts, mut repairs] = <[Samples; 2]>::default();
    for round in 0..ROUNDS {
        let name = format!("{prefix}{round}");
        sleep(PAUSE).await;
        rollouts.time(roll_out(cluster, &deployment("default", &name, 1, text))).await;
        sleep(PAUSE).await;
        repair(cluster, "default", &format!("{name}-0"), &mut repairs).await;
    }
    [rollouts, repairs]
}
