//! `progressDeadlineMinutes`: when a rollout that is still waiting counts as failed.

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    base::Reason,
    desired::{Records, meta::controller_uid, reports, started_at},
    state::Revision,
};

/// How long a new leader works on a revision before it calls that overdue. It may be ready already.
const NEW_LEADERS_GRACE: SignedDuration = SignedDuration::from_secs(30);

/// How long the rollout of a set may take: as its deployment says, or else the set itself.
pub fn deadline_minutes(set: &ClusterObjectSet, records: &Records) -> Option<i32> {
    let controller = controller_uid(&set.metadata);
    let deployment = records.deployment.as_ref().filter(|each| each.metadata.uid.as_deref() == controller);
    deployment.and_then(|each| each.spec.progress_deadline_minutes).or(set.spec.progress_deadline_minutes)
}

/// When a revision that goes on reporting `reason` becomes overdue, if it does. A soak may run past the deadline for as
/// long as nothing disturbs it.
pub fn overdue_at(revision: &Revision, minutes: i32, reason: Reason) -> Option<Timestamp> {
    let Revision { set, deadline: clock, .. } = revision;
    let start = started_at(set).filter(|_| set.status.completed_at.is_none())?;
    let start = start.max(clock.resumed_at.unwrap_or(start));
    let deadline = start.checked_add(SignedDuration::from_mins(minutes.into())).unwrap_or(Timestamp::MAX);
    let is_waiting = match reason {
        Reason::Soaking => clock.disturbed_at >= Some(deadline),
        reason => (Reason::ObjectsNotReady..=Reason::ObjectCollision).contains(&reason),
    };
    match reports(set, Reason::ProgressDeadlineExceeded) {
        true => is_waiting.then_some(deadline),
        false => {
            (is_waiting && !clock.is_paused).then(|| deadline.max(clock.first_seen_at + NEW_LEADERS_GRACE))
        }
    }
}
