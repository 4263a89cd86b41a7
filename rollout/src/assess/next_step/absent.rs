//! The next step for an object of a revision that is archived or being deleted.

use objectset_openapi::{keys, progress::ORPHANED};

use crate::{
    assess::{
        Facts, HandOver, MissingFact, Obstacle, Problem, Release, Settled, Situation, Step, TemplateState,
        Unknown, Verdict, gate::gate,
    },
    desired::{INHERITED_BYTES, Keep, NextOwner, Records, inventory::Entry, is_revision, restored_before},
    observed::Live,
    state::Revision,
    write::Sibling,
};

/// Decides what `revision` does next about an object that it wants to be rid of. `keep` is what its own manifest
/// and those of newer revisions ask for. An object that is not declared only names it as its owner.
pub fn step(
    entry: &Entry,
    keep: Keep,
    is_declared: bool,
    revision: &Revision,
    situation: &Situation,
) -> Step {
    let (id, cache) = (&entry.id, situation.cache);
    let live = match (cache.resource(&entry.type_), cache.objects.get(id)) {
        (None, _) if cache.is_unserved(&entry.type_) => None,
        (None, _) => return Step::Observe(Unknown::Kind),
        (Some(resource), _) if resource.namespaced && id.namespace.is_empty() => None,
        _ if situation.handing_over.contains_key(id) => return Step::Observe(Unknown::Reply),
        (_, Some(cached)) if !cached.needs_reading() && !cached.is_inherited => {
            cached.live.as_ref().filter(|live| !live.stranded)
        }
        _ => return Step::Observe(Unknown::Object),
    };
    let step = match live {
        None => Step::Leave(Settled::Gone),
        Some(live) if !live.is_owned_by(revision.uid()) => {
            step_for_unowned(entry, live, keep, revision, situation)
        }
        Some(live) if !live.is_controlled_by(revision.uid()) => Step::Release(Release::NotInControl),
        // With no inventory to ask, the fields tell: a late create has ours, and a copy has not.
        Some(live) if !is_declared && (revision.content.inventory_is_complete || !live.is_written_by_us) => {
            Step::Release(Release::Copy)
        }
        Some(_) if revision.orphaning => spared(ORPHANED),
        Some(live) => step_through_gate(live, keep, revision, situation),
    };
    match step {
        Step::Leave(_) if revision.requests.is_running(id) => Step::Observe(Unknown::Reply),
        step => step,
    }
}

fn spared(reason: &str) -> Step {
    Step::Release(Release::Spared { reason: reason.into(), mark_kept: None })
}

fn step_for_unowned(
    entry: &Entry,
    live: &Live,
    keep: Keep,
    revision: &Revision,
    situation: &Situation,
) -> Step {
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
    if older_is_leaving && entry.keep >= Keep::InUse {
        return Step::Wait(Obstacle::OlderRevision);
    }
    if live.shared && controller.is_none() && entry.keep >= Keep::InUse && entry.keep > live.keep {
        let reason = "it is shared, and annotated to be kept".into();
        return Step::Release(Release::Spared { reason, mark_kept: Some(entry.keep) });
    }
    let records = situation.records;
    let is_the_groups = live.group.as_deref() == Some(&*records.group) && live.is_written_by_us;
    if is_the_groups && live.is_anchored && !live.owners.iter().any(is_revision) && !live.is_terminating() {
        // The garbage collector or a user has taken the revision off it. An active one adopts it again.
        let is_wanted =
            situation.index.declared_by(&records.group, live.id.clone(), None).next_owner.is_some();
        if !is_wanted {
            return spared(if revision.orphaning { ORPHANED } else { "it had lost its owner" });
        }
    }
    match live.released_by() == Some(&*records.group) && records.deletes_data(&revision.set) {
        true if !records.is_newest(&revision.set) => Step::Leave(Settled::NotOwned),
        true if live.is_terminating() => Step::Leave(Settled::Gone),
        true => step_for_released(live, keep, revision, situation),
        false => Step::Leave(
            revision.teardown.why_released(live, &revision.set).map_or(Settled::NotOwned, Settled::Released),
        ),
    }
}

/// The step for an object that the group has released, and whose data it now gives up.
pub fn step_for_released(live: &Live, keep: Keep, revision: &Revision, situation: &Situation) -> Step {
    let is_there = |id: &&_| situation.cache.objects.get(*id).is_none_or(|cached| cached.live.is_some());
    let user =
        revision.volumes.survey(&live.id).and_then(|survey| survey.users_of(&live.id).iter().find(is_there));
    let stays = |reason| Step::Leave(Settled::Released(reason));
    match (step_through_gate(live, keep, revision, situation), user) {
        _ if live.is_taken() => Step::Leave(Settled::NotOwned),
        (Step::HandOver(hand_over), _) => stays(format!("{} declares it", hand_over.next_owner.group)),
        (Step::Release(Release::Spared { reason, .. }), _) => stays(reason),
        (Step::Delete(_), Some(_)) => stays("another StatefulSet uses it".into()),
        (step, _) => step,
    }
}

/// What the annotations of the object, and those of its records, come to.
pub(super) fn effective_keep(
    live: &Live,
    own: Keep,
    declared: Keep,
    revision: &Revision,
    situation: &Situation,
) -> Keep {
    let all = situation.records.keep_all(&revision.set);
    let is_discarded = situation.records.discards(&live.version.uid)
        || live.release.as_ref().is_some_and(|note| note.discarded_by.as_deref() == Some(revision.uid()));
    let insists = declared == Keep::InUse || (live.keep == Keep::InUse && live.is_keep_declared);
    match own {
        _ if own == Keep::Always || all == Keep::Always => Keep::Always,
        _ if is_discarded || (all == Keep::Never && !insists) => Keep::Never,
        own => own,
    }
}

