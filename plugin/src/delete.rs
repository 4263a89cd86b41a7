//! `delete`: uninstalls a deployment, and tells what it has kept.

use std::{pin::pin, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use futures::StreamExt;
use objectset_cluster::lists_all_records;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, LifecycleState, PhaseState},
};
use serde_json::json;
use tokio::time::{Instant, interval, timeout_at};

use crate::{
    args::Waiting,
    census::Places,
    cluster::{Cluster, has_code},
    declared::{self, Declared},
    disposal::Disposal,
    follow::{
        DEFAULT_TIMEOUT,
        log::{Log, TROUBLE_PATIENCE, phase_line},
        snapshots,
    },
    home, leftovers,
    output::{self, one_line},
    report::tree,
};

/// What stands for a timeout of zero.
const FOR_EVER: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

/// When a command that starts now stops waiting.
pub(super) fn deadline(timeout: Option<Duration>) -> Instant {
    let timeout = Some(timeout.unwrap_or(DEFAULT_TIMEOUT)).filter(|timeout| !timeout.is_zero());
    Instant::now() + timeout.unwrap_or(FOR_EVER).min(FOR_EVER)
}

/// After an interruption, the same command goes on.
pub(super) async fn delete(
    cluster: &Cluster,
    name: &str,
    delete_data: bool,
    waiting: &Waiting,
) -> Result<()> {
    let (deadline, mut disposal) = (deadline(waiting.timeout), Disposal::default());
    match cluster.find_deployment(name).await? {
        Some(deployment) => {
            let Some(outcome) = uninstall(cluster, &deployment, delete_data, waiting.wait, deadline).await?
            else {
                return Ok(());
            };
            disposal = outcome;
            // The teardown may have been past some objects, or its account may have lacked the right to them.
            // But only one who sees every group can tell that it has not left them for another.
            if delete_data
                && !disposal.kept.is_empty()
                && lists_all_records(&cluster.client, &cluster.api_group).await?
            {
                leftovers::delete(cluster, name, deadline, &mut disposal).await?;
            }
        }
        None if delete_data => ensure!(
            leftovers::delete(cluster, name, deadline, &mut disposal).await?,
            "there is no deployment named {name}, and nothing that one has kept"
        ),
        None => bail!("there is no deployment named {name}"),
    }
    disposal.print(name)?;
    match delete_data && waiting.wait {
        true => leftovers::until_all_gone(cluster, &disposal, deadline).await,
        false => Ok(()),
    }
}

/// Returns what has become of the objects, if it is to `wait` for that.
async fn uninstall(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
    delete_data: bool,
    wait: bool,
    deadline: Instant,
) -> Result<Option<Disposal>> {
    let name = deployment.name();
    home::check_deployment(cluster, deployment).await?;
    let revisions = cluster.revisions(name, false).await?;
    let mut declared = Declared::new();
    for set in revisions.iter().filter(|_| wait) {
        // A revision whose Secrets are lost must not stand in the way.
        let objects = declared::by_revision(cluster, set).await;
        declared.extend(objects.unwrap_or_else(|_| declared::inline(set.phases())));
    }
    let look = async {
        let places = Places::of(cluster, name, &declared).await.with_earlier_releases();
        let before = places.census().await;
        (places, before)
    };
    let ((places, before), is_current) = tokio::join!(look, require_server_that_keeps_data(cluster, name));
    is_current?;
    match delete_data {
        true => delete_with_data(cluster, deployment, &revisions).await?,
        false => cluster.delete_deployment(deployment).await?,
    }
    output::print(&format!("Uninstalling {name}"))?;
    if !wait {
        return Ok(None);
    }
    follow_teardown(cluster, deployment, &revisions, deadline).await?;
    output::print(&format!("{name} deleted"))?;
    let gave_data_up = delete_data || keys::annotation(&deployment.metadata, keys::KEEP) == Some("false");
    Ok(Some(places.compare(&before, &places.census().await, gave_data_up)))
}

