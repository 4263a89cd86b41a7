//! What becomes of the claims that no manifest declares, and of the Secrets that a kept claim may need.
//!
//! A StatefulSet goes in three steps. Its policy is set to retain its claims. Each claim is released, which leaves on
//! it all that a later leader must know. Then the StatefulSet is deleted, and after it the claims that are given up.

use std::collections::HashSet;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;

use crate::{
    assess::{
        Obstacle, Problem, Release, Settled, Situation, Step, Target, Teardown, Unknown, step_for_released,
        step_through_gate,
    },
    desired::{Keep, inventory::Entry},
    observed::{Live, ReleaseNote},
    state::Revision,
};

/// Why a Secret stays.
pub const BESIDE_KEPT_CLAIM: &str = "it may hold the password for a claim that is kept in its namespace";

/// What becomes of a StatefulSet.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Stays,
    Goes { with_claims: bool },
    IsGoing,
    IsGone,
}

/// Gives the claims of the teardown's StatefulSets their steps, and has those wait for them.
pub fn see_to_stateful_sets(targets: &mut [Target], revision: &Revision, situation: &Situation) {
    for position in 0..targets.len() {
        let Some(fate) = fate(&targets[position], revision, situation) else { continue };
        let (Entry { id, phase, .. }, cache) = (targets[position].entry.clone(), situation.cache);
        let stateful_set = cache.live(&id);
        if let Some(step) = preparation(&targets[position], fate, revision, situation) {
            targets[position].step = step;
            continue;
        }
        let mut obstacle = None;
        let named_so =
            |target: &&mut Target| !target.is_declared && target.entry.id.claim_template_in(&id).is_some();
        for target in targets.iter_mut().filter(named_so) {
            if target.is_unknown() && !matches!(target.step, Step::Observe(Unknown::Volumes)) {
                obstacle.get_or_insert(Obstacle::Turn);
            } else if let Some(claim) = cache.live(&target.entry.id).filter(|claim| {
                stateful_set.map_or(own_note(claim, revision).is_some(), |live| live.has_claim(&claim.id))
            }) {
                let reason = format!("it is a claim of {id}");
                target.entry.phase = phase;
                target.step = step_for_claim(claim, reason, fate, revision, situation);
                if stateful_set.is_some_and(|owner| would_go_with(claim, owner)) {
                    let message = format!("{} still names it as its owner", claim.id);
                    obstacle = Some(Obstacle::Fact(Problem::waiting("RetainingClaims", message)));
                }
            }
        }
        if let (Some(obstacle), Fate::Goes { .. }) = (obstacle, fate) {
            targets[position].step = Step::Wait(obstacle);
        }
    }
}

/// Deletes the claims of a custom resource whose data is given up, ahead of it. The garbage collector takes half a
/// minute to learn of a new kind, and can no longer tell what was garbage once the definition is gone.
pub fn see_to_owned_claims(targets: &mut [Target], revision: &Revision, situation: &Situation) {
    let owned_claims = &revision.teardown.owned_claims;
    let is_given_up = |target: &&Target| {
        !owned_claims.is_empty() && matches!(&target.step, Step::Delete(deletion) if deletion.is_given_up)
    };
    let going: HashSet<_> =
        targets.iter().filter(is_given_up).map(|target| target.entry.id.clone()).collect();
    for target in targets.iter_mut().filter(|target| matches!(target.step, Step::Leave(Settled::NotOwned))) {
        let id = &target.entry.id;
        let is_doomed = owned_claims.get(id).is_some_and(|owner| going.contains(owner));
        if let Some(claim) =
            situation.cache.live(id).filter(|_| is_doomed && !revision.rights.lacks(id, "delete"))
            && let step @ Step::Delete(_) = step_through_gate(claim, Keep::Never, revision, situation)
        {
            (target.step, target.goes_first) = (step, true);
        }
    }
}

/// `None` unless it is a StatefulSet that may have claims, and that leaves the group.
fn fate(Target { entry, step, .. }: &Target, revision: &Revision, situation: &Situation) -> Option<Fate> {
    if !entry.id.is_stateful_set() || revision.orphaning {
        return None;
    }
    let live = situation.cache.live(&entry.id);
    Some(match step {
        _ if live.is_some_and(|live| live.claim_policy.is_none()) => return None,
        Step::Delete(deletion) => Fate::Goes { with_claims: deletion.is_given_up },
        Step::Release(Release::Spared { .. }) | Step::Leave(Settled::Released(_)) => Fate::Stays,
        Step::Leave(Settled::Gone) if live.is_none() => Fate::IsGone,
        Step::Wait(Obstacle::Object(_)) | Step::Leave(Settled::Gone) => Fate::IsGoing,
        _ => return None,
    })
}

/// What must happen before the StatefulSet's claims are known for good.
fn preparation(target: &Target, fate: Fate, revision: &Revision, situation: &Situation) -> Option<Step> {
    let id = &target.entry.id;
    let policy = situation.cache.live(id).and_then(|live| live.claim_policy.as_ref());
    match policy.filter(|_| matches!(fate, Fate::Goes { .. })) {
        Some(policy) if policy.deletes => Some(Step::RetainClaims),
        Some(policy) if policy.is_changing => Some(Step::Wait(Obstacle::ClaimPolicy)),
        policy if revision.volumes.has_claims_of(id, policy.map(|policy| policy.generation)) => None,
        _ => Some(Step::Observe(Unknown::Volumes)),
    }
}

