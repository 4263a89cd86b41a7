//! The next step for an object that an active revision declares.

use objectset_openapi::v1::{CollisionProtection, ReplacePolicy};

use crate::{
    assess::{
        Cause, Declared, Obstacle, Problem, Settled, Situation, Step, TemplateState, Unknown,
        next_step::{drift, follow_up, hook, readiness, replace},
    },
    base::Reason,
    desired::{Manifest, Occasion, is_active, meta},
    observed::{CachedObject, Entitlement, Live, Ownership},
    state::{DigestCheck, Revision},
};

/// Decides what `revision` does next about an object that it wants to be as declared.
pub fn step(declared: Declared, revision: &Revision, situation: &Situation) -> Step {
    let Declared { manifest, occasion, .. } = declared;
    let out_of_turn = match manifest.hook {
        Some(hook) => hook::out_of_turn(hook, declared, revision, situation),
        None => occasion.is_uninstall().then_some(Step::Leave(Settled::Idle)),
    };
    let siblings = situation.revisions.values().filter(|each| each.uid() != revision.uid());
    let is_sibling_busy = || siblings.clone().any(|each| each.requests.is_running(&manifest.id));
    match out_of_turn.unwrap_or_else(|| step_in_turn(declared, revision, situation)) {
        // A write of several requests, or a hand-over, looks like drift until it is through.
        Step::Update(Cause::Drift | Cause::Restart) if is_sibling_busy() => Step::Observe(Unknown::Reply),
        Step::Leave(Settled::Superseded) if occasion.is_uninstall() => Step::Leave(Settled::Ready),
        step => step,
    }
}

fn step_in_turn(declared: Declared, revision: &Revision, situation: &Situation) -> Step {
    let manifest = declared.manifest;
    if situation.cache.exact_resource(&manifest.type_).is_none() {
        return Step::Observe(Unknown::Kind);
    }
    let ran = revision.has_run(&manifest.id) || follow_up::has_run_before(manifest, revision, situation);
    let successor = situation.records.successor(&revision.set);
    let newer = || situation.revisions.get(&successor?.spec.revision);
    let is_being_replaced = || newer().is_some_and(|newer| newer.is_replacing(&manifest.id));
    let cached = match situation.cache.objects.get(&manifest.id) {
        None if ran || revision.set.status.completed_at.is_some() || is_being_replaced() => {
            return Step::Observe(Unknown::Object);
        }
        None => return Step::Create(Cause::NewRevision),
        Some(cached) if cached.needs_reading() => return Step::Observe(Unknown::Object),
        Some(cached) => cached,
    };
    let cause = if cached.applied_by(revision.uid()).is_some() { Cause::Drift } else { Cause::NewRevision };
    let reports = |step: &Step| {
        situation.records.reports_drift(&revision.set)
            && drift::is_repair(step, cached.live.as_ref(), revision, situation)
    };
    let reported = |repair: &Step| drift::step(repair, manifest, cached, revision, situation);
    let live = match &cached.live {
        None | Some(Live { terminating: Some(_), .. }) if ran => return Step::Leave(Settled::Ready),
        None | Some(Live { terminating: Some(_), .. }) if is_being_replaced() => {
            return Step::Leave(Settled::Superseded);
        }
        None if is_for_newer_sibling(cached, revision, situation) => return Step::Leave(Settled::Superseded),
        None => {
            let step = Step::Create(cause);
            return reports(&step).then(|| reported(&step)).flatten().unwrap_or(step);
        }
        Some(live) if would_downgrade(live, revision, situation) => return Step::Leave(Settled::Superseded),
        Some(Live { migrated: Some(_), .. }) if successor.is_some() => {
            return Step::Leave(Settled::Superseded);
        }
        Some(live) => live,
    };
    let step = step_for_existing(declared, live, cached, cause, revision, situation);
    match (step.cause(), revision.requests.refusal(live)) {
        _ if reports(&step) => reported(&step).unwrap_or(step),
        (Some(_), Some(_)) if successor.is_some() => Step::Leave(Settled::Superseded),
        (Some(cause), Some(refusal)) => {
            let is_new = cause != Cause::Drift && revision.set.status.completed_at.is_none();
            replace::step(manifest, live, refusal, !is_new && cause != Cause::Rerun, revision, situation)
        }
        _ => step,
    }
}

