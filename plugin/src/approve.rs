//! `approve`.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use tokio::time::timeout;

use crate::{
    args::Waiting,
    cluster::Cluster,
    follow::{Expected, follow, snapshots},
    output, plan,
    report::Snapshot,
};

/// How long the controller gets to make the plan of a template that has just changed.
const PATIENCE: Duration = Duration::from_secs(60);

/// Approves the plan that is waiting. With an `id`, only that one.
pub(super) async fn approve(
    cluster: &Cluster,
    name: &str,
    id: Option<&str>,
    waiting: &Waiting,
) -> Result<()> {
    let snapshot = observed(cluster, name).await?;
    let Some(plan) = snapshot.plan() else {
        let cause = String::from_iter(snapshot.obstacles().first().map(|cause| format!(": {cause}")));
        bail!("{name} has no plan that awaits approval; its state is {}{cause}", snapshot.state());
    };
    ensure!(
        id.is_none_or(|id| id == plan.id),
        "the plan of {name} is now {}. Nothing was approved; `kubectl cod plan {name}` shows it",
        plan.id
    );
    cluster.annotate::<ClusterObjectDeployment>(name, keys::APPROVED, Some(&plan.id)).await?;
    output::print_all(plan::outline(plan))?;
    output::print(&format!("Approved the plan {} of {name}", output::one_line(&plan.id)))?;
    if let Some(notice) = snapshot.pause_notice() {
        output::warn(&notice);
    } else if waiting.wait {
        let generation = snapshot.deployment.metadata.generation;
        let expected = Expected { generation, is_new: true, approved: Some(&plan.id), ..Expected::default() };
        follow(cluster, name, waiting.timeout, expected).await?;
    }
    Ok(())
}

/// A deployment with its active revisions. If it needs approval, its status must speak of its present template.
pub(super) async fn observed(cluster: &Cluster, name: &str) -> Result<Snapshot> {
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