/// Whether the garbage collector would delete a claim along with the StatefulSet.
fn would_go_with(claim: &Live, stateful_set: &Live) -> bool {
    !claim.is_terminating() && !claim.is_anchored && claim.is_owned_by(&stateful_set.version.uid)
}

/// The note that this revision has left on a claim. Another group has revisions of the same number.
fn own_note<'a>(claim: &'a Live, Revision { set, .. }: &Revision) -> Option<&'a ReleaseNote> {
    let is_own = claim.group.as_deref() == Some(&set.spec.group) && claim.revision == Some(set.spec.revision);
    claim.release.as_deref().filter(|_| is_own)
}

fn step_for_claim(
    claim: &Live,
    reason: String,
    fate: Fate,
    revision: &Revision,
    situation: &Situation,
) -> Step {
    let group = &*situation.records.group;
    let note = own_note(claim, revision);
    let was_discarded = note.is_some_and(|note| note.discarded_by.as_deref() == Some(revision.uid()));
    let is_discarded = match fate {
        Fate::Stays => false,
        Fate::Goes { with_claims } => {
            claim.keep == Keep::Never || (with_claims && claim.keep != Keep::Always)
        }
        Fate::IsGoing | Fate::IsGone => was_discarded || situation.records.deletes_data(&revision.set),
    };
    let outlives_owner = fate != Fate::Stays;
    // Every revision that declares a StatefulSet sees that it stays, and the note of any will do.
    let is_noted = note.is_some()
        || (fate == Fate::Stays && claim.release.is_some() && claim.group.as_deref() == Some(group));
    let is_prepared = is_noted
        && was_discarded == is_discarded
        && !(outlives_owner && claim.owners.iter().any(is_workload));
    let is_declared =
        claim.is_anchored || situation.index.declared_by(group, claim.id.clone(), None).next_owner.is_some();
    match (fate, &claim.terminating) {
        _ if is_declared => Step::Leave(Settled::NotOwned),
        (Fate::IsGone, Some(finalizers)) if was_discarded => {
            Step::Wait(Obstacle::Object(Problem::terminating(finalizers)))
        }
        (_, Some(_)) => Step::Leave(Settled::Gone),
        (Fate::IsGone, None) if is_discarded => step_for_released(claim, Keep::Unset, revision, situation),
        // The note is a courtesy, so an account that may not write it goes without.
        _ if !is_discarded && revision.rights.lacks(&claim.id, "patch") => {
            Step::Leave(Settled::Released(reason))
        }
        (Fate::Stays | Fate::Goes { .. } | Fate::IsGoing, None) if !is_prepared => {
            Step::Release(Release::Claim { reason, outlives_owner, is_discarded })
        }
        _ if is_discarded => Step::Wait(Obstacle::Turn),
        _ => Step::Leave(Settled::Released(reason)),
    }
}

/// Whether the owner of a claim is a StatefulSet, or one of the pods that go with it.
pub fn is_workload(owner: &OwnerReference) -> bool {
    [("apps/v1", "StatefulSet"), ("v1", "Pod")].contains(&(&*owner.api_version, &*owner.kind))
}

impl Target {
    /// Whether the object stays in the cluster, and leaves the group.
    fn is_kept(&self) -> bool {
        matches!(
            self.step,
            Step::Release(Release::Spared { .. } | Release::Claim { is_discarded: false, .. })
                | Step::Leave(Settled::Released(_))
        )
    }
}

/// Spares the Secrets of each namespace in which the group's teardowns keep a claim.
pub fn keep_secrets_of_claims(teardowns: &mut [Teardown], situation: &Situation) {
    let Situation { records, cache, revisions, .. } = situation;
    let kept = teardowns.iter().flat_map(|each| &each.targets).filter(|target| target.is_kept());
    // Status tells of a hand-over to another group as a release, but that group answers for the claim from then on.
    let is_handed_over = |target: &&Target| {
        let group = cache.live(&target.entry.id).and_then(|live| live.group.as_deref());
        matches!(target.step, Step::Leave(_)) && group.is_some_and(|group| *group != *records.group)
    };
    let kept = kept.filter(|target| !is_handed_over(target));
    let kept: Vec<_> = kept.filter_map(|target| cache.live(&target.entry.id)).collect();
    for Teardown { number, targets, .. } in teardowns {
        let revision = &revisions[number];
        let mut namespaces: Option<HashSet<&str>> = None;
        for target in
            targets.iter_mut().filter(|it| it.entry.id.is_secret() && matches!(it.step, Step::Delete(_)))
        {
            let id = &target.entry.id;
            let (Some(survey), Some(secret)) = (revision.volumes.survey(id), cache.live(id)) else {
                continue;
            };
            let namespaces = namespaces.get_or_insert_with(|| {
                // The uninstall is the last chance for a claim that an upgrade has released.
                let is_last_chance = records.is_uninstall() && !records.deletes_data(&revision.set);
                let earlier = survey.released_claims().filter(|_| is_last_chance);
                let claims = kept.iter().flat_map(|live| survey.claims_staying_with(live));
                claims.chain(earlier).map(|claim| claim.namespace.as_str()).collect()
            });
            if namespaces.contains(&*id.namespace) && target.keep.max(secret.keep) != Keep::Never {
                let reason = BESIDE_KEPT_CLAIM.into();
                target.step = match secret.is_owned_by(revision.uid()) {
                    true => Step::Release(Release::Spared { reason, mark_kept: None }),
                    false => Step::Leave(Settled::Released(reason)),
                };
            }
        }
    }
}
