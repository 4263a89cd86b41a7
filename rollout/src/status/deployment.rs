//! Sums a deployment's revisions up as its status.

use jiff::Timestamp;
use objectset_openapi::{
    keys, limits,
    progress::{
        AWAITING_APPROVAL, COLLISION, DEADLINE_EXCEEDED, INVALID, NOTES, OBJECT_FAILED,
        PRECONDITIONS_NOT_MET, PROGRESSED, PROGRESSING, ROLLBACK_FAILED, ROLLED_BACK, ROLLING_BACK,
    },
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, DeploymentStatus, FailedTemplate},
};

use crate::{
    assess::{Problem, Progress, TemplateStage},
    base::{Reason, bounded},
    desired::{Records, has_failed, meta, ready, reports, rolled_back_by},
    status::{Conditions, SEE_STATUS, Transition},
};

/// What the conditions `Progressing` and `Ready` say.
struct Summary {
    reason: &'static str,
    message: String,
    ready_reason: &'static str,
    ready_message: String,
}

const READY: &str = "RevisionReady";
const NOT_READY: &str = "RevisionNotReady";

/// The status, apart from its `revision`. `None` while a revision is about to change it.
pub fn deployment_status(
    deployment: &ClusterObjectDeployment,
    template: &TemplateStage,
    active: &[&ClusterObjectSet],
    records: &Records,
    now: Timestamp,
) -> Option<DeploymentStatus> {
    let mut status = DeploymentStatus::default();
    (status.author, status.approver) = (deployment.status.author.clone(), deployment.status.approver.clone());
    status.plan = template.approval.as_ref().and_then(|approval| approval.plan.clone());
    let Summary { reason, message, ready_reason, ready_message } = match &template.progress {
        Progress::Imminent | Progress::Planning => return None,
        Progress::Held(AWAITING_APPROVAL, message) => {
            // A plan that waits must not hide that the last rollout has failed, or has yet to end.
            let last = active.last().map(|set| summarize(set)).filter(|last| last.reason != PROGRESSED);
            status.cause = last.as_ref().map(|last| last.reason.into());
            let message = last.map_or_else(|| message.clone(), |last| format!("{message} {}", last.message));
            Summary {
                reason: AWAITING_APPROVAL,
                ready_reason: AWAITING_APPROVAL,
                ready_message: message.clone(),
                message,
            }
        }
        Progress::Held(reason, message) => Summary {
            reason,
            message: message.clone(),
            ready_reason: NOT_READY,
            ready_message: message.clone(),
        },
        Progress::Revision(set) => {
            status.failed_template = rolled_back_by(set);
            let summary = summarize(set);
            status.cause = cause(set, summary.reason);
            summary
        }
    };
    let note = |message: String| match records.pause() {
        Some(pause) if !message.contains(&pause) => format!("{message} {pause}"),
        _ => message,
    };
    let generation = deployment.metadata.generation;
    let conditions = Conditions { previous: &deployment.status.conditions, generation, now };
    let is_progressing =
        [PROGRESSING, PRECONDITIONS_NOT_MET, ROLLING_BACK, AWAITING_APPROVAL].contains(&reason);
    status.observed_generation = generation;
    status.conditions = vec![
        availability(active, &conditions),
        conditions.make(Condition::PROGRESSING, is_progressing, reason, &note(message)),
        conditions.make(Condition::READY, ready_reason == READY, ready_reason, &note(ready_message)),
    ];
    let installed = active.iter().rfind(|set| records.reports_drift(set));
    let drifted = installed.and_then(|set| Condition::find(&set.status.conditions, Condition::DRIFTED));
    status
        .conditions
        .extend(drifted.map(|it| conditions.make(&it.type_, it.is_true(), &it.reason, &it.message)));
    Some(status)
}

/// The Event for a status with another reason, revision or drift than the deployment has now, or that ends an approval.
pub fn deployment_transition(
    deployment: &ClusterObjectDeployment,
    status: &DeploymentStatus,
    records: &Records,
) -> Option<Transition> {
    let both = |type_| [&deployment.status, status].map(|each| Condition::find(&each.conditions, type_));
    let event = |reason: &str, warning, message| {
        let subject = meta::as_subject(deployment, &records.api_version);
        Some(Transition { subject, reason: reason.into(), warning, message, completed_after: None })
    };
    let ([before, after], [drift_before, drift]) = (both(Condition::PROGRESSING), both(Condition::DRIFTED));
    let Condition { reason, message, .. } = after?;
    let approved = keys::annotation(&deployment.metadata, keys::APPROVED);
    let was_approved = deployment.status.plan.as_ref().is_some_and(|plan| Some(&*plan.id) == approved);
    let has_new_revision = status.revision != deployment.status.revision;
    if was_approved && reason == AWAITING_APPROVAL && !has_new_revision {
        return event(
            "ApprovalLapsed",
            true,
            format!("The plan has changed since it was approved. {SEE_STATUS}"),
        );
    }
    if before.is_none_or(|before| before.reason != *reason) || has_new_revision {
        let is_plain = reason == PROGRESSED || (reason == AWAITING_APPROVAL && status.cause.is_none());
        let message = if is_plain { message.clone() } else { outline(deployment.name(), status) };
        return event(reason, ![PROGRESSED, PROGRESSING, AWAITING_APPROVAL].contains(&&**reason), message);
    }
    let drift =
        drift.filter(|now| now.is_true() && drift_before.is_none_or(|it| it.message != now.message))?;
    event(&drift.reason, true, drift.message.clone())
}

