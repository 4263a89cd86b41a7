//! The last log lines of a container that has crashed, read with the user's rights.

use std::{collections::HashSet, time::Duration};

use anyhow::{Context, Result};
use console::style;
use k8s_openapi::api::core::v1::Pod;
use kube::api::LogParams;
use objectset_openapi::v1::CrashedContainer;
use tokio::time::timeout;

use crate::{
    cluster::{Cluster, collection_of},
    output::one_line,
    report::Snapshot,
};

/// The containers whose logs one command prints.
const CONTAINERS: usize = 3;
const BYTES: i64 = 64 << 10;
const PATIENCE: Duration = Duration::from_secs(3);
/// How the kubelet answers for a run whose log it has removed.
const GONE: &str = "unable to retrieve container logs";

/// The containers whose logs have been shown, by namespace and name. Replicas tend to say the same.
#[derive(Default)]
pub(super) struct Logs(HashSet<[String; 2]>);

impl Logs {
    /// Printable lines for the next container that the snapshot blames.
    pub(super) async fn next_lines(
        &mut self,
        cluster: &Cluster,
        snapshot: &Snapshot,
        count: usize,
    ) -> Vec<String> {
        let mut crashed = snapshot.revisions.iter().rev().flat_map(|set| &set.status.crashed_containers);
        let next = crashed.find(|each| {
            self.0.len() < CONTAINERS && self.0.insert([each.namespace.clone(), each.name.clone()])
        });
        let Some(CrashedContainer { namespace, pod, name: container, .. }) = next else { return Vec::new() };
        tail(cluster, namespace, pod, container, count).await
    }
}

/// Printable lines with the end of a container's log, or with why that cannot be read.
pub(super) async fn tail(
    cluster: &Cluster,
    namespace: &str,
    pod: &str,
    container: &str,
    count: usize,
) -> Vec<String> {
    let title = format!("container {container} of pod {namespace}/{pod}");
    let params = LogParams {
        container: Some(container.into()),
        tail_lines: Some(count as i64),
        limit_bytes: Some(BYTES),
        ..Default::default()
    };
    match read(cluster, namespace, pod, params).await {
        Ok(log) if log.trim().is_empty() => vec![one_line(&format!("The log of {title} is empty."))],
        Ok(log) => {
            let lines =
                log.lines().take(count).map(|line| format!("  {} {}", style("|").dim(), one_line(line)));
            [one_line(&format!("The log of {title} ends:"))].into_iter().chain(lines).collect()
        }
        Err(error) => vec![one_line(&format!("The log of {title} cannot be read: {error:#}"))],
    }
}

/// The log of the run before this one or, if there is none, of this one.
async fn read(cluster: &Cluster, namespace: &str, pod: &str, params: LogParams) -> Result<String> {
    let log = async |previous| {
        let request =
            collection_of::<Pod>(Some(namespace)).logs(pod, &LogParams { previous, ..params.clone() });
        cluster.text(request).await
    };
    let either = async {
        match log(true).await {
            Ok(log) if !log.starts_with(GONE) => Ok(log),
            _ => log(false).await,
        }
    };
    timeout(PATIENCE, either).await.ok().context("its node does not answer")?
}
