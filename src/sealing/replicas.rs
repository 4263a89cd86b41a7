//! Whether a replica of another release is running, which might not be able to read a sealed record.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Pod, Service};
use kube::{Api, Client, ResourceExt, api::ListParams};

use crate::process::host_name;

/// A pod behind the Service that has not ended, and does not run what this one runs. Outside of a pod there is none to find.
pub(super) async fn find_other_release(client: &Client, service: &str) -> Result<Option<String>> {
    let found = Api::<Service>::default_namespaced(client.clone()).get_opt(service).await;
    let found = found.with_context(|| format!("cannot read the Service {service}"))?;
    let Some(labels) = found.and_then(|service| service.spec?.selector) else { return Ok(None) };
    let selector = ListParams::default().labels_from(&labels.into_iter().collect());
    let pods = Api::<Pod>::default_namespaced(client.clone()).list(&selector).await;
    Ok(other_release(&pods.context("cannot list the server's pods")?.items, &host_name()))
}

fn other_release(pods: &[Pod], host: &str) -> Option<String> {
    let has_ended = |pod: &&Pod| {
        matches!(pod.status.as_ref().and_then(|status| status.phase.as_deref()), Some("Succeeded" | "Failed"))
    };
    let mut pods = pods.iter().filter(|pod| !has_ended(pod));
    // A pod on its node's network has the node's name, so there all must agree.
    let own = pods.clone().find(|pod| pod.name_any() == host).or_else(|| pods.clone().next())?;
    pods.find(|pod| images(pod) != images(own)).map(Pod::name_any)
}

/// What each container runs. A tag can move, so it goes by the digest that the node has reported.
fn images(pod: &Pod) -> Vec<&str> {
    let containers = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    containers.map(|container| container.image_id.rsplit('@').next().unwrap_or_default()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(name: &str, phase: &str, image: &str) -> Pod {
        let container = json!({"name": "server", "image": "a:latest", "imageID": image, "ready": true, "restartCount": 0});
        let status = json!({"phase": phase, "containerStatuses": [container]});
        serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
    }

    #[test]
    fn any_pod_that_may_run_another_image_counts() {
        let beside = |other| other_release(&[other, pod("own", "Running", "a@sha256:2")], "own");
        assert_eq!(beside(pod("old", "Running", "a@sha256:1")).as_deref(), Some("old"));
        assert_eq!(beside(pod("pulling", "Pending", "")).as_deref(), Some("pulling"));
        assert_eq!(beside(pod("evicted", "Failed", "a@sha256:1")), None);
        assert_eq!(beside(pod("twin", "Running", "mirror/a@sha256:2")), None);
    }
}
