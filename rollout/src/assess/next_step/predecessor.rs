//! What becomes of an object that the upgrade drops, and that holds a host, a port or a quota which a new one needs.
//!
//! The teardown would delete it only once the revision has completed, which it then never would.

use std::{collections::BTreeSet, sync::Arc};

use jiff::SignedDuration;
use objectset_openapi::v1::ReplacePolicy;
use serde_json::Value;

use crate::{
    assess::{
        Facts, MissingFact, Obstacle, Problem, Situation, Step, TemplateState, Unknown, Verdict, gate::gate,
        next_step::absent,
    },
    base::{Reason, items},
    desired::{Keep, Manifest, is_active, restored_before},
    observed::{Live, RootCause},
    state::Revision,
    write::{ExceededQuota, exceeded_quotas, pod_spec},
};

/// How long a deleted workload's pods get to end, and the new ones to start, before another workload makes room.
const POD_TURNOVER: SignedDuration = SignedDuration::from_secs(90);

/// A predecessor, and its next step.
pub struct Displacement {
    pub predecessor: Manifest,
    /// What is refused because of it.
    pub reason: String,
    pub step: Step,
}

/// The manifests of the objects that older revisions still control, and that this one does not declare.
pub fn dropped(revision: &Revision, situation: &Situation) -> Arc<[Manifest]> {
    let Situation { records, revisions, cache, template, .. } = situation;
    let is_in_charge = revision.set.status.completed_at.is_none()
        && records.successor(&revision.set).is_none()
        && matches!(template, TemplateState::HasRevision | TemplateState::Unapproved);
    let older = revisions
        .range(..revision.set.spec.revision)
        .filter(|(_, older)| is_in_charge && is_active(&older.set));
    let of_older = older.flat_map(|(_, older)| {
        older.content.manifests().filter(|Manifest { id, hook, .. }| {
            revision.content.manifest(id).is_none()
                && hook.is_none()
                && cache.live(id).is_some_and(|live| live.is_controlled_by(older.uid()))
        })
    });
    of_older.cloned().collect()
}

/// The predecessor of a declared object, if it is known to have one. `dropped` is asked only then.
pub fn displacement(
    manifest: &Manifest,
    next: &Step,
    dropped: impl Fn() -> Arc<[Manifest]>,
    revision: &Revision,
    situation: &Situation,
) -> Option<Box<Displacement>> {
    let (predecessor, reason) = match next {
        Step::Wait(Obstacle::Probes(_) | Obstacle::Health(_)) => {
            let inspection = revision.inspections.get(&manifest.id)?;
            let is_fresh =
                revision.displaced_at.is_none_or(|at| inspection.taken_at >= Some(at + POD_TURNOVER));
            let cause = inspection.findings.cause.as_ref().filter(|_| is_fresh)?;
            let mut installed = situation
                .revisions
                .values()
                .filter(|it| is_active(&it.set) && it.set.status.completed_at.is_some());
            let is_new = installed.all(|each| each.content.manifest(&manifest.id).is_none());
            let dropped = dropped();
            let holders = dropped.iter().filter(|each| is_new && holds_up_pods(each, manifest, cause));
            let holder = holders.min_by_key(|each| each.is_likely_to_stay())?.clone();
            (holder, "its pods find no room".into())
        }
        _ => {
            let proof = revision.requests.predecessor(&manifest.id).filter(|_| next.cause().is_some())?;
            situation.cache.live(&proof.id).filter(|live| live.version.uid == proof.uid)?;
            (dropped().iter().find(|each| each.id == proof.id)?.clone(), proof.reason.clone())
        }
    };
    let step = step(&predecessor, manifest, &reason, &dropped(), revision, situation)?;
    Some(Displacement { predecessor, reason, step }.into())
}

/// Whether the pods of a dropped workload may hold what those of a new one lack.
fn holds_up_pods(dropped: &Manifest, workload: &Manifest, cause: &RootCause) -> bool {
    let object: Value =
        dropped.id.is_workload().then(|| dropped.json.decode().ok()).flatten().unwrap_or_default();
    // Any pod counts, and may get these from a LimitRange.
    let uses = |quota: &ExceededQuota| {
        let resource = quota.resource.trim_start_matches("requests.").trim_start_matches("limits.");
        ["pods", "count/pods", "cpu", "memory"].contains(&resource)
            || object.to_string().contains(&format!("\"{resource}\":"))
    };
    let lacks_quota = dropped.id.namespace == workload.id.namespace
        && exceeded_quotas(&cause.message).is_some_and(|quotas| quotas.iter().any(uses));
    let lacks_port =
        || cause.message.contains("free ports") && !host_ports(dropped).is_disjoint(&host_ports(workload));
    dropped.id.is_workload() && object["spec"]["replicas"] != 0 && (lacks_quota || lacks_port())
}

