//! Watches through the aggregator: how they start and end, and many or slow ones.

use futures::{StreamExt, future::join_all, stream};
use serde_json::{Value, json};

use super::greeting;
use crate::{
    harness::{Cluster, Http, Lines, allow_many_connections, eventually},
    reference::still,
};

async fn watch(cluster: &Cluster, http: &Http, name: &str, query: &str) -> Lines {
    let path = format!("clusterobjectdeployments?watch=true&fieldSelector=metadata.name%3D{name}&{query}");
    let lines = http.get(&cluster.path(&path)).lines().await;
    assert_eq!(lines.code, 200);
    lines
}

fn version(object: &Value) -> &str {
    object["metadata"]["resourceVersion"].as_str().unwrap()
}

#[tokio::test]
async fn initial_events_end_in_a_bookmark_and_a_timeout_ends_the_watch() {
    let cluster = still().await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let initial =
        "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=1";
    let types = async || {
        let (mut lines, mut types) = (watch(cluster, &http, "initial", initial).await, Vec::new());
        while let Some(event) = lines.next_json().await {
            let ends = event["object"]["metadata"]["annotations"]["k8s.io/initial-events-end"] == "true";
            types.push(if ends { "END".into() } else { event["type"].clone() });
        }
        types
    };
    assert_eq!(types().await, ["END", "BOOKMARK"]);
    http.post(&collection, &greeting("initial", "")).ok().await;
    assert_eq!(types().await, ["ADDED", "END", "BOOKMARK"]);
}

#[tokio::test]
async fn a_watch_resumes_from_a_version_and_a_deletion_has_its_own() {
    let cluster = still().await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let created = http.post(&collection, &greeting("resumed", "")).ok().await;
    let path = format!("{collection}/resumed");
    let changed = http.merge_patch(&path, &json!({"metadata": {"labels": {"a": "b"}}})).ok().await;
    http.delete(&path).ok().await;

    let mut lines = watch(cluster, &http, "resumed", &format!("resourceVersion={}", version(&created))).await;
    assert_eq!(lines.next_json().await.unwrap(), json!({"type": "MODIFIED", "object": changed}));
    let deleted = lines.next_json().await.unwrap();
    assert_eq!(deleted["type"], "DELETED");
    assert!(version(&deleted["object"]).parse::<u64>().unwrap() > version(&changed).parse().unwrap());

    let expired = watch(cluster, &http, "resumed", "resourceVersion=1").await.next_json().await.unwrap();
    assert_eq!((&expired["type"], &expired["object"]["code"]), (&json!("ERROR"), &json!(410)));
}

#[tokio::test]
async fn a_thousand_watches_all_get_their_event() {
    allow_many_connections();
    let cluster = still().await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let created = http.post(&collection, &greeting("popular", "")).ok().await;
    let from = format!("resourceVersion={}", version(&created));
    let opening = stream::iter(0..1_000).map(|_| watch(cluster, &http, "popular", &from));
    let mut watches: Vec<_> = opening.buffer_unordered(16).collect().await;

    let path = format!("{collection}/popular");
    assert_eq!(http.get(&path).ok().await, created);
    let changed = http.merge_patch(&path, &json!({"metadata": {"labels": {"a": "b"}}})).ok().await;
    let events = join_all(watches.iter_mut().map(Lines::next_json)).await;
    assert!(events.iter().all(|event| event.as_ref().unwrap()["object"] == changed));
}

#[tokio::test]
async fn a_watcher_that_stops_reading_is_closed_and_delays_no_other() {
    const CHANGES: usize = 64;
    let cluster = still().await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let created = http.post(&collection, &greeting("flood", &"a".repeat(1 << 20))).ok().await;
    let from = format!("resourceVersion={}", version(&created));
    let mut stalled = watch(cluster, &http, "flood", &from).await;
    let mut lively = watch(cluster, &http, "flood", &from).await;

    // More than all the buffers on the way hold.
    for count in 0..CHANGES {
        let patch = json!({"status": {"revision": count}});
        assert_eq!(http.merge_patch(&format!("{collection}/flood/status"), &patch).send().await.code, 200);
        assert_eq!(lively.next_json().await.unwrap()["object"]["status"]["revision"], count);
    }
    let metrics = Http::new(&cluster.admin_at(&cluster.replicas[0].direct));
    eventually("the cut", async || {
        metrics.get("/metrics").send().await.text().contains("stalled_watches_total 1")
    })
    .await;

    let mut received = 0;
    while let Some(event) = stalled.next_json().await {
        assert_eq!(event["object"]["status"]["revision"], received, "an event was skipped");
        received += 1;
    }
    assert!(received < CHANGES);
}