pub fn step_through_gate(live: &Live, declared: Keep, revision: &Revision, situation: &Situation) -> Step {
    let records = situation.records;
    let declared_by = situation.index.declared_by(&records.group, live.id.clone(), live.defines.clone());
    let declared = declared.max(if live.shared { declared_by.keep_annotation } else { Keep::Unset });
    let own = declared.max(live.keep);
    let newest = records.active().next_back().and_then(|set| situation.revisions.get(&set.spec.revision));
    let content = newest.map_or(&[][..], |newest| &newest.content.digests);
    let survey = revision.teardown.survey(&live.id, situation.now);
    // A StatefulSet's own claims have steps of their own.
    let volumes =
        revision.volumes.survey(&live.id).map(|it| it.owned_by(live, |claim| live.has_claim(claim)));
    let volumes = volumes.map(|found| revision.visible(found));
    let facts = Facts {
        declared_by,
        keep: effective_keep(live, own, declared, revision, situation),
        superfluous: None,
        uninstall: records.is_uninstall(),
        predates_upgrade: restored_before(&revision.set, content, records)
            .is_some_and(|restored| predates_upgrade(live, restored, records)),
        is_filled: live.is_filled,
        is_lasting_hook: live.is_lasting_hook,
        volumes: volumes.as_ref(),
        usage: survey.map(|survey| &survey.usage),
        doubt_has_lasted: survey.is_some_and(|survey| survey.doubt_has_lasted()),
    };
    // Whoever has the object or its Namespace next knows nothing of this revision's manifests.
    let keep_annotation = (own >= Keep::InUse).then_some(own);
    let can_inherit = |next_owner: &Revision| {
        let note = keys::annotation(&next_owner.set.metadata, keys::INHERITED_HOOKS).unwrap_or_default();
        note.len() < INHERITED_BYTES && !records.is_uninstalling(&next_owner.set)
    };
    let hand_over = |next_owner: NextOwner, declared_by| {
        let mark_kept = keep_annotation.filter(|_| next_owner.group != records.group);
        let owner = next_owner.revision.as_ref();
        let unchanged_in = owner.and_then(|owner| unchanged_in(&owner.uid, live, revision, situation));
        Step::HandOver(Box::new(HandOver { next_owner, declared_by, mark_kept, unchanged_in }))
    };
    let wait = |code, message| Step::Wait(Obstacle::Fact(Problem::waiting(code, message)));
    match (gate(&facts), &live.terminating) {
        (Verdict::HandOver(next_owner), _) if next_owner.revision.is_some() => {
            hand_over(next_owner, facts.declared_by)
        }
        (_, Some(finalizers)) => Step::Wait(Obstacle::Object(Problem::terminating(finalizers))),
        (Verdict::PassOn, _) if newest.is_some_and(|next_owner| can_inherit(next_owner)) => Step::PassOn,
        (Verdict::HandOver(_) | Verdict::PassOn, _) if situation.template == TemplateState::Imminent => {
            wait("HeirUnknown", "the next revision is being made".into())
        }
        (Verdict::HandOver(next_owner), _) => hand_over(next_owner, facts.declared_by),
        (Verdict::PassOn, _) => spared("it is a hook that no revision can look after"),
        (Verdict::Release(reason), _) => Step::Release(Release::Spared {
            reason,
            mark_kept: keep_annotation.filter(|keep_annotation| *keep_annotation > live.keep),
        }),
        (Verdict::Delete(deletion), _) => Step::Delete(deletion),
        (Verdict::Wait(MissingFact::Volumes), _) => Step::Observe(Unknown::Volumes),
        (Verdict::Wait(MissingFact::Contents { with_owners }), _) => {
            Step::Observe(Unknown::Contents { with_owners })
        }
        (Verdict::Wait(MissingFact::Declarations(why)), _) => Step::Wait(Obstacle::Declarations(why)),
        (Verdict::Wait(MissingFact::Outcome(what)), _) => wait("ContentsUnknown", format!("it holds {what}")),
    }
}

/// The sibling with this UID, if the object is known to be just as that declares it.
fn unchanged_in(uid: &str, live: &Live, revision: &Revision, situation: &Situation) -> Option<Sibling> {
    let next_owner = situation.revisions.values().find(|each| each.uid() == uid)?;
    let applied = situation.cache.objects.get(&live.id)?.applied_by(revision.uid())?;
    let is_as_applied =
        revision.has_marked(live) && applied.fields == live.fields && !live.is_not_rolled_back;
    (is_as_applied && next_owner.declares_same(revision, &live.id))
        .then(|| Sibling { uid: uid.into(), number: next_owner.set.spec.revision })
}

/// Whether the object was in the cluster before the revisions after `restored` came to declare it.
pub(super) fn predates_upgrade(live: &Live, restored: i64, records: &Records) -> bool {
    let first = records.sets.iter().find(|each| each.spec.revision > restored);
    let started = first.and_then(|first| first.metadata.creation_timestamp.as_ref());
    live.adopted_by > Some(restored)
        || live.created.zip(started).is_some_and(|(created, started)| created < started.0)
}
