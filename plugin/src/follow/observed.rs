//! Waits for the controller's word on a template.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result};
use futures::StreamExt;
use tokio::time::timeout;

use super::snapshots::snapshots;
use crate::{cluster::Cluster, report::Snapshot};

/// How long the controller gets to make the plan of a template that has just changed.
const PATIENCE: Duration = Duration::from_secs(60);

/// A deployment with its active revisions. If it needs approval, its status must speak of its present template.
pub(crate) async fn observed(cluster: &Cluster, name: &str) -> Result<Snapshot> {
    let settled = async {
        let mut snapshots = pin!(snapshots(cluster, name, true));
        loop {
            let found = snapshots.next().await.transpose()?.flatten();
            let snapshot = found.with_context(|| format!("there is no deployment named {name}"))?;
            if !snapshot.deployment.needs_approval() || !snapshot.reason().is_empty() {
                return Ok(snapshot);
            }
        }
    };
    timeout(PATIENCE, settled)
        .await
        .ok()
        .with_context(|| format!("the controller has made no plan for {name} yet"))?
}
