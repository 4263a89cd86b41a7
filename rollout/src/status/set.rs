//! The status of a set, and its Events.

use jiff::Timestamp;
use objectset_openapi::{
    limits,
    v1::{ClusterObjectSet, Condition, CrashedContainer, FailedHook, SetStatus},
};

use crate::{
    assess::{Finding, PhaseProgress, Problem},
    base::{Reason, bounded},
    desired::{Records, is_active, meta, ready, reports},
    state::Revision,
    status::{Conditions, Report, Transition, drifted, phase_statuses, stored_time},
};

/// The status that a report comes to.
pub fn set_status(revision: &Revision, report: &Report, records: &Records, now: Timestamp) -> SetStatus {
    let (set, is_ready) = (&revision.set, report.reason() == Reason::AllObjectsReady);
    let conditions =
        Conditions { previous: &set.status.conditions, generation: set.metadata.generation, now };
    let count = |of: fn(&PhaseProgress) -> i64| Some(report.phases.iter().map(|(phase, _)| of(phase)).sum());
    let mut status = set.status.clone();
    if revision.is_due_for_pinning() {
        status.observed_phases = revision.content.digests.clone();
    }
    status.observed_generation = set.metadata.generation;
    status.completed_at = status.completed_at.or(is_ready.then(|| stored_time(now)));
    status.conditions =
        vec![conditions.make(Condition::READY, is_ready, report.reason().name(), &report.message())];
    status.total_objects = Some(set.spec.phases.iter().map(|phase| phase.objects.len() as i64).sum());
    status.present_objects = count(|phase| phase.present);
    status.synced_objects = count(|phase| phase.synced);
    if records.reports_drift(set) {
        let has_compared_all = records.pause().is_none() && status.synced_objects == status.total_objects;
        status.conditions.push(drifted(report, has_compared_all, &conditions));
    }
    status.healthy_objects = count(|phase| phase.healthy);
    let counts = status.object_counts.get_or_insert_default();
    counts.total = status.total_objects;
    counts.present = count(|phase| phase.owned.present);
    counts.synced = count(|phase| phase.owned.synced);
    counts.ready = count(|phase| phase.owned.ready);
    status.phases = phase_statuses(&report.phases, set, now);
    // A revision that is overtaken no longer looks at its pods, but has still failed by them.
    if !is_active(set) || records.successor(set).is_none() {
        status.crashed_containers = crashed_containers(report);
    }
    status.failed_hook = status.failed_hook.or_else(|| failed_hook(revision, report, now));
    status
}

/// The hook that has failed, if that is to have it deleted.
fn failed_hook(revision: &Revision, report: &Report, now: Timestamp) -> Option<FailedHook> {
    let mut findings = report.phases.iter().flat_map(|(phase, _)| &phase.findings);
    let Finding { id, problem, .. } = findings
        .find(|it| it.problem.code == Problem::HOOK_FAILED && it.problem.reason == Reason::ObjectFailed)?;
    let causes = problem.messages.iter().chain(problem.root.iter().map(|root| &root.message));
    revision.content.manifest(id)?.hook?.goes_on_failure.then(|| FailedHook {
        kind: id.kind.clone(),
        namespace: id.namespace.clone(),
        name: id.name.clone(),
        message: bounded(&Vec::from_iter(causes.map(String::as_str)).join("; "), limits::MESSAGE_CHARS),
        failed_at: stored_time(now),
    })
}

fn crashed_containers(report: &Report) -> Vec<CrashedContainer> {
    let findings = report.phases.iter().flat_map(|(phase, _)| &phase.findings);
    let crashes =
        findings.filter_map(|finding| finding.problem.root.as_ref()?.crash.as_deref()).chain(report.crash);
    crashes.take(limits::CRASHED_CONTAINERS).map(|crash| crash.container.clone()).collect()
}

/// The Event for a change of reason, other than the start of the rollout.
pub fn set_transition(
    set: &ClusterObjectSet,
    report: &Report,
    records: &Records,
    now: Timestamp,
) -> Option<Transition> {
    if reports(set, report.reason()) || (ready(set).is_none() && report.reason() == Reason::ObjectsNotReady) {
        return None;
    }
    let completes = report.reason() == Reason::AllObjectsReady && set.status.completed_at.is_none();
    let created = set.metadata.creation_timestamp.as_ref().filter(|_| completes);
    Some(Transition {
        subject: meta::as_subject(set, &records.api_version),
        reason: report.reason().name().into(),
        message: report.outline(),
        warning: report.reason().is_trouble(),
        completed_after: created.map(|created| now.duration_since(created.0).as_secs_f64()),
    })
}
