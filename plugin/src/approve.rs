//! `approve`.

use anyhow::{Result, bail, ensure};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};

use crate::{
    args::Waiting,
    cluster::Cluster,
    follow::{Expected, follow, observed},
    output, plan,
};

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
