//! What a revision writes to its own record: its finalizer, its notes, its archiving and its status.

use std::collections::BTreeSet;

use objectset_openapi::{
    keys,
    v1::{LifecycleState, SetStatus},
};
use serde_json::json;

use crate::{
    act::Acting,
    assess::{Stage, deadline_minutes, overdue_at},
    base::{Failure, Reason},
    desired::{
        inventory::Entry,
        is_active, is_torn_down,
        meta::{has_finalizer, is_deleting},
        ready, reports, started_at,
    },
    request::RecordWrite,
    schedule::{PROGRESS_INTERVAL, Schedule, VERDICT_PATIENCE},
    state::{Revision, WritePurpose, recorded},
    status::{Report, set_status, set_transition},
};

/// Writes whatever is due to the set. Returns what has gone wrong, if the revision has failed.
pub fn update_set(revision: &mut Revision, stage: &Stage, acting: &mut Acting) -> Option<String> {
    let (mut report, set, records) = (Report::of(stage, revision)?, revision.set.clone(), acting.records);
    let (deleting, held) = (is_deleting(&set.metadata), has_finalizer(&set.metadata, keys::TEARDOWN));
    let done = report.reason() == Reason::Archived;
    if (deleting && held && done) || (!deleting && !held && !done) {
        let present = set.metadata.finalizers.iter().flatten().map(String::as_str);
        let others = present.filter(|each| *each != keys::TEARDOWN);
        let finalizers: Vec<_> = others.chain((!held).then_some(keys::TEARDOWN)).collect();
        acting.patch(&set, WritePurpose::Finalizer, json!({"metadata": {"finalizers": finalizers}}));
    }
    if is_torn_down(&set)
        && ready(&set).is_some_and(|ready| ready.observed_generation == set.metadata.generation)
    {
        return None;
    }
    let pause = records.pause().filter(|_| !deleting && !done);
    if is_active(&set) {
        remember(revision, acting);
        if records.is_replaced(&set) && pause.is_none() {
            let patch = json!({"spec": {"lifecycleState": LifecycleState::Archived}});
            acting.patch(&set, WritePurpose::Archive, patch);
        }
    }
    let fault = |purpose| acting.writes.fault(set.name(), purpose).and_then(Failure::message);
    if let Some(why) = fault(WritePurpose::Finalizer) {
        report.notes.push(format!("Cannot change the finalizer {}: {why}.", keys::TEARDOWN));
    }
    if let Some(why) = fault(WritePurpose::RememberInventory) {
        report.notes.push(format!("Cannot set the annotation {}: {why}.", keys::INVENTORY));
    }
    report.notes.extend(pause);
    report.overdue_after = deadline_minutes(&set, records)
        .filter(|minutes| is_overdue(revision, *minutes, report.reason(), acting));

    let is_settled =
        !report.working && matches!(stage, Stage::Invalid | Stage::RollingOut(_) | Stage::Soaking(..));
    if is_settled {
        revision.inspections.sweep();
    }
    if !(deleting && done) && is_status_due(revision, &report, acting.schedule) {
        let mut status = set_status(revision, &report, records, acting.schedule.now);
        let digest = is_settled.then(|| revision.applied_digest(acting.cache)).flatten();
        status.applied_digest = digest.or(status.applied_digest).filter(|_| is_active(&set));
        write_status(revision, status, &report, acting);
    }
    // A new leader may not know all that the stored status says yet.
    report
        .failure()
        .filter(|_| !report.working || ready(&set).is_some_and(|ready| ready.message == report.message()))
}

/// Whether the deadline has passed. After a pause, it notes the new start for a later leader.
fn is_overdue(revision: &Revision, minutes: i32, reason: Reason, acting: &mut Acting) -> bool {
    let set = &*revision.set;
    let counts = is_active(set) && set.status.completed_at.is_none();
    let resumed = revision.deadline.resumed_at.filter(|_| counts);
    if let Some(resumed) = resumed.filter(|at| started_at(set).is_some_and(|started| *at > started)) {
        acting.annotate(set, WritePurpose::RememberStart, json!({keys::STARTED: resumed.to_string()}));
    }
    overdue_at(revision, minutes, reason).is_some_and(|due| acting.schedule.reached(due))
}

/// Notes on the set what a later leader could not find out again.
fn remember(revision: &Revision, acting: &mut Acting) {
    let Revision { set, content, completed_jobs, replacing, inventory_note, .. } = revision;
    let list = |entries: &BTreeSet<String>| Vec::from_iter(entries.iter().map(String::as_str)).join(",");
    if recorded(set, keys::COMPLETED_JOBS).count() < completed_jobs.len() {
        acting.annotate(set, WritePurpose::RememberJobs, json!({keys::COMPLETED_JOBS: list(completed_jobs)}));
    }
    let noted: BTreeSet<_> = recorded(set, keys::REPLACING).collect();
    if replacing.iter().any(|digest| !noted.contains(&**digest)) {
        acting.annotate(set, WritePurpose::RememberReplacements, json!({keys::REPLACING: list(replacing)}));
    }
    let note = revision.due_inventory_note();
    let lacks_kinds = inventory_note.is_some() && recorded(set, keys::KINDS).next().is_none();
    if !content.referenced.is_empty() && (note.is_some() || lacks_kinds) {
        let kind = |Entry { type_, .. }: &Entry| format!("{}/{}", type_.api_version(), type_.kind);
        let mut annotations = json!({keys::KINDS: list(&content.referenced.iter().map(kind).collect())});
        note.into_iter().for_each(|note| annotations[keys::INVENTORY] = note.into());
        acting.annotate(set, WritePurpose::RememberInventory, annotations);
    }
}

/// Holds status back while requests are in flight, so that a restart or a repair makes nothing flap.
fn is_status_due(revision: &mut Revision, report: &Report, schedule: &mut Schedule) -> bool {
    revision.working_since = report.working.then(|| revision.working_since.unwrap_or(schedule.now));
    let set = &revision.set;
    let pins = revision.is_due_for_pinning() && revision.content.is_resolved();
    let has_become_overdue = report.overdue_after.is_some() && !reports(set, report.reason());
    let is_under_way =
        [Reason::WaitingForDependencies, Reason::ObjectsNotReady].iter().any(|each| reports(set, *each));
    let no_verdict = ready(set).is_none() || is_under_way || !is_active(set);
    let patience = if no_verdict { PROGRESS_INTERVAL } else { VERDICT_PATIENCE };
    pins || has_become_overdue
        || revision.working_since.is_none_or(|since| schedule.reached(since + patience))
}

fn write_status(revision: &mut Revision, status: SetStatus, report: &Report, acting: &mut Acting) {
    let (set, records, now) = (&*revision.set, acting.records, acting.schedule.now);
    let is_only_progress = reports(set, report.reason())
        && status.observed_generation == set.status.observed_generation
        && status.observed_phases == set.status.observed_phases;
    if status == set.status
        || (is_only_progress && !acting.schedule.reached(revision.reported_at + PROGRESS_INTERVAL))
    {
        return;
    }
    let write = || {
        let mut updated = Box::new(set.clone());
        updated.status = status;
        RecordWrite::SetStatus(updated, set_transition(set, report, records, now).map(Box::new))
    };
    if acting.write(&set.metadata, WritePurpose::Status, write) {
        revision.reported_at = now;
    }
}
