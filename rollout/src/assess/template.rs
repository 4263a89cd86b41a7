//! Whether a deployment's template has its revision, and which to create next.

use jiff::Timestamp;
use objectset_openapi::{
    limits,
    progress::{INVALID, PRECONDITIONS_NOT_MET, PROGRESSING},
    v1::{ClusterObjectSet, ObservedPhase},
};

use crate::{
    assess::{Approval, Decision, TemplateState},
    base::Failure,
    desired::{
        Index, Records, has_failed, is_active, is_rollback,
        meta::{controller_uid, is_deleting},
    },
    state::{Deployment, Group, RecordWrites, WritePurpose},
};

/// Where a deployment's template stands.
pub struct TemplateStage<'a> {
    pub progress: Progress<'a>,
    /// The sets that have no controller, and that the deployment is to adopt.
    pub orphans: Vec<&'a ClusterObjectSet>,
    /// An adoption is under way, and has not failed.
    pub is_adopting: bool,
    pub next: Option<NextRevision<'a>>,
    /// While the template needs approval, and has no revision.
    pub approval: Option<Approval>,
}

/// The revision to create.
pub struct NextRevision<'a> {
    pub number: i64,
    /// If it is a rollback: the revision that has failed, and the one to restore.
    pub rollback: Option<(&'a ClusterObjectSet, &'a ClusterObjectSet)>,
    /// The content that was approved, if that was needed.
    pub approved: Option<Vec<ObservedPhase>>,
}

/// What the deployment's status is to tell of.
pub enum Progress<'a> {
    Revision(&'a ClusterObjectSet),
    /// Its revision is about to be created or adopted.
    Imminent,
    /// Its plan is about to be known.
    Planning,
    /// It gets no revision for now, with this reason and message.
    Held(&'static str, String),
}

impl<'a> TemplateStage<'a> {
    pub fn of(
        deployment: &Deployment,
        group: &Group,
        records: &'a Records,
        index: &Index,
        now: Timestamp,
    ) -> Self {
        let (live, writes) = (records.live_deployment().is_some(), &group.writes);
        let is_orphan = |set: &&ClusterObjectSet| {
            live && controller_uid(&set.metadata).is_none() && !is_deleting(&set.metadata)
        };
        let orphans = Vec::from_iter(deployment.revisions(records).filter(is_orphan));
        let is_adopting = orphans.iter().any(|set| writes.fault(set.name(), WritePurpose::Adopt).is_none());
        let number = deployment.highest_number(records).unwrap_or(0).saturating_add(1);
        let create =
            |rollback, approved| next_revision(NextRevision { number, rollback, approved }, records, writes);
        let (current, needs_approval) = (deployment.current(records), deployment.object.needs_approval());
        // A template that has yet to be approved does not take the place of the revision that runs.
        let newest = || deployment.revisions(records).rfind(|set| is_active(set)).filter(|_| needs_approval);
        let may_act = live && !is_adopting && records.pause().is_none();
        let failed = current.or_else(newest).filter(|set| may_act && has_failed(set) && !is_rollback(set));
        let mut approval = None;
        let (progress, next) = match (current, failed.zip(deployment.fallback(records))) {
            (_, rollback @ Some(_)) => create(rollback, None),
            (Some(set), None) => (Progress::Revision(set), None),
            _ if !live => (Progress::Held(PROGRESSING, "The deployment is being deleted.".into()), None),
            _ if needs_approval && !is_adopting => {
                let (stage, decision) = Approval::of(deployment, number, group, records, index, now);
                approval = Some(stage);
                match decision {
                    Decision::Approved(content) => create(None, Some(content)),
                    Decision::Planning => (Progress::Planning, None),
                    Decision::Held(reason, message) => (Progress::Held(reason, message), None),
                }
            }
            _ if records.pause().is_some() => {
                (Progress::Held(PROGRESSING, "The template has no revision yet.".into()), None)
            }
            _ if is_adopting => (Progress::Imminent, None),
            _ => create(None, None),
        };
        Self { progress, orphans, is_adopting, next, approval }
    }

    pub fn state(&self) -> TemplateState {
        match self.progress {
            Progress::Revision(_) => TemplateState::HasRevision,
            Progress::Imminent => TemplateState::Imminent,
            _ if self.approval.is_some() => TemplateState::Unapproved,
            Progress::Planning | Progress::Held(..) => TemplateState::Held,
        }
    }
}

fn next_revision<'a>(
    next: NextRevision<'a>,
    records: &Records,
    writes: &RecordWrites,
) -> (Progress<'a>, Option<NextRevision<'a>>) {
    if next.number > limits::REVISION {
        let message = format!(
            "No revision can follow {}, the highest number. Restore the template, or use a deployment of another name.",
            limits::REVISION
        );
        return (Progress::Held(INVALID, message), None);
    }
    let name = format!("{}-{}", records.group, next.number);
    let progress = match writes.fault(&name, WritePurpose::Create).and_then(Failure::message) {
        Some(cause) => {
            Progress::Held(PRECONDITIONS_NOT_MET, format!("Cannot create revision {name}: {cause}"))
        }
        None => Progress::Imminent,
    };
    (progress, Some(next))
}
