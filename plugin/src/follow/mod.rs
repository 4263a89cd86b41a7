//! Follows a rollout to its end.

mod display;
pub(super) mod log;
mod observed;
mod snapshots;

use std::{pin::pin, time::Duration};

use anyhow::{Result, anyhow, bail};
use console::style;
use futures::StreamExt;
use objectset_openapi::{
    keys, progress,
    v1::{ClusterObjectDeployment, FailurePolicy},
};
pub(super) use observed::observed;
pub(super) use snapshots::snapshots;
use tokio::time::{Instant, interval};

use self::display::{Display, TICK};
use crate::{
    cluster::{Cluster, has_code},
    logs::Logs,
    output,
    report::Snapshot,
};

/// How long a command follows, unless it is told.
pub(super) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
/// A precondition is often met a moment later, as when a webhook's pod is starting.
const PRECONDITION_PATIENCE: Duration = Duration::from_secs(30);
/// A collision that is older than our apply may be over already. The controller looks every 10 s.
const COLLISION_PATIENCE: Duration = Duration::from_secs(12);

const LOG_LINES: usize = 10;

/// What the command has just done, and so expects to see.
#[derive(Clone, Copy, Default)]
pub(super) struct Expected<'a> {
    /// The generation that it has written.
    pub generation: Option<i64>,
    /// Whether that makes a new revision.
    pub is_new: bool,
    /// The revision whose outcome is old news.
    pub after_revision: Option<i64>,
    /// The ID of the plan that it has approved.
    pub approved: Option<&'a str>,
    /// It only watches, and so also waits for somebody to approve.
    pub is_patient: bool,
}

/// Where following a rollout has led, if not to a failure.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum End {
    Ready,
    AwaitsApproval,
}

/// Fails unless the deployment becomes Ready, or comes to await approval. A `timeout` of zero is for ever.
pub(super) async fn follow(
    cluster: &Cluster,
    name: &str,
    timeout: Option<Duration>,
    expected: Expected<'_>,
) -> Result<End> {
    let mut snapshots = pin!(snapshots(cluster, name, true));
    let (mut display, mut logs, mut ticks, started) =
        (Display::new(), Logs::default(), interval(TICK), Instant::now());
    let (mut latest, mut trouble, mut reason_since, mut told) = (None::<Snapshot>, None, started, None);
    loop {
        tokio::select! {
            _ = ticks.tick() => {}
            Some(fetched) = snapshots.next() => match fetched {
                Ok(None) => bail!("{name} has been deleted"),
                Ok(Some(mut snapshot)) => {
                    let status = &mut snapshot.deployment.status;
                    status.observed_generation.take_if(|_| status.revision <= expected.after_revision && status.revision.is_some() && status.plan.is_none());
                    if latest.as_ref().is_none_or(|latest| latest.reason() != snapshot.reason()) {
                        reason_since = Instant::now();
                    }
                    display.keep(&logs.next_lines(cluster, &snapshot, LOG_LINES).await)?;
                    if let Some(notice) = snapshot.rollback_notice().filter(|notice| told.as_ref() != Some(notice)) {
                        display.keep(std::slice::from_ref(told.insert(notice)))?;
                    }
                    (latest, trouble) = (Some(snapshot), None);
                }
                Err(error) if has_code(&error, 403) => return Err(error),
                Err(error) => trouble = Some(error),
            },
        }
        let timeout = timeout
            .unwrap_or(latest.as_ref().map_or(DEFAULT_TIMEOUT, |latest| default_timeout(&latest.deployment)));
        let timed_out = !timeout.is_zero() && started.elapsed() >= timeout;
        if let Some(error) = trouble.take_if(|_| timed_out) {
            return Err(error.context(format!("timed out waiting for {name}")));
        }
        let Some(snapshot) = &latest else {
            anyhow::ensure!(!timed_out, "timed out waiting for {name}: the cluster does not answer");
            continue;
        };
        let end = verdict(snapshot, expected, reason_since.elapsed())
            .or_else(|| timed_out.then(|| Err(failure(snapshot, "timed out waiting for"))));
        display.show(snapshot, trouble.as_ref(), end.is_none().then(|| started.elapsed()))?;
        if let Some(end) = end {
            if end? == End::AwaitsApproval {
                let sums = snapshot.plan().map(|plan| output::one_line(&plan.summary())).unwrap_or_default();
                output::print(&format!("{name} awaits approval: {sums}\n{}", snapshot.remedy()))?;
                return Ok(End::AwaitsApproval);
            }
            snapshot.pause_notice().inspect(|notice| output::warn(notice));
            output::print_all(snapshot.notes().iter().map(|note| format!("Note: {note}")))?;
            let revision = snapshot.deployment.status.revision.unwrap_or_default();
            let ready = style("Ready").green();
            output::print(&format!("{name} is {ready} at revision {revision}"))?;
            return Ok(End::Ready);
        }
    }
}

