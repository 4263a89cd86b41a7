//! The step for an object of a completed revision that reports drift, and repairs none.

use crate::{
    assess::{Cause, Obstacle, Problem, Situation, Step, next_step::readiness},
    desired::Manifest,
    observed::{CachedObject, Live},
    state::Revision,
    write::WAS_DELETED,
};

/// Whether the step would undo what somebody has done to the `live` object. The write that ends a hand-over does not.
pub fn is_repair(step: &Step, live: Option<&Live>, revision: &Revision) -> bool {
    let is_of_another =
        || live.and_then(|live| live.revision).is_some_and(|it| it != revision.set.spec.revision);
    match step {
        Step::Update(Cause::NewRevision) if is_of_another() => false,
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
