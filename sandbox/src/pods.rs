//! Stands in for the kubelet, so that the real workload controllers report availability.

use futures::StreamExt;
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client, ResourceExt,
    api::{Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use objectset_openapi::keys::HELM_HOOK;
use serde_json::{Value, json};

use crate::claims::persistently;

/// The annotation that holds a pod back: with the value `"false"` it is not ready, and does not finish.
pub const READY_ANNOTATION: &str = "sandbox.olm.operatorframework.io/ready";

/// Watches all pods for ever, and marks each one ready or, if it is a Job's or a hook, succeeded.
pub(super) async fn mark_ready(client: Client) {
    let pods = watcher(Api::<Pod>::all(client.clone()), watcher::Config::default());
    let pods = pods.default_backoff().applied_objects().filter_map(|pod| async { pod.ok() });
    pods.for_each_concurrent(16, |pod| mark(&client, pod)).await;
}

async fn mark(client: &Client, pod: Pod) {
    let Some(status) = next_status(&pod) else { return };
    let patch =
        Patch::Merge(json!({"metadata": {"resourceVersion": pod.resource_version()}, "status": status}));
    let api = Api::<Pod>::namespaced(client.clone(), &pod.namespace().unwrap_or_default());
    let (name, options) = (pod.name_any(), PatchParams::default());
    persistently(|| async { api.patch_status(&name, &options, &patch).await.map(drop) }).await
}

fn next_status(pod: &Pod) -> Option<Value> {
    let status = pod.status.as_ref()?;
    let held = pod.annotations().get(READY_ANNOTATION).is_some_and(|value| value == "false");
    let finishes = match pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        Some(controller) => controller.kind == "Job",
        None => pod.annotations().contains_key(HELM_HOOK),
    };
    let (phase, ready) = match (held, finishes) {
        (true, _) => ("Running", "False"),
        (false, true) => ("Succeeded", "False"),
        (false, false) => ("Running", "True"),
    };
    let current = status.phase.as_deref()?;
    let marked = status.conditions.iter().flatten().any(|each| each.type_ == "Ready" && each.status == ready);
    if (current == phase && marked) || matches!(current, "Succeeded" | "Failed") {
        return None;
    }
    let now = format!("{:.0}", jiff::Timestamp::now());
    let conditions = ["ContainersReady", "Ready"]
        .map(|name| json!({"type": name, "status": ready, "lastTransitionTime": now}));
    Some(json!({"phase": phase, "conditions": conditions}))
}
