//! The step for an object of a completed revision that reports drift, and repairs none.

use crate::{
    assess::{Cause, Obstacle, Problem, Situation, Step, next_step::readiness},
    desired::{Manifest, is_active, is_torn_down},
    observed::{CachedObject, Live},
    state::Revision,
    write::WAS_DELETED,
};

/// Whether the step would undo what somebody has done to the `live` object. The write that ends a hand-over does not.
pub fn is_repair(step: &Step, live: Option<&Live>, revision: &Revision, situation: &Situation) -> bool {
    let Situation { records, revisions, .. } = situation;
    // The number alone proves nothing: `kubectl rollout undo` brings an old one back.
    let is_handed_over = |live: &Live| {
        let other = live.revision.filter(|number| *number != revision.set.spec.revision);
        other.is_some_and(|number| {
            live.group.as_deref() != Some(&*records.group)
                || revisions.get(&number).is_some_and(|other| !is_torn_down(&other.set))
        })
    };
    match step {
        // It runs the hooks of an uninstall.
        _ if !is_active(&revision.set) || records.is_uninstalling(&revision.set) => false,
        Step::Update(Cause::NewRevision) if live.is_some_and(is_handed_over) => false,
        _ => match step.cause() {
            Some(Cause::Drift | Cause::Restart) => true,
            Some(Cause::NewRevision) => revision.set.status.completed_at.is_some(),
            Some(Cause::Rerun) | None => false,
        },
    }
}

/// What takes the place of a `repair`. `None` if the object is to be compared with its manifest first.
pub(super) fn step(
    repair: &Step,
    manifest: &Manifest,
    cached: &CachedObject,
    revision: &Revision,
    situation: &Situation,
) -> Option<Step> {
    let not_ready =
        |change: String| Some(Step::Wait(Obstacle::Object(Problem::waiting(Problem::DRIFTED, change))));
    let Some(live) = &cached.live else { return not_ready(WAS_DELETED.into()) };
    if let Some(rival) = live.controller().filter(|_| matches!(repair, Step::Adopt(_))) {
        return not_ready(format!("it was taken by {} {}", rival.kind, rival.name));
    }
    let drift = cached.drift_from(revision.uid());
    let drift = drift.filter(|drift| drift.due(live).is_none_or(|due| situation.now < due))?;
    match repair {
        // With no owner, no probe judges it.
        Step::Adopt(_) => not_ready(drift.fields.to_string()),
        _ => Some(readiness::step(manifest, cached, revision, situation)),
    }
}