fn step_for_existing(
    declared: Declared,
    live: &Live,
    cached: &CachedObject,
    cause: Cause,
    revision: &Revision,
    situation: &Situation,
) -> Step {
    let Declared { manifest, mut protection, may_write, occasion } = declared;
    // Helm does not keep track of its hooks, so an earlier run may be left over from before an adoption.
    let is_leftover = manifest.hook.is_some() && live.is_hook && occasion != Occasion::Install;
    if is_leftover && protection == CollisionProtection::Prevent {
        protection = CollisionProtection::IfNoController;
    }
    let ownership = Ownership::of(live, revision.set.spec.revision, manifest.shared, situation.records);
    let marked = revision.has_marked(live) && live.migrated.is_none();
    let settled = || {
        follow_up::step(declared, cached, revision, situation).unwrap_or_else(|| match manifest.hook {
            Some(_) => hook::outcome(live),
            None => readiness::step(manifest, cached, revision, situation),
        })
    };
    let retries = || must_retry(manifest, live, revision, situation);
    match (ownership.entitlement(protection), &live.terminating, cached.applied_by(revision.uid())) {
        (Entitlement::Leave, ..) => Step::Leave(Settled::Superseded),
        (Entitlement::Collide, ..) => Step::Wait(Obstacle::Object(collision(live, &situation.records.group))),
        (_, Some(finalizers), _) => Step::Wait(Obstacle::Object(Problem::terminating(finalizers))),
        (Entitlement::Share, ..) => readiness::step(manifest, cached, revision, situation),
        (_, _, None) if hook::must_run_again(declared, live, revision) => Step::Update(Cause::Rerun),
        (Entitlement::Keep | Entitlement::TakeOver, _, None) if retries() => Step::Update(Cause::Rerun),
        (Entitlement::Keep, _, Some(applied)) if marked && applied.fields == live.fields => settled(),
        (Entitlement::Keep, _, None) if marked && revision.digest_check == DigestCheck::Waiting => {
            Step::Observe(Unknown::Reply)
        }
        (Entitlement::Keep, _, None) if marked && may_write => Step::Update(Cause::Restart),
        (Entitlement::Keep, _, None) if marked => settled(),
        (Entitlement::TakeOver, ..) if is_unchanged(live, cached, revision, situation) => settled(),
        (Entitlement::Keep | Entitlement::TakeOver, ..) => Step::Update(cause),
        (Entitlement::Adopt, ..) => Step::Adopt(cause),
    }
}

/// Whether the object is a Job that has failed for an earlier revision, and that this one may run anew.
fn must_retry(manifest: &Manifest, live: &Live, revision: &Revision, situation: &Situation) -> bool {
    live.id.is_job()
        && live.failure.is_some()
        && !revision.has_marked(live)
        && revision.set.status.completed_at.is_none()
        && replace::policy(manifest, live, revision, situation) != ReplacePolicy::Never
}

/// Whether an older sibling has applied this very manifest. It then looks after the object until it hands
/// it over.
fn is_unchanged(live: &Live, cached: &CachedObject, revision: &Revision, situation: &Situation) -> bool {
    let repairs = |older: &Revision| {
        older.set.status.completed_at.is_some() && !situation.records.reports_drift(&older.set)
    };
    live.revision.and_then(|number| situation.revisions.get(&number)).is_some_and(|older| {
        older.has_marked(live)
            && live.migrated.is_none()
            && !live.is_not_rolled_back
            && revision.declares_same(older, &live.id)
            // The mark alone proves nothing: the write may not have taken.
            && cached.applied_by(older.uid()).map_or(repairs(older), |it| it.fields == live.fields)
    })
}

/// Whether a missing object is a newer revision's to create: it has applied the object, or tried in vain
/// to change an immutable field, for which the remedy is to delete it.
fn is_for_newer_sibling(cached: &CachedObject, revision: &Revision, situation: &Situation) -> bool {
    let sibling = cached.applied.as_ref().and_then(|applied| situation.records.member(&applied.by));
    let successor = situation.records.successor(&revision.set).map(|set| meta::uid(&set.metadata));
    sibling.is_some_and(|sibling| is_active(sibling) && sibling.spec.revision > revision.set.spec.revision)
        || successor.is_some_and(|uid| cached.awaited_by.as_deref() == Some(uid))
}

/// Whether the object has a newer revision's content. That stays when its revision goes, unless this one is
/// what is wanted now.
fn would_downgrade(live: &Live, revision: &Revision, situation: &Situation) -> bool {
    let Situation { records, template, .. } = situation;
    live.revision > Some(revision.set.spec.revision)
        && live.group.as_deref() == Some(&*records.group)
        && (*template != TemplateState::HasRevision || records.successor(&revision.set).is_some())
}

fn collision(live: &Live, group: &str) -> Problem {
    let message = match (live.controller(), live.helm_release.as_deref()) {
        (Some(owner), _) => format!("it is controlled by {} {}", owner.kind, owner.name),
        (None, Some((release, namespace))) => format!(
            "it is Helm's; take it over with kubectl cod adopt {group} --helm-release {release} -n {namespace}"
        ),
        (None, None) => match live.released_by() {
            Some(other) => format!(
                "the deployment {other} has left it behind; adopt it with --collision-protection=IfNoController"
            ),
            None => "it exists already, with no controller".into(),
        },
    };
    Problem::new(Reason::ObjectCollision, "Collision", message)
}
