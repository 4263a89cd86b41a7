//! The same two kinds as CRDs, for comparing behaviour and speed.

use super::{Cluster, eventually, options, project_path};

pub const REFERENCE_GROUP: &str = "reference.example.com";

impl Cluster {
    /// A sandbox that also serves the CRDs, and in which no controller writes: ours or Kubernetes'.
    pub async fn with_reference() -> Self {
        let cluster = Self::start(options().flag("--no-controller")).await;
        cluster.control_plane.controller_manager.kill();
        cluster.kubectl(&["create", "-f", &project_path("tests/reference-crds.yaml")]).ok().await;
        for plural in ["clusterobjectsets", "clusterobjectdeployments"] {
            let path = format!("/apis/{REFERENCE_GROUP}/v1/{plural}?resourceVersion=0");
            eventually("the reference", async || cluster.http().get(&path).send().await.code == 200).await;
        }
        cluster
    }
}
