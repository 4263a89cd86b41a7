//! One server meets every kind of excess in turn, and its memory must stay under the Deployment's limit.

use std::{
    io::{self, Read},
    time::Duration,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use flate2::{Compression, read::GzEncoder};
use futures::future::join_all;
use objectset_openapi::{keys, limits::REQUEST_BYTES};
use rand::{RngCore, SeedableRng, rngs::StdRng};
use tokio::time::timeout;

use super::{upload::Upload, *};
use crate::{
    admission::{configure, runaway_rule},
    harness::{Http, eventually, options, peak_memory, project_path},
};

const GZIP_BOMB_BYTES: u64 = 256 << 20;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow tier"]
async fn excess_is_served_or_refused_within_the_memory_limit() {
    let cluster = Cluster::start(options()).await;
    send_gzip_bomb_and_runaway_probe(&cluster).await;
    assert_peak_under(&cluster, GZIP_BOMB_BYTES, "a gzip bomb and a runaway probe");

    let deployment = std::fs::read_to_string(project_path("deploy/chart/values.yaml")).unwrap();
    assert!(deployment.contains("limits: {memory: 1Gi}"));
    send_alias_bombs(&cluster).await;
    assert_peak_under(&cluster, 1 << 30, "alias bombs");
    send_slowly(&cluster).await;
    assert_peak_under(&cluster, 1 << 30, "slow senders");
    stall_many_readers_of_a_long_annotation(&cluster).await;
    assert_peak_under(&cluster, 1 << 30, "stalled readers");
    let largest = send_twenty_of_the_largest(&cluster).await;
    assert_peak_under(&cluster, 1 << 30, "the largest requests");
    read_and_patch_twenty_times_at_once(&cluster, &largest).await;
    roll_out(&cluster, &application("afterwards", &["a"], "1")).await;
    assert_peak_under(&cluster, 1 << 30, "small requests for the largest object");
}

/// Only Linux says how much memory a process has ever had resident.
fn assert_peak_under(cluster: &Cluster, limit: u64, after: &str) {
    let pid = cluster.replicas[0].process.pid().unwrap();
    if cfg!(target_os = "linux") {
        let peak = peak_memory(pid).unwrap();
        println!("peak after {after}: {} MiB", peak >> 20);
        assert!(peak < limit);
    }
}

async fn send_gzip_bomb_and_runaway_probe(cluster: &Cluster) {
    let mut bomb = Vec::new();
    let spaces = io::repeat(b' ').take(GZIP_BOMB_BYTES);
    GzEncoder::new(spaces, Compression::new(2)).read_to_end(&mut bomb).unwrap();
    let data = json!({"object": BASE64_STANDARD.encode(bomb)});
    let secret =
        json!({"metadata": {"name": "bomb"}, "type": keys::OBJECT_DATA, "immutable": true, "data": data});
    cluster.http().post("/api/v1/namespaces/default/secrets", &secret).ok().await;
    let reference = json!({"ref": {"namespace": "default", "name": "bomb", "key": "object"}});
    apply(cluster, &build::deployment("bomb", [json!({"name": "only", "objects": [reference]})])).await;

    let mut runaway = application("runaway", &["a"], "1");
    let assertion = json!({"type": "CEL", "cel": {"rule": runaway_rule(), "message": "never"}});
    runaway["spec"]["template"]["spec"]["progressionProbes"] = json!([{
        "selector": {"type": "GroupKind", "groupKind": {"group": "", "kind": "ConfigMap"}},
        "assertions": [assertion],
    }]);
    apply(cluster, &runaway).await;

    roll_out(cluster, &application("bystander", &["a"], "1")).await;
    for (set, cause) in [("bomb-1", "10 MiB"), ("runaway-1", "cost limit")] {
        let path = cluster.path(&format!("clusterobjectsets/{set}"));
        cluster.wait_for(&path, cause, |set| set["status"].to_string().contains(cause)).await;
    }
}

/// Each is a few hundred bytes that stand for ten billion values.
async fn send_alias_bombs(cluster: &Cluster) {
    let level = |level| format!("l{level}: &l{level} [{}]\n", vec![format!("*l{}", level - 1); 10].join(","));
    let bomb = format!("l0: &l0 laugh\n{}", (1..=10).map(level).collect::<String>());
    let (http, path) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let send = |_| http.request("POST", &path).body("application/yaml", bomb.clone()).send();
    let responses = join_all((0..20).map(send)).await;
    assert!(responses.iter().all(|response| matches!(response.code, 413 | 429)), "{responses:?}");
    assert!(responses.iter().any(|response| response.text().contains("32 MiB")), "{responses:?}");
}

/// Two senders claim all the room for large bodies, and many more hold small ones. All trickle or stall.
async fn send_slowly(cluster: &Cluster) {
    let path = cluster.path("clusterobjectdeployments");
    let replica = cluster.admin_at(&cluster.replicas[0].direct);
    let lengths = [REQUEST_BYTES; 2].into_iter().chain([10_000; 48]);
    let uploads = join_all(lengths.map(|length| Upload::begin(&replica, &path, length))).await;
    let dawdle = async |(index, mut upload): (usize, Upload)| {
        while timeout(Duration::from_secs(3), upload.answered()).await.is_err() {
            if index % 2 == 0 {
                upload.send(b" ").await.ok();
            }
        }
        upload.response().await
    };
    let bystander = application("brisk", &["a"], "1");
    let (responses, ()) =
        tokio::join!(join_all(uploads.into_iter().enumerate().map(dawdle)), roll_out(cluster, &bystander));
    for response in responses {
        assert!(response.starts_with("HTTP/1.1 408") && response.contains("too slowly"), "{response}");
    }
}

/// As plain `kubectl apply` leaves it. A copy for each reader would come to 2 GB.
async fn stall_many_readers_of_a_long_annotation(cluster: &Cluster) {
    let (mut deployment, path) =
        (application("annotated", &["a"], "1"), cluster.path("clusterobjectdeployments"));
    deployment["metadata"]["annotations"] =
        json!({keys::LAST_APPLIED: "a".repeat(10 << 20), keys::PAUSED: "true"});
    assert_eq!(cluster.http().post(&path, &deployment).send().await.code, 201);
    let direct = Http::new(&cluster.admin_at(&cluster.replicas[0].direct));
    let paths =
        [format!("{path}/annotated"), format!("{path}?watch=true&fieldSelector=metadata.name%3Dannotated")];
    let mut readers = Vec::new();
    // In turn, since filling all their socket buffers at once takes an unoptimized build many seconds.
    for path in paths.iter().cycle().take(200) {
        readers.push(direct.get(path).lines().await);
    }
    assert_eq!(Vec::from_iter(readers.iter().map(|reader| reader.code)), [200; 200]);
}

/// Returns the path of one that was stored.
async fn send_twenty_of_the_largest(cluster: &Cluster) -> String {
    let (http, path) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let largest = largest_deployment();
    let send = |body: String| http.request("POST", &path).body("application/json", body).send();
    let responses = join_all((0..20).map(|_| send(largest.clone()))).await;
    let (served, refused): (Vec<_>, Vec<_>) = responses.iter().partition(|response| response.code == 201);
    println!("{} of the largest requests served, {} refused", served.len(), refused.len());
    assert!(!served.is_empty());
    for response in refused {
        assert_eq!((response.code, response.json()["reason"].clone()), (429, json!("TooManyRequests")));
        assert_eq!(response.header_values("retry-after"), ["1"]);
    }

    let excessive = largest + " ";
    let refusal =
        cluster.kubectl(&["create", "--raw", &path, "-f", "-"]).stdin(excessive.clone()).fails().await;
    assert!(refusal.contains("limit of 32 MiB"), "{refusal}");
    let response = send(excessive).await;
    assert!(response.code == 413 && response.text().contains("limit of 32 MiB"), "{response:?}");
    format!("{path}/{}", served[0].json()["metadata"]["name"].as_str().unwrap())
}

/// Neither YAML nor a policy may cost a copy of the object for each request.
async fn read_and_patch_twenty_times_at_once(cluster: &Cluster, path: &str) {
    let http = cluster.http();
    let read = |_| http.get(path).header("Accept", "application/yaml").send();
    for response in join_all((0..20).map(read)).await {
        assert_eq!(response.header_values("content-type"), ["application/yaml"]);
        assert!(response.body.len() > 30 << 20);
    }

    let rules =
        json!([{"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["UPDATE"], "resources": ["*"]}]);
    let constraints = json!({"resourceRules": rules, "objectSelector": {"matchLabels": {"a": "b"}}});
    let policy =
        json!({"matchConstraints": constraints, "validations": [{"expression": "object.kind == ''"}]});
    let binding = json!({"policyName": "never", "validationActions": ["Deny"]});
    configure(cluster, "validatingadmissionpolicies", "never", json!({"spec": policy})).await;
    configure(cluster, "validatingadmissionpolicybindings", "never", json!({"spec": binding})).await;
    let label = json!({"metadata": {"labels": {"a": "b"}}});
    let patch = |path: &str| http.merge_patch(&format!("{path}?dryRun=All"), &label).send();
    let small = cluster.path("clusterobjectdeployments/brisk");
    eventually("the policy to take effect", async || patch(&small).await.code == 422).await;
    for response in join_all((0..20).map(|_| patch(path))).await {
        assert!(matches!(response.code, 422 | 504), "{response:?}");
    }
}

/// Exactly as large as a request may be, and incompressible. It is paused, to spare the cluster's own etcd.
fn largest_deployment() -> String {
    let (mut rng, mut noise) = (StdRng::seed_from_u64(1), vec![0; 768_000]);
    let objects = (0..32).map(|index| {
        rng.fill_bytes(&mut noise);
        build::config_map("default", &format!("large-{index}"), &BASE64_STANDARD.encode(&noise))
    });
    let mut deployment = build::deployment("", [build::phase("only", objects)]);
    deployment["metadata"] = json!({"generateName": "large-", "annotations": {keys::PAUSED: "true"}});
    let text = deployment.to_string();
    " ".repeat(REQUEST_BYTES - text.len()) + &text
}