/// Which revisions an Event is about. Whoever may read that need not be allowed to see the deployment.
fn outline(group: &str, status: &DeploymentStatus) -> String {
    let cause = status.cause.as_ref().map(|cause| format!(" ({cause})")).unwrap_or_default();
    match (&status.failed_template, status.revision) {
        (Some(FailedTemplate { revision, restored_revision, reason, .. }), _) => format!(
            "Revision {group}-{revision} has failed ({reason}), so {group} returns to the content of \
             {group}-{restored_revision}. {SEE_STATUS}"
        ),
        (None, Some(revision)) => format!("The newest revision is {group}-{revision}{cause}. {SEE_STATUS}"),
        (None, None) => SEE_STATUS.into(),
    }
}

/// The account of a failure that its rollback keeps.
pub fn failed_template(
    hash: &str,
    failed: &ClusterObjectSet,
    cause: &str,
    restored: &ClusterObjectSet,
) -> FailedTemplate {
    let mut account = FailedTemplate::default();
    account.template_hash = hash.into();
    (account.revision, account.restored_revision) = (failed.spec.revision, restored.spec.revision);
    account.reason = ready(failed).map(|ready| ready.reason.clone()).unwrap_or_default();
    account.message = bounded(if cause.is_empty() { &account.reason } else { cause }, limits::MESSAGE_CHARS);
    account
}

fn is_ready(set: &ClusterObjectSet) -> bool {
    ready(set).is_some_and(Condition::is_true)
}

fn summarize(set: &ClusterObjectSet) -> Summary {
    rolled_back_by(set).map_or_else(|| of_revision(set), |failed| of_rollback(set, &failed))
}

fn of_revision(set: &ClusterObjectSet) -> Summary {
    let reasons = [
        (Reason::PreconditionsNotMet, PRECONDITIONS_NOT_MET),
        (Reason::ProgressDeadlineExceeded, DEADLINE_EXCEEDED),
        (Reason::ObjectCollision, COLLISION),
        (Reason::ObjectFailed, OBJECT_FAILED),
        (Reason::InvalidSpecification, INVALID),
    ];
    let obstacle = reasons.into_iter().find(|(cause, _)| reports(set, *cause));
    let (reason, message) = match set.status.completed_at {
        Some(_) => (PROGRESSED, format!("Revision {} has rolled out.", set.name())),
        None => (obstacle.map_or(PROGRESSING, |(_, reason)| reason), describe(set)),
    };
    let ready_reason = if is_ready(set) { READY } else { NOT_READY };
    Summary { reason, message, ready_reason, ready_message: describe(set) }
}

fn of_rollback(set: &ClusterObjectSet, failed: &FailedTemplate) -> Summary {
    let (reason, outcome) = match set.status.completed_at {
        Some(_) => (ROLLED_BACK, "has restored"),
        None if has_failed(set) || reports(set, Reason::InvalidSpecification) => {
            (ROLLBACK_FAILED, "cannot restore")
        }
        None => (ROLLING_BACK, "is restoring"),
    };
    let FailedTemplate { revision, restored_revision, message: cause, .. } = failed;
    let (group, name) = (&set.spec.group, set.name());
    let mut message = format!(
        "Revision {group}-{revision} has failed: {cause} {name} {outcome} the content of {group}-{restored_revision}."
    );
    if !is_ready(set) {
        message = format!("{message} {}", describe(set));
    }
    Summary { reason, ready_reason: reason, ready_message: message.clone(), message }
}

/// What is wrong with the revision in one word, where the deployment's `reason` does not tell.
fn cause(set: &ClusterObjectSet, reason: &str) -> Option<String> {
    let of_set = &ready(set).filter(|ready| !ready.is_true())?.reason;
    let mut details = set.status.phases.iter().flat_map(|phase| &phase.object_details);
    let of_object = details.find_map(|object| {
        Some(&object.diagnostics.first()?.reason).filter(|code| !NOTES.contains(&code.as_str()))
    });
    match reason {
        PROGRESSED => Some(of_object.unwrap_or(of_set).clone()),
        PROGRESSING if reports(set, Reason::ObjectsNotReady) => {
            of_object.filter(|code| *code != Problem::PROBE_FAILED).cloned()
        }
        PROGRESSING => Some(of_set.clone()),
        _ => None,
    }
}

fn availability(active: &[&ClusterObjectSet], conditions: &Conditions) -> Condition {
    let (holds, reason, message) = match active.iter().rfind(|set| is_available(set)) {
        Some(set) => (true, "Available", format!("Revision {} is available.", set.name())),
        None if active.is_empty() => (false, "NoActiveRevision", "There is no active revision.".into()),
        None => (false, "Unavailable", "No active revision is ready.".into()),
    };
    conditions.make(Condition::AVAILABLE, holds, reason, &message)
}

/// Ready, or healthy while it hands over.
fn is_available(set: &ClusterObjectSet) -> bool {
    let healthy = set.status.completed_at.is_some() && set.status.healthy_objects == set.status.total_objects;
    is_ready(set) || (healthy && reports(set, Reason::Superseded))
}

fn describe(set: &ClusterObjectSet) -> String {
    let message = ready(set).map_or("The rollout is starting.", |ready| &ready.message);
    format!("Revision {}: {message}", set.name())
}
