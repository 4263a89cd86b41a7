//! Adds the root cause to an object that fails its probes, and tells whether it has failed for good.

use std::sync::Arc;

use jiff::Timestamp;
use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    assess::{
        Facts, MissingFact, NO_VOLUMES, Problem, RevisionTask, Situation, State, Task, Verdict, Work,
        gate::gate,
    },
    base::{Identity, ObjectType, Reason},
    desired::{meta, reports},
    observed::{CachedObject, Live},
    state::{Inspection, Inspections, Revision},
};

/// The unhealthy objects of one revision whose pods are looked at.
const MOST_DIAGNOSED: usize = 10;

/// One pass over the unhealthy objects of a revision.
pub struct Diagnosis<'a> {
    set: &'a ClusterObjectSet,
    inspections: &'a Inspections,
    now: Timestamp,
    /// How many more objects may be looked into.
    room: usize,
}

impl<'a> Diagnosis<'a> {
    /// A revision that `is_overtaken` leaves the looking to its successor.
    pub fn new(Revision { set, inspections, .. }: &'a Revision, is_overtaken: bool, now: Timestamp) -> Self {
        Self { set, inspections, now, room: if is_overtaken { 0 } else { MOST_DIAGNOSED } }
    }

    /// The state of an object that is as declared, but has this problem.
    pub fn explain(
        &mut self,
        mut problem: Problem,
        cached: &CachedObject,
        type_: &Arc<ObjectType>,
        work: &mut Work,
    ) -> State {
        let Some(live) = &cached.live else { return State::Problem(problem) };
        let (id, mut failure) = (&live.id, self.failure(live, cached, work));
        if self.room > 0 && (id.is_workload() || id.is_job() || id.is_claim()) {
            self.room -= 1;
            let known = self.inspections.get(id);
            let taken_at = known.and_then(|known| known.taken_at);
            let failed_at =
                failure.as_ref().map(|_| known.and_then(|known| known.failed_at).unwrap_or(self.now));
            // A failure may start a rollback, which removes the evidence. So it waits for one more look.
            let lacks_look = taken_at < failed_at;
            // After a restart, status must not lose the cause for a moment.
            let is_forgotten = taken_at.is_none() && self.has_explained(id);
            problem.root = known.and_then(Inspection::cause);
            work.add(id, type_, Task::Diagnose { failed_at, is_urgent: lacks_look || is_forgotten });
            if is_forgotten {
                return State::Working;
            }
            failure.take_if(|_| lacks_look && !reports(self.set, Reason::ObjectFailed));
        }
        match failure {
            // A hook's problem tells of its failure already.
            Some(_) if problem.code == Problem::HOOK_FAILED => problem.reason = Reason::ObjectFailed,
            Some(message) => {
                problem =
                    Problem { root: problem.root, ..Problem::new(Reason::ObjectFailed, "Failed", message) }
            }
            None => {}
        }
        State::Problem(problem)
    }

    /// How the object has failed, if it has.
    fn failure(&self, live: &Live, cached: &CachedObject, work: &mut Work) -> Option<String> {
        if let Some(reason) = &live.failure {
            return Some(format!("it has failed ({reason})"));
        }
        // A Deployment goes on reporting an earlier revision's timeout until its pods change.
        let created =
            self.set.metadata.creation_timestamp.as_ref().map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let since = cached.applied_by(meta::uid(&self.set.metadata)).map_or(created, |applied| applied.at);
        let patience = live.overdue_after?;
        (reports(self.set, Reason::ObjectFailed) || work.has_come(since.checked_add(patience).ok()?)).then(
            || format!("it has made no progress for {} s (progressDeadlineSeconds)", patience.as_secs()),
        )
    }

    /// Whether the stored status gives a root cause for an object of this name.
    fn has_explained(&self, id: &Identity) -> bool {
        let mut details = self.set.status.phases.iter().flat_map(|phase| &phase.object_details);
        details.any(|detail| detail.name == id.name && detail.diagnostics.len() > 1)
    }
}

/// Adds the deletion of each broken pod that keeps an inspected StatefulSet from going back to its template.
pub fn delete_stuck_pods(revision: &Revision, Situation { index, records, .. }: &Situation, work: &mut Work) {
    let inspected =
        work.objects.iter().filter(|(.., task)| matches!(task, Task::Diagnose { .. } | Task::Inspect(_)));
    let stuck = inspected.filter_map(|(id, type_, _)| {
        Some((id.clone(), type_.clone(), revision.inspections.get(id)?.findings.stuck_pod.as_ref()?))
    });
    for (id, type_, pod) in Vec::from_iter(stuck) {
        let facts = Facts::of_dropped(pod.keep, index.declared_by(&records.group, pod.id.clone(), None));
        let superfluous = Some("it is broken, and holds up the rollback of its StatefulSet");
        match gate(&Facts { superfluous, volumes: NO_VOLUMES, ..facts }) {
            Verdict::Delete(deletion) => work.add(&id, &type_, Task::DeleteStuckPod(deletion)),
            Verdict::Wait(MissingFact::Declarations(undecided)) => {
                work.revision.push(RevisionTask::AwaitOtherGroups(undecided.reviews))
            }
            _ => {}
        }
    }
}