/// Refuses a server whose uninstall deletes data. Any other knows the annotation `allow`, and refuses it with no value.
async fn require_server_that_keeps_data(cluster: &Cluster, name: &str) -> Result<()> {
    let probe = json!({"metadata": {"annotations": {keys::ALLOW: ""}}});
    match cluster.patch::<ClusterObjectDeployment>(name, &probe, true).await {
        Ok(_) => bail!(
            "the cluster's objectset-apiserver is too old for delete, and would delete data. Upgrade it first"
        ),
        Err(error) if has_code(&error, 422) => Ok(()),
        Err(error) => Err(error),
    }
}

/// Gives the data up, and deletes the deployment. If that fails, the data is as safe as it was.
async fn delete_with_data(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
    revisions: &[ClusterObjectSet],
) -> Result<()> {
    let (name, mut records) =
        (deployment.name(), revisions.iter().map(|set| &set.metadata).chain([&deployment.metadata]));
    if let Some(kept) = records.find(|record| keys::annotation(record, keys::KEEP) == Some("true")) {
        let record = kept.name.as_deref().unwrap_or_default();
        bail!("{record} is annotated {}=true, which keeps every object. Nothing was changed", keys::KEEP);
    }
    let annotate = async |keep: Option<&str>| {
        let metadata = json!({"uid": deployment.metadata.uid, "annotations": {keys::KEEP: keep}});
        cluster.patch::<ClusterObjectDeployment>(name, &json!({"metadata": metadata}), false).await
    };
    annotate(Some("false")).await?;
    let Err(refusal) = cluster.delete_deployment(deployment).await else { return Ok(()) };
    let restored = annotate(keys::annotation(&deployment.metadata, keys::KEEP)).await;
    restored.with_context(|| format!("{refusal:#}; {name} is still annotated {}=false", keys::KEEP))?;
    Err(refusal)
}

/// Prints each phase of the newest of the `revisions` once it is gone, and what holds the teardown up for long.
async fn follow_teardown(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
    revisions: &[ClusterObjectSet],
    deadline: Instant,
) -> Result<()> {
    let (name, mut log, mut waits_for) = (deployment.name(), Log::default(), Vec::new());
    let newest = revisions.iter().rfind(|set| set.spec.lifecycle_state == LifecycleState::Active);
    let archived_phases = |remaining: &[ClusterObjectSet]| {
        let Some(newest) = newest else { return Vec::new() };
        let current = remaining.iter().find(|set| set.name() == newest.name());
        let phases = tree::phases(current.unwrap_or(newest)).into_iter().rev();
        let archived = phases.filter(|phase| current.is_none() || phase.state == PhaseState::Archived);
        archived.map(|phase| (phase_line(newest, &phase, PhaseState::Archived), Duration::ZERO)).collect()
    };
    let follow = async {
        let (mut snapshots, mut ticks) =
            (pin!(snapshots(cluster, name, false)), interval(Duration::from_secs(1)));
        loop {
            let mut entries = Vec::new();
            tokio::select! {
                _ = ticks.tick() => {}
                snapshot = snapshots.next() => match snapshot {
                    Some(Ok(Some(now))) if now.deployment.metadata.uid == deployment.metadata.uid => {
                        (entries, waits_for) = (archived_phases(&now.revisions), now.teardown())
                    }
                    Some(Err(error)) if has_code(&error, 403) => return Err(error),
                    Some(Err(error)) => waits_for = vec![one_line(&format!("retrying: {error:#}"))],
                    _ => return Ok(log.print(archived_phases(&[]))?),
                },
            }
            entries.extend(waits_for.iter().map(|line| (line.clone(), TROUBLE_PATIENCE)));
            log.print(entries)?;
        }
    };
    let ended = timeout_at(deadline, follow).await;
    ended.unwrap_or_else(|_| {
        bail!(
            "timed out waiting for {name} to go:\n  {}\nThe teardown goes on; the same command follows it.",
            waits_for.join("\n  ")
        )
    })
}
