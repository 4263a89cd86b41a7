//! Where the steps of a hook differ from those of any other declared object.

use crate::{
    assess::{
        Cause, Declared, MissingFact, Obstacle, Problem, Settled, Situation, Step, Unknown, Verdict,
        next_step::replace::{Motive, ask_gate},
    },
    desired::{Hook, Manifest, Occasion, is_recovery},
    observed::{Live, Ownership},
    state::Revision,
};

/// The step for a hook that is not to be applied now, if it is not.
pub(super) fn out_of_turn(
    hook: Hook,
    declared: Declared,
    revision: &Revision,
    situation: &Situation,
) -> Option<Step> {
    let Declared { manifest, occasion, may_write, .. } = declared;
    let is_overtaken = situation.records.successor(&revision.set).is_some();
    if !hook.runs_on(occasion) {
        let is_recovering = is_recovery(&revision.set) && revision.set.status.completed_at.is_none();
        let step =
            (is_recovering && occasion == Occasion::Upgrade).then(|| recover(manifest, revision, situation));
        return step.flatten().or(Some(Step::Leave(Settled::Idle)));
    }
    if occasion != Occasion::Uninstall && revision.set.status.completed_at.is_some() {
        let is_spent = |live: &&Live| {
            hook.goes_on_success
                && may_write
                && !is_overtaken
                && revision.has_marked(live)
                && live.terminating.is_none()
        };
        let cached = situation.cache.objects.get(&manifest.id);
        return Some(match cached.and_then(|cached| cached.live.as_ref()).filter(is_spent) {
            Some(_) if cached.is_some_and(|cached| cached.needs_reading()) => Step::Observe(Unknown::Object),
            Some(live) => match ask_gate(manifest, live, Motive::ClearSpentHook, revision, situation) {
                Verdict::Delete(deletion) => Step::Delete(deletion),
                Verdict::Wait(MissingFact::Volumes) => Step::Observe(Unknown::Volumes),
                _ => Step::Leave(Settled::Idle),
            },
            None => Step::Leave(Settled::Idle),
        });
    }
    (is_overtaken && !revision.has_run(&manifest.id)).then_some(Step::Leave(Settled::Superseded))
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
pub(super) fn outcome(hook: Hook, declared: Declared, live: &Live, revision: &Revision) -> Step {
    let owes_ttl =
        hook.expires && !live.expires && declared.may_write && declared.occasion != Occasion::Uninstall;
    match &live.failure {
        _ if !live.id.runs_once() => Step::Leave(Settled::Ready),
        Some(reason) => {
            let message = format!("the hook has failed ({reason})");
            Step::Wait(Obstacle::Object(Problem::waiting(Problem::HOOK_FAILED, message)))
        }
        None if !live.complete => Step::Wait(Obstacle::Probes(vec!["the hook has not finished".into()])),
        None if !owes_ttl => Step::Leave(Settled::Ready),
        None if revision.has_noted_run(&live.id) => Step::Update(Cause::Restart),
        None => Step::Observe(Unknown::Reply),
    }
}
