//! Helm 4 and kube-rs.

use std::pin::pin;

use futures::{Stream, StreamExt};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    runtime::{
        WatchStreamExt,
        watcher::{self, Event},
    },
};
use serde_json::json;
use tokio::time::timeout;

use super::greeting;
use crate::harness::{PATIENCE, Scratch, build, eventually, lease, shared};

#[tokio::test]
async fn helm_installs_waits_upgrades_and_uninstalls() {
    let (cluster, chart) = (shared().await, Scratch::default());
    let mut workload = build::workload("default", "charted", "{{ .Values.image }}", true);
    workload["spec"]["template"]["metadata"]["annotations"][objectset_sandbox::READY_ANNOTATION] =
        "{{ .Values.ready }}".into();
    let mut deployment = build::deployment("charted", [build::phase("deploy", [workload])]);
    let mut probe = build::condition_probe("apps", "Deployment", "Available");
    probe["assertions"] = ["status.updatedReplicas", "status.readyReplicas"]
        .map(|field| json!({"type": "FieldsEqual", "fieldsEqual": {"fieldA": "status.replicas", "fieldB": field}}))
        .into();
    deployment["spec"]["template"]["spec"]["progressionProbes"] = json!([probe]);
    chart.write("Chart.yaml", "{apiVersion: v2, name: charted, version: 1.0.0}");
    chart.write("templates/deployment.yaml", format!("{deployment:#}"));
    let helm = |verb, values, limit| {
        cluster.helm(&[
            verb,
            "charted",
            chart.to_str().unwrap(),
            "--wait",
            "--set",
            values,
            "--timeout",
            limit,
        ])
    };
    let path = cluster.path("clusterobjectdeployments/charted");
    let is_ready_at = async |revision: i64| {
        let status = cluster.get(&path).await.unwrap()["status"].take();
        let ready =
            status["conditions"].as_array().unwrap().iter().find(|each| each["type"] == "Ready").unwrap();
        status["revision"] == revision && ready["status"] == "True"
    };

    helm("install", "image=one,ready=true", "90s").ok().await;
    assert!(is_ready_at(1).await);
    let stuck = helm("upgrade", "image=two,ready=false", "4s").fails().await;
    assert!(stuck.contains("not ready") && stuck.contains("ClusterObjectDeployment"), "{stuck}");
    helm("upgrade", "image=three,ready=true", "90s").ok().await;
    assert!(is_ready_at(3).await);

    cluster.helm(&["uninstall", "charted", "--wait"]).ok().await;
    assert_eq!(cluster.get(&path).await, None);
    cluster.wait_until_gone("/apis/apps/v1/namespaces/default/deployments/charted").await;
}

/// Reads up to an event about `name`, and says whether the watcher had to list again on the way.
async fn relists_before(
    events: &mut (impl Stream<Item = watcher::Result<Event<DynamicObject>>> + Unpin),
    name: &str,
) -> bool {
    let mut relisted = false;
    loop {
        match timeout(PATIENCE, events.next()).await.expect("the watcher is silent").unwrap() {
            Ok(Event::Init) => relisted = true,
            Ok(Event::Apply(object) | Event::InitApply(object))
                if object.metadata.name.as_deref() == Some(name) =>
            {
                return relisted;
            }
            _ => {}
        }
    }
}

#[tokio::test]
async fn a_kube_rs_watcher_outlasts_a_restart_and_a_compaction() {
    let cluster = lease().await;
    cluster.restart_server(false).await;
    let server = &cluster.replicas[0].process;
    let kind = GroupVersionKind::gvk(&cluster.api_group, "v1", "ClusterObjectDeployment");
    let api = Api::<DynamicObject>::all_with(cluster.client(), &ApiResource::from_gvk(&kind));
    let watch = |config| watcher::watcher(api.clone(), config).default_backoff();
    let config = watcher::Config::default();
    let (listing, streaming) = (pin!(watch(config.clone())), pin!(watch(config.streaming_lists())));
    let mut watchers = [listing, streaming];
    let restart = async || {
        server.kill();
        server.start().unwrap();
        cluster.route_to(0).await.unwrap();
    };
    let collection = cluster.path("clusterobjectdeployments");
    let create = async |name| cluster.http().post(&collection, &greeting(name, "")).ok().await;

    create("first").await;
    for watcher in &mut watchers {
        assert!(relists_before(watcher, "first").await);
    }
    create("second").await;
    for watcher in &mut watchers {
        assert!(!relists_before(watcher, "second").await);
    }
    restart().await;
    let third = create("third").await;
    for watcher in &mut watchers {
        assert!(!relists_before(watcher, "third").await, "the watch did not resume");
    }

    // The watchers are not polled meanwhile, so their version is compacted away.
    server.edit_args(|args| args.push("--etcd-compaction-interval=1s".into()));
    restart().await;
    for name in ["fourth", "fifth"] {
        create(name).await;
    }
    let version = third["metadata"]["resourceVersion"].as_str().unwrap();
    let snapshot = format!("{collection}?resourceVersionMatch=Exact&resourceVersion={version}");
    eventually("compaction", async || cluster.http().get(&snapshot).send().await.code == 410).await;
    restart().await;
    for watcher in &mut watchers {
        assert!(relists_before(watcher, "fifth").await);
    }
}