/// Leaves time for the soak, and for both the failure and the rollback to reach their deadlines.
fn default_timeout(ClusterObjectDeployment { spec, .. }: &ClusterObjectDeployment) -> Duration {
    let template = &spec.template.spec;
    let deadline = spec.progress_deadline_minutes.or(template.progress_deadline_minutes);
    let deadline = deadline.filter(|_| spec.failure_policy == Some(FailurePolicy::Rollback));
    let seconds = template.min_ready_seconds.unwrap_or(0) + 2 * 60 * deadline.unwrap_or(0);
    DEFAULT_TIMEOUT + Duration::from_secs(seconds.unsigned_abs().into())
}

fn verdict(snapshot: &Snapshot, expected: Expected, reason_age: Duration) -> Option<Result<End>> {
    let deployment = &snapshot.deployment;
    if expected.generation.is_some_and(|generation| Some(generation) != deployment.metadata.generation) {
        return Some(Err(anyhow!("somebody else has changed or deleted {} meanwhile", deployment.name())));
    }
    if snapshot.is_ready() {
        return Some(Ok(End::Ready));
    }
    if let Some(notice) = snapshot.pause_notice() {
        return Some(Err(anyhow!(notice)));
    }
    let (patience, what) = match snapshot.reason() {
        progress::AWAITING_APPROVAL => {
            let waiting = snapshot.plan().map(|plan| &*plan.id);
            return match expected.approved {
                Some(id) if waiting != Some(id) => {
                    Some(Err(failure(snapshot, "the approval has lapsed, since the plan has changed, for")))
                }
                // The controller has yet to see the approval.
                _ if expected.is_patient
                    || waiting == keys::annotation(&deployment.metadata, keys::APPROVED) =>
                {
                    None
                }
                _ => Some(Ok(End::AwaitsApproval)),
            };
        }
        progress::COLLISION if !expected.is_new => (COLLISION_PATIENCE, "cannot roll out"),
        progress::COLLISION | progress::INVALID | progress::OBJECT_FAILED => {
            (Duration::ZERO, "cannot roll out")
        }
        progress::PRECONDITIONS_NOT_MET => (PRECONDITION_PATIENCE, "cannot roll out"),
        progress::DEADLINE_EXCEEDED => (Duration::ZERO, "the progress deadline has passed for"),
        progress::ROLLED_BACK => (Duration::ZERO, "the upgrade has been rolled back for"),
        progress::ROLLBACK_FAILED => (Duration::ZERO, "both the upgrade and its rollback have failed for"),
        _ if snapshot.has_failed_object() => (Duration::ZERO, "an object has failed in"),
        _ => return None,
    };
    (reason_age >= patience).then(|| Err(failure(snapshot, what)))
}

fn failure(snapshot: &Snapshot, what: &str) -> anyhow::Error {
    let obstacles = snapshot.obstacles().join("\n  ");
    anyhow!("{what} {}:\n  {obstacles}\n{}", snapshot.deployment.name(), snapshot.remedy())
}
