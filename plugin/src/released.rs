//! Tells what a teardown has left in the cluster, and why.

use std::time::Duration;

use anyhow::Result;
use objectset_openapi::{progress::RELEASED, v1::ClusterObjectSet};
use objectset_rollout::ObjectId;
use tokio::time::{Instant, sleep};

use crate::{
    census::{Census, Places},
    cluster::Cluster,
    output,
    report::{readiness, tree},
};

/// How long `apply` waits for the teardown of the revision that it has replaced.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// A line for each object that the revision has released.
pub(super) fn lines(set: &ClusterObjectSet) -> Vec<String> {
    let objects = set.status.phases.iter().flat_map(|phase| &phase.object_details);
    let released = objects.filter(|object| object.diagnostics.iter().any(|each| each.reason == RELEASED));
    released.map(|object| format!("{} released {}", set.name(), tree::describe(object))).collect()
}

/// Waits a while for the teardown of a revision, and prints what has become of the objects that were there `before`.
pub(super) async fn report(
    cluster: &Cluster,
    name: &str,
    revision: i64,
    places: &Places<'_>,
    before: &Census,
) -> Result<()> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
    let is_at_work = |set: &ClusterObjectSet| readiness(set).is_none_or(|ready| ready.reason != "Archived");
    // The rollout has succeeded, so a failure here is none of the command's.
    let unfinished = async || cluster.find_revision(name, revision).await.ok().flatten().filter(is_at_work);
    let mut set = unfinished().await;
    while set.is_some() && Instant::now() < deadline {
        sleep(pause).await;
        (pause, set) = (LONGEST_PAUSE.min(pause * 2), unfinished().await);
    }
    let after = places.census().await;
    let mut disposal = places.compare(before, &after, false);
    let was_released = |id: &ObjectId| {
        let (Some((before, _)), Some((after, _))) = (before.get(id), after.get(id)) else { return false };
        before.released_by().is_some() && before.version == after.version
    };
    disposal.kept.retain(|id, _| !was_released(id));
    disposal.print(name)?;
    if let Some(set) = set.as_ref().map(ClusterObjectSet::name) {
        output::print(&format!(
            "{set} is still removing objects; `kubectl cod status {name}` tells what it releases"
        ))?;
    }
    Ok(())
}