fn host_ports(workload: &Manifest) -> BTreeSet<i64> {
    let object: Value = workload.json.decode().unwrap_or_default();
    let pod = pod_spec(&workload.id).and_then(|at| object.pointer(at)).unwrap_or(&Value::Null);
    let field = if pod["hostNetwork"] == true { "containerPort" } else { "hostPort" };
    let ports = items(&pod["containers"]).iter().flat_map(|container| items(&container["ports"]));
    ports.filter_map(|port| port[field].as_i64()).collect()
}

fn step(
    predecessor: &Manifest,
    successor: &Manifest,
    reason: &str,
    dropped: &[Manifest],
    revision: &Revision,
    situation: &Situation,
) -> Option<Step> {
    let cached = situation.cache.objects.get(&predecessor.id)?;
    let live = cached.live.as_ref()?;
    let stays = |why: &str| {
        let message = format!("{} is in its way, and {why}: {reason}", live.id);
        Step::Wait(Obstacle::Object(Problem::new(Reason::PreconditionsNotMet, "PredecessorStays", message)))
    };
    let policy =
        predecessor.replace.or(successor.replace).or(revision.set.spec.replace_policy).unwrap_or_default();
    let interrupts = live.id.is_workload() || (live.id.is_job() && !live.complete && live.failure.is_none());
    Some(match (verdict(predecessor, live, dropped, revision, situation)?, &live.terminating) {
        _ if cached.needs_reading() => Step::Observe(Unknown::Object),
        (_, Some(finalizers)) => {
            let message =
                format!("{} is in its way: {}", live.id, Problem::terminating(finalizers).messages.concat());
            Step::Wait(Obstacle::Object(Problem::waiting("Terminating", message)))
        }
        (Verdict::Release(why), _) => stays(&format!("stays, since {why}")),
        _ if interrupts && policy != ReplacePolicy::Always => {
            stays("replacePolicy Always would delete that first")
        }
        _ if policy == ReplacePolicy::Never => stays("replacePolicy Safe would delete that first"),
        (Verdict::Delete(deletion), _) => Step::Delete(deletion),
        (Verdict::Wait(MissingFact::Declarations(why)), _) => Step::Wait(Obstacle::Declarations(why)),
        _ => Step::Observe(Unknown::Volumes),
    })
}

/// What the gate says. Where a teardown would have more to see to, such as claims, the object stays.
fn verdict(
    predecessor: &Manifest,
    live: &Live,
    dropped: &[Manifest],
    revision: &Revision,
    situation: &Situation,
) -> Option<Verdict> {
    let Situation { records, index, now, .. } = situation;
    let older = situation.revisions.values().find(|older| live.is_controlled_by(older.uid()))?;
    let may_have_claim = |each: &Manifest| {
        (each.id.is_claim() || each.has_claim_templates || each.id.is_custom())
            && each.id.namespace == live.id.namespace
    };
    let restored = restored_before(&older.set, &revision.content.digests, records);
    let reasons = [
        (live.claim_policy.is_some(), "it has claims"),
        (live.id.is_secret() && dropped.iter().any(may_have_claim), "it may hold the password for a claim"),
        (
            restored.is_some_and(|number| absent::predates_upgrade(live, number, records)),
            "it was there before the upgrade",
        ),
    ];
    if let Some((_, reason)) = reasons.into_iter().find(|(holds, _)| *holds) {
        return Some(Verdict::Release(reason.into()));
    }
    let declared_by = index.declared_by(&records.group, live.id.clone(), None);
    let revisions = situation.revisions.range(older.set.spec.revision..).map(|(_, each)| each);
    let declared = revisions
        .filter_map(|each| Some(each.content.manifest(&live.id)?.keep))
        .fold(predecessor.keep, Keep::max);
    let keep = absent::effective_keep(live, declared.max(live.keep), declared, older, situation);
    let survey = revision.volumes.recent_survey(&live.id, *now);
    let volumes = survey.map(|survey| revision.visible(survey.owned_by(live, |_| false)));
    Some(gate(&Facts {
        superfluous: Some("the upgrade drops it, and it is in the way of a new object"),
        is_filled: live.is_filled,
        volumes: volumes.as_ref(),
        ..Facts::of_dropped(keep, declared_by)
    }))
}
