//! Whether a deployment's template has its revision, and which to create next.

use objectset_openapi::{
    limits,
    progress::{INVALID, PRECONDITIONS_NOT_MET, PROGRESSING},
    v1::ClusterObjectSet,
};

use crate::{
    assess::TemplateState,
    base::Failure,
    desired::{
        Records, has_failed, is_rollback,
        meta::{controller_uid, is_deleting},
    },
    state::{Deployment, RecordWrites, WritePurpose},
};

/// Where a deployment's template stands.
pub struct TemplateStage<'a> {
    pub progress: Progress<'a>,
    /// The sets that have no controller, and that the deployment is to adopt.
    pub orphans: Vec<&'a ClusterObjectSet>,
    /// An adoption is under way, and has not failed.
    pub is_adopting: bool,
    pub next: Option<NextRevision<'a>>,
}

/// The revision to create.
pub struct NextRevision<'a> {
    pub number: i64,
    /// If it is a rollback: the revision that has failed, and the one to restore.
    pub rollback: Option<(&'a ClusterObjectSet, &'a ClusterObjectSet)>,
}

/// What the deployment's status is to tell of.
pub enum Progress<'a> {
    Revision(&'a ClusterObjectSet),
    /// Its revision is about to be created or adopted.
    Imminent,
    /// It gets no revision for now, with this reason and message.
    Held(&'static str, String),
}

impl<'a> TemplateStage<'a> {
    pub fn of(deployment: &Deployment, records: &'a Records, writes: &RecordWrites) -> Self {
        let live = records.live_deployment().is_some();
        let is_orphan = |set: &&ClusterObjectSet| {
            live && controller_uid(&set.metadata).is_none() && !is_deleting(&set.metadata)
        };
        let orphans = Vec::from_iter(deployment.revisions(records).filter(is_orphan));
        let is_adopting = orphans.iter().any(|set| writes.fault(set.name(), WritePurpose::Adopt).is_none());
        let create = |rollback| {
            next_revision(deployment.highest_number(records).unwrap_or(0), rollback, records, writes)
        };
        let (progress, next) = match (deployment.current(records), records.pause()) {
            (Some(set), None) if live && !is_adopting && has_failed(set) && !is_rollback(set) => {
                match deployment.fallback(records) {
                    Some(good) => create(Some((set, good))),
                    None => (Progress::Revision(set), None),
                }
            }
            (Some(set), _) => (Progress::Revision(set), None),
            _ if !live => (Progress::Held(PROGRESSING, "The deployment is being deleted.".into()), None),
            (None, Some(_)) => {
                (Progress::Held(PROGRESSING, "The template has no revision yet.".into()), None)
            }
            _ if is_adopting => (Progress::Imminent, None),
            (None, None) => create(None),
        };
        Self { progress, orphans, is_adopting, next }
    }

    pub fn state(&self) -> TemplateState {
        match self.progress {
            Progress::Revision(_) => TemplateState::HasRevision,
            Progress::Imminent => TemplateState::Imminent,
            Progress::Held(..) => TemplateState::Held,
        }
    }
}

fn next_revision<'a>(
    highest: i64,
    rollback: Option<(&'a ClusterObjectSet, &'a ClusterObjectSet)>,
    records: &Records,
    writes: &RecordWrites,
) -> (Progress<'a>, Option<NextRevision<'a>>) {
    if highest >= limits::REVISION {
        let message = format!(
            "No revision can follow {}, the highest number. Restore the template, or use a deployment of another name.",
            limits::REVISION
        );
        return (Progress::Held(INVALID, message), None);
    }
    let name = format!("{}-{}", records.group, highest + 1);
    let progress = match writes.fault(&name, WritePurpose::Create).and_then(Failure::message) {
        Some(cause) => {
            Progress::Held(PRECONDITIONS_NOT_MET, format!("Cannot create revision {name}: {cause}"))
        }
        None => Progress::Imminent,
    };
    (progress, Some(NextRevision { number: highest + 1, rollback }))
}
