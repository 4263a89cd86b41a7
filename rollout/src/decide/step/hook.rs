//! Where the steps of a hook differ from those of any other declared object.

use super::{Cause, Declared, Obstacle, Settled, Situation, Step, Unknown, replace};
use crate::{
    Live,
    decide::{deletion::Verdict, revision::Revision},
    desired::hook::{Hook, Occasion},
    status::report::Problem,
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
        return Some(Step::Leave(Settled::Idle));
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
            Some(live) => {
                match replace::ask_gate(manifest, live, "it is a hook that has succeeded", situation) {
                    Verdict::Delete(deletion) => Step::Delete(deletion),
                    _ => Step::Leave(Settled::Idle),
                }
            }
            None => Step::Leave(Settled::Idle),
        });
    }
    (is_overtaken && !revision.has_run(&manifest.id)).then_some(Step::Leave(Settled::Superseded))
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
