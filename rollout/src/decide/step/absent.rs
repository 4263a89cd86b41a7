//! The next step for an object of a revision that is archived or being deleted.

use super::{HandOver, Obstacle, Release, Settled, Situation, Step, TemplateState, Unknown};
use crate::{
    Live, Sibling,
    decide::{
        deletion::{self, Facts, MissingFact, Verdict},
        revision::Revision,
    },
    desired::{index::Heir, inventory::Entry, keep::Keep, records::keeps_in_use, rollback::predates_failure},
    status::report::Problem,
};

pub(super) fn step(entry: &Entry, keep: Keep, revision: &Revision, situation: &Situation) -> Step {
    let (id, cache) = (&entry.id, situation.cache);
    let live = match (cache.resource(&entry.type_), cache.objects.get(id)) {
        (None, _) if cache.is_unserved(&entry.type_) => None,
        (None, _) => return Step::Observe(Unknown::Kind),
        (Some(resource), _) if resource.namespaced && id.namespace.is_empty() => None,
        _ if situation.changing_hands.contains_key(id) => return Step::Observe(Unknown::Reply),
        (_, Some(cached)) if !cached.needs_reading() && !cached.is_inherited => {
            cached.live.as_ref().filter(|live| !live.stranded)
        }
        _ => return Step::Observe(Unknown::Object),
    };
    let step = match live {
        None => Step::Leave(Settled::Gone),
        Some(live) if !live.is_owned_by(revision.uid()) => step_for_unowned(entry, live, revision, situation),
        Some(live) if !live.is_controlled_by(revision.uid()) => Step::Release(Release::NotInControl),
        Some(_) if revision.orphaning => Step::Release(Release::Spared {
            reason: "its revision was deleted with the policy Orphan".into(),
            mark_kept: None,
        }),
        Some(live) => step_through_gate(live, keep, revision, situation),
    };
    match step {
        Step::Leave(_) if revision.requests.is_running(id) => Step::Observe(Unknown::Reply),
        step => step,
    }
}

fn step_for_unowned(entry: &Entry, live: &Live, revision: &Revision, situation: &Situation) -> Step {
    if entry.aggregated && live.recreated && !revision.orphaning {
        return match step_through_gate(live, entry.keep, revision, situation) {
            Step::HandOver(..) | Step::Release(_) => Step::Leave(Settled::NotOwned),
            step => step,
        };
    }
    let controller = live.controller().and_then(|owner| situation.records.member(&owner.uid));
    let older_is_leaving = controller.is_some_and(|set| {
        set.spec.revision < revision.set.spec.revision && situation.records.is_leaving(set)
    });
    if older_is_leaving
        && (entry.keep >= Keep::InUse || (entry.id.is_holder() && keeps_in_use(&revision.set)))
    {
        return Step::Wait(Obstacle::OlderRevision);
    }
    if live.shared && controller.is_none() && entry.keep >= Keep::InUse && entry.keep > live.keep {
        let reason = "it is shared, and annotated to be kept".into();
        return Step::Release(Release::Spared { reason, mark_kept: Some(entry.keep) });
    }
    Step::Leave(
        revision.teardown.why_released(live, &revision.set).map_or(Settled::NotOwned, Settled::Released),
    )
}

fn step_through_gate(live: &Live, declared: Keep, revision: &Revision, situation: &Situation) -> Step {
    let records = situation.records;
    let claims = situation.index.claims(&records.group, live.id.clone(), live.defines.clone());
    let sharers_wish = if live.shared { claims.wish } else { Keep::Unset };
    let keep = match declared.max(live.keep).max(sharers_wish) {
        Keep::Always => Keep::Always,
        _ if records.discards(&live.version.uid) => Keep::Never,
        keep => keep,
    };
    let survey = revision.teardown.survey(&live.id, situation.now);
    let mut from_this_on = records.sets.iter().filter(|set| set.spec.revision >= revision.set.spec.revision);
    let facts = Facts {
        claims,
        keep,
        superfluous: None,
        uninstall: records.is_uninstall(),
        predates_failure: predates_failure(live, &revision.set, records),
        revision_keeps_in_use: from_this_on.any(|set| keeps_in_use(set)),
        usage: survey.map(|survey| &survey.usage),
        doubt_has_lasted: survey.is_some_and(|survey| survey.doubt_has_lasted()),
    };
    // Whoever has the object or its Namespace next knows nothing of this revision.
    let spares_volume = keep.is_unset() && facts.revision_keeps_in_use && live.id.is_volume();
    let wish = if spares_volume { Some(Keep::InUse) } else { (keep >= Keep::InUse).then_some(keep) };
    let hand_over = |heir: Heir, claims| {
        let mark_kept = wish.filter(|_| heir.group != records.group);
        let unchanged_in =
            heir.revision.as_ref().and_then(|owner| unchanged_in(&owner.uid, live, revision, situation));
        Step::HandOver(Box::new(HandOver { heir, claims, mark_kept, unchanged_in }))
    };
    let wait = |code, message| Step::Wait(Obstacle::Fact(Problem::waiting(code, message)));
    match (deletion::gate(&facts), &live.terminating) {
        (Verdict::HandOver(heir), _) if heir.revision.is_some() => hand_over(heir, facts.claims),
        (_, Some(finalizers)) => Step::Wait(Obstacle::Object(Problem::terminating(finalizers))),
        (Verdict::HandOver(_), _) if situation.template == TemplateState::Imminent => {
            wait("HeirUnknown", "the next revision is being made".into())
        }
        (Verdict::HandOver(heir), _) => hand_over(heir, facts.claims),
        (Verdict::Release(reason), _) => {
            Step::Release(Release::Spared { reason, mark_kept: wish.filter(|wish| *wish > live.keep) })
        }
        (Verdict::Delete(deletion), _) => Step::Delete(deletion),
        (Verdict::Wait(MissingFact::Contents { with_owners }), _) => {
            Step::Observe(Unknown::Contents { with_owners })
        }
        (Verdict::Wait(MissingFact::Declarations(why)), _) => wait("HeirUnknown", why),
        (Verdict::Wait(MissingFact::Outcome(what)), _) => wait("ContentsUnknown", format!("it holds {what}")),
    }
}

/// The sibling with this UID, if the object is known to be just as that declares it.
fn unchanged_in(uid: &str, live: &Live, revision: &Revision, situation: &Situation) -> Option<Sibling> {
    let heir = situation.revisions.values().find(|each| each.uid() == uid)?;
    let applied = situation.cache.objects.get(&live.id)?.applied_by(revision.uid())?;
    let is_as_applied =
        revision.has_marked(live) && applied.fields == live.fields && !live.is_not_rolled_back;
    (is_as_applied && heir.declares_same(revision, &live.id))
        .then(|| Sibling { uid: uid.into(), number: heir.set.spec.revision })
}
