//! `history`.

use anyhow::{Result, bail};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, FailedTemplate, LifecycleState},
};
use objectset_rollout::{rolled_back_by, without_remedy};
use serde::Serialize;

use crate::{
    args::Output,
    cluster::Cluster,
    output,
    report::{self, Package},
};

/// One revision, in the shape of `-o json`.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Entry {
    revision: i64,
    state: LifecycleState,
    reason: Option<String>,
    #[serde(flatten)]
    package: Package,
    completed_at: Option<String>,
    objects: usize,
    /// Why it has failed, or is not ready.
    cause: Option<String>,
    /// For a rollback, the revision whose content it has.
    restores: Option<i64>,
    /// For an undo, the revision that it has returned to.
    undo_to: Option<i64>,
    /// For a retry, the revision after which it was made.
    retry_of: Option<i64>,
    author: Option<String>,
    approver: Option<String>,
    /// What its author has said of it.
    change_cause: Option<String>,
}

impl Entry {
    fn of(set: &ClusterObjectSet, failures: &[FailedTemplate]) -> Self {
        let ready = report::readiness(set).filter(|_| set.spec.lifecycle_state == LifecycleState::Active);
        let trouble = ready.filter(|ready| !ready.is_true() && ready.reason != "Superseded");
        let failure = failures.iter().find(|failed| failed.revision == set.spec.revision);
        let cause =
            failure.map(|failed| &*failed.message).or(trouble.map(|ready| without_remedy(&ready.message)));
        let annotation = |key| keys::annotation(&set.metadata, key);
        Self {
            revision: set.spec.revision,
            state: set.spec.lifecycle_state,
            reason: failure.map(|failed| &failed.reason).or(ready.map(|ready| &ready.reason)).cloned(),
            package: Package::of_revision(set),
            completed_at: set.status.completed_at.as_ref().map(|time| time.0.to_string()),
            objects: set.spec.phases.iter().map(|phase| phase.objects.len()).sum(),
            cause: cause.map(String::from),
            restores: rolled_back_by(set).map(|failed| failed.restored_revision),
            undo_to: annotation(keys::UNDO_TO).and_then(|number| number.parse().ok()),
            retry_of: annotation(keys::RETRY_OF).and_then(|number| number.parse().ok()),
            author: set.status.author.clone(),
            approver: set.status.approver.clone(),
            change_cause: annotation(keys::CHANGE_CAUSE).map(String::from),
        }
    }

    fn row(self) -> [Option<String>; 9] {
        let [revision, state, objects] =
            [self.revision.to_string(), format!("{:?}", self.state), self.objects.to_string()].map(Some);
        let origins =
            [("Rollback to", self.restores), ("Undo to", self.undo_to), ("Retry of", self.retry_of)];
        let origin =
            origins.into_iter().filter_map(|(what, number)| Some(format!("{what} revision {}", number?)));
        let notes = Vec::from_iter(origin.chain(self.change_cause).chain(self.cause));
        let note = (!notes.is_empty()).then(|| notes.join("; "));
        [
            revision,
            state,
            self.reason,
            self.package.label(),
            self.completed_at,
            objects,
            self.author,
            self.approver,
            note,
        ]
    }
}

/// Runs `kubectl cod history`.
pub(super) async fn history(cluster: &Cluster, name: &str, format: Output) -> Result<()> {
    let revisions = cluster.revisions(name, false).await?;
    if revisions.is_empty() {
        // A list leaves a hidden group out, and a get says why.
        cluster.find_deployment(name).await?;
        bail!("there are no revisions of {name}");
    }
    let failures: Vec<_> = revisions.iter().filter_map(rolled_back_by).collect();
    let entries = revisions.iter().map(|set| Entry::of(set, &failures));
    let header =
        ["REVISION", "STATE", "REASON", "VERSION", "COMPLETED", "OBJECTS", "AUTHOR", "APPROVER", "CAUSE"];
    match format.is_json {
        true => Ok(output::json(&Vec::from_iter(entries))?),
        false => Ok(output::table(header, entries.map(Entry::row))?),
    }
}
