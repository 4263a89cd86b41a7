//! Adds the root cause to an object that is not healthy, and tells whether it has failed for good.

use std::sync::Arc;

use jiff::Timestamp;
use objectset_openapi::v1::HealthChecks;

use crate::{
    assess::{
        FIRST_REPORT, Facts, MissingFact, NO_VOLUMES, Problem, RevisionTask, Situation, Task, Verdict, Work,
        gate::gate,
    },
    base::{Identity, ObjectType, Reason},
    desired::reports,
    observed::{CachedObject, Health, Live},
    state::{Inspection, Revision},
};

/// The unhealthy objects of one revision whose pods are looked at.
const MOST_DIAGNOSED: usize = 10;

/// One pass over the unhealthy objects of a revision.
pub struct Diagnosis<'a> {
    revision: &'a Revision,
    now: Timestamp,
    /// How many more objects may be looked into.
    room: usize,
}

impl<'a> Diagnosis<'a> {
    /// A revision that `is_overtaken` leaves the looking to its successor.
    pub fn new(revision: &'a Revision, is_overtaken: bool, now: Timestamp) -> Self {
        Self { revision, now, room: if is_overtaken { 0 } else { MOST_DIAGNOSED } }
    }

    /// All that is known of the problem of an object that is as declared. `None` until a look has been taken again.
    pub fn explain(
        &mut self,
        mut problem: Problem,
        cached: &CachedObject,
        type_: &Arc<ObjectType>,
        may_fail: bool,
        work: &mut Work,
    ) -> Option<Problem> {
        let Some(live) = &cached.live else { return Some(problem) };
        let (id, mut failure) = (&live.id, may_fail.then(|| self.failure(live, cached, work)).flatten());
        if self.room > 0 && (id.is_workload() || id.is_job() || id.is_claim()) {
            self.room -= 1;
            let known = self.revision.inspections.get(id);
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
                return None;
            }
            failure.take_if(|_| lacks_look && !reports(&self.revision.set, Reason::ObjectFailed));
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
        Some(problem)
    }

    /// How the object has failed, if it has.
    fn failure(&self, live: &Live, cached: &CachedObject, work: &mut Work) -> Option<String> {
        if let Some(reason) = &live.failure {
            return Some(format!("it has failed ({reason})"));
        }
        let applied = cached.applied_by(self.revision.uid());
        if let Some(Health::Stalled(why)) = live
            .health
            .as_deref()
            .filter(|_| self.revision.set.spec.health_checks != Some(HealthChecks::None))
        {
            // Until its operator has answered our write, that may be about the earlier manifest.
            let unanswered = applied.filter(|applied| applied.order == live.version.order());
            return unanswered
                .is_none_or(|applied| work.has_come(applied.at + FIRST_REPORT))
                .then(|| why.clone());
        }
        // A Deployment goes on reporting an earlier revision's timeout until its pods change.
        let created = self
            .revision
            .set
            .metadata
            .creation_timestamp
            .as_ref()
            .map_or(Timestamp::UNIX_EPOCH, |time| time.0);
        let since = applied.map_or(created, |applied| applied.at);
        let patience = live.overdue_after?;
        (reports(&self.revision.set, Reason::ObjectFailed)
            || work.has_come(since.checked_add(patience).ok()?))
        .then(|| format!("it has made no progress for {} s (progressDeadlineSeconds)", patience.as_secs()))
    }

    /// Whether the stored status gives a root cause for an object of this name.
    fn has_explained(&self, id: &Identity) -> bool {
        let mut details = self.revision.set.status.phases.iter().flat_map(|phase| &phase.object_details);
        details.any(|detail| detail.name == id.name && detail.diagnostics.len() > 1)
    }
}

/// Adds the deletion of each pod that keeps an inspected StatefulSet from getting to its template.
pub fn delete_stuck_pods(revision: &Revision, Situation { index, records, .. }: &Situation, work: &mut Work) {
    let inspected =
        work.objects.iter().filter(|(.., task)| matches!(task, Task::Diagnose { .. } | Task::Inspect(_)));
    let stuck = inspected.filter_map(|(id, type_, _)| {
        Some((id.clone(), type_.clone(), revision.inspections.get(id)?.stuck_pod()?))
    });
    for (id, type_, pod) in Vec::from_iter(stuck) {
        let facts = Facts::of_dropped(pod.keep, index.declared_by(&records.group, pod.id.clone(), None));
        let superfluous = Some("it holds up the update of its StatefulSet");
        match gate(&Facts { superfluous, volumes: NO_VOLUMES, ..facts }) {
            Verdict::Delete(deletion) => work.add(&id, &type_, Task::DeleteStuckPod(deletion)),
            Verdict::Wait(MissingFact::Declarations(undecided)) => {
                work.revision.push(RevisionTask::AwaitOtherGroups(undecided.reviews))
            }
            _ => {}
        }
    }
}
