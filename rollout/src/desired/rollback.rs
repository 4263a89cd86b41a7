//! The revisions that follow a failure: a rollback, and a retry.
//!
//! A rollback carries the hash of the template that has failed, and an account of the failure. So creating it
//! is the one write that starts a rollback, and no leader gives that template another revision.

use std::ops::RangeInclusive;

use objectset_openapi::{
    keys,
    v1::{ClusterObjectSet, FailedTemplate, ObservedPhase},
};

use crate::{
    base::Reason,
    desired::{Records, reports},
};

/// The failure that the set rolls back, if it is a rollback.
pub fn rolled_back_by(set: &ClusterObjectSet) -> Option<FailedTemplate> {
    serde_json::from_str(keys::annotation(&set.metadata, keys::ROLLBACK)?).ok()
}

/// The number of the revision that the set is another try at.
pub fn retried_by(set: &ClusterObjectSet) -> Option<i64> {
    keys::annotation(&set.metadata, keys::RETRY_OF)?.parse().ok()
}

/// Whether the set reports a failure, and has never completed.
pub fn has_failed(set: &ClusterObjectSet) -> bool {
    set.status.completed_at.is_none()
        && (reports(set, Reason::ObjectFailed) || reports(set, Reason::ProgressDeadlineExceeded))
}

/// Whether the revision of this number has been rolled back or retried, so that nothing waits for its Jobs.
pub fn is_given_up(number: i64, records: &Records) -> bool {
    rolled_back_with(number, records).is_some()
        || records.sets.iter().any(|set| retried_by(set) == Some(number))
}

/// The numbers of the revisions that one rollback has undone, if this number is among them.
fn rolled_back_with(number: i64, records: &Records) -> Option<RangeInclusive<i64>> {
    let failures = records.sets.iter().filter_map(|set| rolled_back_by(set));
    failures
        .map(|failed| failed.restored_revision.saturating_add(1)..=failed.revision)
        .find(|undone| undone.contains(&number))
}

/// The number of the revision before `set` that the group returns to, by a rollback or since its newest revision
/// has that one's `content`.
pub fn restored_before(set: &ClusterObjectSet, content: &[ObservedPhase], records: &Records) -> Option<i64> {
    let by_rollback = rolled_back_with(set.spec.revision, records).map(|undone| undone.start() - 1);
    let mut earlier = records.sets.iter().filter(|each| each.spec.revision < set.spec.revision);
    by_rollback.or_else(|| Some(earlier.rfind(|each| has_pinned(each, content))?.spec.revision))
}

/// Whether the set has rolled this content out.
pub fn has_pinned(set: &ClusterObjectSet, content: &[ObservedPhase]) -> bool {
    !content.is_empty() && set.status.observed_phases == content
}
