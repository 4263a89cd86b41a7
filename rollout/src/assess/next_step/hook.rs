//! Where the steps of a hook differ from those of any other declared object.

use jiff::{SignedDuration, Timestamp};
use objectset_openapi::v1::FailedHook;

use crate::{
    assess::{
        Declared, MissingFact, Obstacle, Problem, Settled, Situation, Step, Unknown, Verdict,
        next_step::replace::{Motive, ask_gate},
    },
    desired::{Hook, Manifest, Occasion, is_recovery},
    observed::{Live, Ownership},
    state::Revision,
};

/// How long a failed hook outlasts the report of its failure, so that a client can still read its log.
const FAILURE_GRACE: SignedDuration = SignedDuration::from_secs(5);

/// When a hook with the policy `hook-failed` is deleted.
pub fn failed_hook_expiry(failed: &FailedHook) -> Timestamp {
    failed.failed_at.0.checked_add(FAILURE_GRACE).unwrap_or(Timestamp::MAX)
}

/// The step for a hook that is not to be applied now, if it is not.
pub(super) fn out_of_turn(
    hook: Hook,
    declared: Declared,
    revision: &Revision,
    situation: &Situation,
) -> Option<Step> {
    let Declared { manifest, occasion, may_write, .. } = declared;
    let is_overtaken = situation.records.successor(&revision.set).is_some();
    let live = situation.cache.live(&manifest.id).filter(|live| !live.is_terminating());
    let failed = revision.failed_hook(&manifest.id).filter(|_| !occasion.is_uninstall());
    let spent = live.filter(|live| may_write && is_spent(hook, occasion, live, revision, situation));
    if let Some(step) = spent.and_then(|live| clear(manifest, live, revision, situation)) {
        return Some(step);
    }
    if !hook.runs_on(occasion) {
        let is_recovering = is_recovery(&revision.set) && revision.set.status.completed_at.is_none();
        let step =
            (is_recovering && occasion == Occasion::Upgrade).then(|| recover(manifest, revision, situation));
        return step.flatten().or(Some(Step::Leave(Settled::Idle)));
    }
    if !occasion.is_uninstall() && revision.set.status.completed_at.is_some() {
        return Some(Step::Leave(Settled::Idle));
    }
    if is_overtaken && !revision.has_run(&manifest.id) {
        return Some(Step::Leave(Settled::Superseded));
    }
    match (live, failed) {
        (None, Some(failed)) => Some(Step::Wait(Obstacle::Object(Problem::of_failed_hook(failed)))),
        // The teardown has let go of it, and would do so again.
        (Some(live), _) if occasion == Occasion::PostDelete && !live.id.runs_once() => {
            let is_ours =
                live.controller().is_some_and(|owner| situation.records.member(&owner.uid).is_some());
            (!is_ours).then_some(Step::Leave(Settled::Ready))
        }
        _ => None,
    }
}

/// Whether the hook's delete policy has it deleted now.
fn is_spent(hook: Hook, occasion: Occasion, live: &Live, revision: &Revision, situation: &Situation) -> bool {
    if occasion.is_uninstall() || !live.is_controlled_by(revision.uid()) {
        return false;
    }
    if hook.goes_on_failure && live.failure.is_some() {
        // One that does not run for this revision has come with a rollback.
        let is_expired = |failed| situation.now >= failed_hook_expiry(failed);
        return revision.failed_hook(&live.id).map_or(!hook.runs_on(occasion), is_expired);
    }
    hook.goes_on_success
        && hook.runs_on(occasion)
        && revision.set.status.completed_at.is_some()
        && revision.has_marked(live)
        && situation.records.successor(&revision.set).is_none()
}

/// The step towards the deletion of a spent hook. `None` if it has to stay.
fn clear(manifest: &Manifest, live: &Live, revision: &Revision, situation: &Situation) -> Option<Step> {
    if situation.cache.objects.get(&manifest.id)?.needs_reading() {
        return Some(Step::Observe(Unknown::Object));
    }
    match ask_gate(manifest, live, Motive::ClearSpentHook, revision, situation) {
        Verdict::Delete(deletion) => Some(Step::Delete(deletion)),
        Verdict::Wait(MissingFact::Volumes) => Some(Step::Observe(Unknown::Volumes)),
        _ => None,
    }
}

/// The step that makes an earlier install's hook the revision's, so that an uninstall finds it.
fn recover(manifest: &Manifest, revision: &Revision, situation: &Situation) -> Option<Step> {
    situation.cache.exact_resource(&manifest.type_)?;
    let Some(cached) = situation.cache.objects.get(&manifest.id).filter(|cached| !cached.needs_reading())
    else {
        return Some(Step::Observe(Unknown::Object));
    };
    let live = cached.live.as_ref().filter(|live| !live.is_terminating())?;
    let ownership = Ownership::of(live, revision.set.spec.revision, false, situation.records);
    (ownership == Ownership::Abandoned).then_some(Step::TakeControl)
}

/// Whether the object is a run of the hook that does not count for this revision. An install adopts a run
/// that another installer has made.
pub(super) fn must_run_again(declared: Declared, live: &Live, revision: &Revision) -> bool {
    declared.manifest.hook.is_some()
        && live.id.runs_once()
        && !revision.has_marked(live)
        && (declared.occasion != Occasion::Install || live.revision.is_some())
}

/// The step for a hook that is applied. Probes do not count: a Job or a Pod must complete, and that is all.
pub(super) fn outcome(live: &Live) -> Step {
    match &live.failure {
        _ if !live.id.runs_once() => Step::Leave(Settled::Ready),
        Some(reason) => {
            let message = format!("the hook has failed ({reason})");
            Step::Wait(Obstacle::Object(Problem::waiting(Problem::HOOK_FAILED, message)))
        }
        None if !live.complete => Step::Wait(Obstacle::Probes(vec!["the hook has not finished".into()])),
        None => Step::Leave(Settled::Ready),
    }
}
