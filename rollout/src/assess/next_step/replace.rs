//! Whether a revision may delete an object that it declares: to create it anew, or because it is a spent hook.

use objectset_openapi::v1::ReplacePolicy;

use crate::{
    assess::{
        Facts, MissingFact, NO_VOLUMES, Obstacle, Problem, Situation, Step, Unknown, Verdict, gate::gate,
    },
    base::Reason,
    desired::{Manifest, is_given_up, is_rollback, retried_by},
    observed::Live,
    state::Revision,
    write::{Impact, Refusal},
};

/// The step for an object that cannot be updated. `is_repair` says that the manifest is not new.
pub(super) fn step(
    manifest: &Manifest,
    live: &Live,
    refusal: &Refusal,
    is_repair: bool,
    revision: &Revision,
    situation: &Situation,
) -> Step {
    let stays = |why: &str| {
        let message = format!("{}; {why}", refusal.reason);
        Step::Wait(Obstacle::Object(Problem::new(Reason::PreconditionsNotMet, "Immutable", message)))
    };
    let never = |why: &str| stays(&format!("no replacePolicy replaces it, since {why}"));
    let is_foreign = live.controller().is_some_and(|owner| situation.records.member(&owner.uid).is_none());
    let (verdict, impact) =
        (ask_gate(manifest, live, Motive::Replace(&refusal.impact), revision, situation), &refusal.impact);
    let mut deletion = match (verdict, impact) {
        (Verdict::Release(why), _) if is_repair => {
            return never(&format!("{why}: change the manifest to match it"));
        }
        (Verdict::Release(why), _) => return never(&why),
        (_, Impact::Loses(what)) => return never(&format!("that would lose {what}")),
        (Verdict::Wait(MissingFact::Volumes), _) => return Step::Observe(Unknown::Volumes),
        (Verdict::Wait(MissingFact::Declarations(why)), _) => {
            return Step::Wait(Obstacle::Declarations(why));
        }
        _ if is_repair => return never("it has drifted: delete it"),
        _ if is_foreign => return never("something else controls it"),
        (Verdict::Delete(deletion), _) => deletion,
        _ => return never("it is still needed"),
    };
    let is_abandoned = live.revision.is_some_and(|number| is_given_up(number, situation.records));
    match (impact, policy(manifest, live, revision, situation)) {
        (Impact::Interrupts, ReplacePolicy::Never | ReplacePolicy::Safe) => {
            stays("replacePolicy Always would replace it")
        }
        (_, ReplacePolicy::Never) => stays("replacePolicy Safe would replace it"),
        _ if is_running(manifest, live) && !is_abandoned => {
            let message = "it is replaced once it has finished; delete it to go on now";
            Step::Wait(Obstacle::Object(Problem::waiting("StillRunning", message.into())))
        }
        (impact, _) => {
            deletion.orphans_dependents = *impact == Impact::KeepsDependents;
            Step::Replace(deletion)
        }
    }
}

/// The policy for one object. A hook may always run again, and so may a Job for a retry or a rollback.
pub(super) fn policy(
    manifest: &Manifest,
    live: &Live,
    revision: &Revision,
    situation: &Situation,
) -> ReplacePolicy {
    let set = &revision.set;
    let runs_again =
        manifest.hook.is_some() || (live.id.is_job() && (retried_by(set).is_some() || is_rollback(set)));
    let own = manifest.replace.unwrap_or(match set.spec.replace_policy.unwrap_or_default() {
        ReplacePolicy::Never if runs_again => ReplacePolicy::Safe,
        policy => policy,
    });
    // What had to be replaced on the way here must be replaced on the way back.
    let failed =
        live.revision.filter(|_| is_rollback(set)).and_then(|number| situation.revisions.get(&number));
    match (own, failed.and_then(|failed| failed.content.manifest(&live.id)?.replace)) {
        (ReplacePolicy::Never, Some(theirs)) | (_, Some(theirs @ ReplacePolicy::Always)) => theirs,
        _ => own,
    }
}

fn is_running(manifest: &Manifest, live: &Live) -> bool {
    let finishes = live.id.is_job() || (live.id.runs_once() && manifest.hook.is_some());
    finishes && !live.complete && live.failure.is_none()
}

/// Why a revision would delete an object that it declares.
pub(super) enum Motive<'a> {
    Replace(&'a Impact),
    ClearSpentHook,
}

/// What the gate says to deleting a declared object.
pub(super) fn ask_gate(
    manifest: &Manifest,
    live: &Live,
    purpose: Motive,
    revision: &Revision,
    situation: &Situation,
) -> Verdict {
    let declared_by = situation.index.declared_by(&situation.records.group, live.id.clone(), None);
    let survey = revision.volumes.recent_survey(&live.id, situation.now);
    let volumes = survey.map(|survey| revision.visible(survey.owned_by(live, |_| false)));
    let facts =
        Facts { volumes: volumes.as_ref(), ..Facts::of_dropped(manifest.keep.max(live.keep), declared_by) };
    gate(&match purpose {
        // The impact says more exactly whether the new object would lack anybody's data.
        Motive::Replace(impact) => Facts {
            superfluous: Some("it is replaced"),
            volumes: if *impact == Impact::KeepsDependents { NO_VOLUMES } else { facts.volumes },
            ..facts
        },
        Motive::ClearSpentHook => {
            Facts { superfluous: Some("it is a hook that has ended"), is_filled: live.is_filled, ..facts }
        }
    })
}
