//! Finds the next step of each object of the revisions that are archived or being deleted.

use std::collections::{HashMap, HashSet};

use crate::{
    assess::{
        DeleteHooks, Obstacle, Settled, Situation, Step, Target, Teardown, Unknown, keep_secrets_of_claims,
        next_step::absent, put_ahead_of_workloads, teardown::claims, why_hooks_are_unknown,
    },
    base::Identity,
    desired::{Keep, Occasion, Records, inventory::Entry, is_active, is_torn_down, meta::is_deleting},
    observed::{Cache, Live},
    rights::AccessCheck,
    state::Revision,
};
use jiff::Timestamp;
use objectset_openapi::keys;

/// One for each revision that is not active, oldest first.
pub fn teardowns(situation: &Situation) -> Vec<Teardown> {
    let is_inactive = |uid: &str| situation.records.member(uid).is_some_and(|set| !is_active(set));
    let lives = situation.cache.objects.values().filter_map(|cached| cached.live.as_ref());
    let mut strays: Vec<&Live> =
        lives.filter(|live| live.controller().is_some_and(|owner| is_inactive(&owner.uid))).collect();
    strays.sort_by_key(|live| &live.id);
    let leaving = situation.revisions.iter().filter(|(_, revision)| !is_active(&revision.set));
    let teardowns = leaving.map(|(number, revision)| {
        let controlled: Vec<_> =
            strays.iter().copied().filter(|live| live.is_controlled_by(revision.uid())).collect();
        let newer = situation.revisions.range(number + 1..).map(|(_, newer)| &**newer);
        teardown(revision, &controlled, newer, situation)
    });
    let mut teardowns: Vec<_> = teardowns.collect();
    keep_secrets_of_claims(&mut teardowns, situation);
    teardowns
}

/// `controlled` are the objects that watches show under the revision's control. They may be more than it
/// declares, since a create can arrive late. `newer` are the revisions after it.
fn teardown<'a>(
    revision: &'a Revision,
    controlled: &[&Live],
    newer: impl Iterator<Item = &'a Revision>,
    situation: &Situation,
) -> Teardown {
    let (set, records) = (&revision.set, situation.records);
    let mut keeps = HashMap::<&Identity, Keep>::new();
    let manifests = newer.chain([revision]).flat_map(|each| each.content.inventory.iter());
    for entry in manifests.filter(|entry| !entry.keep.is_unset()) {
        keeps.entry(&entry.id).and_modify(|keep| *keep = entry.keep.max(*keep)).or_insert(entry.keep);
    }
    let undeclared = controlled
        .iter()
        .map(|live| Entry::undeclared(live.id.clone(), live.type_.clone(), set.phases().len()));
    let declared: HashSet<_> = revision.content.inventory.iter().map(|entry| &entry.id).collect();
    let found = revision.objects().map(|entry| (entry.clone(), true));
    let mut seen = HashSet::new();
    let entries = found.chain(undeclared.map(|entry| (entry, false)));
    let targets = entries.filter(|(entry, _)| seen.insert(entry.id.clone())).map(|(entry, is_found)| {
        let keep = keeps.get(&*entry.id).copied().unwrap_or_default();
        let is_declared = declared.contains(&entry.id);
        let step = absent::step(&entry, keep, is_declared, revision, situation);
        let is_anothers = is_anothers(&entry.id, is_found, &step, revision, situation.cache);
        let step = if is_anothers { Step::Leave(Settled::NotOwned) } else { step };
        Target { entry, is_declared, keep, step, goes_first: false, ahead_of: None }
    });
    let mut targets: Vec<_> = targets.collect();
    claims::see_to_stateful_sets(&mut targets, revision, situation);
    claims::see_to_owned_claims(&mut targets, revision, situation);
    put_ahead_of_workloads(&mut targets, situation.cache);

    let unlisted =
        revision.must_look_for_dependents().then(|| revision.teardown.why_dependents_are_unknown());
    let has_work = targets.iter().any(|target| !matches!(target.step, Step::Leave(_)));
    let follower = records.active().find(|other| has_work && records.is_uninstalling(other));
    let follower = follower.map(|other| format!("the garbage collector has yet to delete {}", other.name()));
    let paused = records.pause().is_some() && !is_deleting(&set.metadata);
    let unsearched = must_look_for_released(revision, records)
        .then(|| "what the group has kept is being looked for".into());
    let missing_fact = unlisted
        .or(unsearched)
        .or(follower)
        .or_else(|| why_hooks_are_unknown(situation, has_work))
        // No revision ends ahead of the post-delete hooks, and they would wait for this one.
        .or_else(|| {
            older_under_protection(revision, records)
                .filter(|_| DeleteHooks::of(Occasion::PostDelete, situation).is_none())
        });
    Teardown { number: set.spec.revision, targets, missing_fact, paused, phases: Vec::new() }
}

/// Whether the revision's account has the rights for the objects that are left.
pub fn check_access(teardown: &Teardown, revision: &Revision, now: Timestamp) -> AccessCheck {
    let verb = |step: &Step| match step {
        Step::Delete(_) => Some("delete"),
        Step::HandOver(..) | Step::RetainClaims | Step::Release(_) => Some("patch"),
        Step::Wait(_) | Step::Observe(Unknown::Contents { .. } | Unknown::Volumes) => Some("get"),
        _ => None,
    };
    let limited = teardown.targets.iter().filter(|_| revision.set.spec.service_account.is_some());
    let verbs: HashMap<_, _> = limited.filter_map(|it| Some((&it.entry.id, verb(&it.step)?))).collect();
    if verbs.is_empty() {
        return AccessCheck::Granted;
    }
    revision.rights.check(now, |need, right| {
        let verb = verbs.get(&need.object).filter(|_| need.is_management());
        verb.is_some_and(|verb| right.verb == *verb || need.is_for_reading(right))
    })
}

/// Whether the revision is the newest of an uninstall that takes along what the group has released before.
pub fn must_look_for_released(revision: &Revision, records: &Records) -> bool {
    !revision.teardown.has_found_released
        && records.is_newest(&revision.set)
        && records.deletes_data(&revision.set)
}

/// Why a revision that keeps every object must outlast an older one, which would not know that without it.
fn older_under_protection(Revision { set, .. }: &Revision, records: &Records) -> Option<String> {
    let keeps_all = Keep::of_record(&set.metadata, keys::KEEP) == Keep::Always && is_deleting(&set.metadata);
    let mut older = records.sets.iter().filter(|each| keeps_all && each.spec.revision < set.spec.revision);
    let older = older.find(|each| records.is_leaving(each) && !is_torn_down(each))?;
    Some(format!("{} is releasing its objects", older.name()))
}

/// Whether an object would hold up a teardown although the revision has never written it. Anybody can name the
/// revision as the owner of an object of their own, and a revision can declare what it may not touch.
fn is_anothers(id: &Identity, is_found: bool, step: &Step, revision: &Revision, cache: &Cache) -> bool {
    let Some(live) = cache.live(id) else { return false };
    match step {
        Step::Wait(Obstacle::Object(_)) => !is_found && revision.content.inventory_is_complete,
        Step::Delete(_) | Step::HandOver(..) | Step::Release(_) if !is_found => revision.is_forbidden(id),
        Step::Delete(_) | Step::Observe(Unknown::Volumes | Unknown::Contents { .. })
            if live.released_by().is_some() =>
        {
            revision.rights.lacks(id, "delete")
        }
        Step::Delete(_) | Step::Release(_) | Step::Observe(Unknown::Volumes) => {
            !live.is_owned_by(revision.uid()) && revision.rights.forbids(id)
        }
        _ => false,
    }
}
