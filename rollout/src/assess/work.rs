//! What is to be done for a revision now. An assessment only lists it.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;

use crate::{
    assess::{Deletion, HandOver, Obstacle, Release},
    base::{ObjectId, ObjectType},
    desired::{Occasion, PendingReviews, inventory::Entry},
    observed::{Cache, Hint},
    write::ApplyOptions,
};

/// What to do about one object, whose turn has come.
pub enum Task {
    /// Look for its kind again.
    Discover,
    /// Read it as the revision's account.
    Read,
    /// Read it with the server's rights, as the watches do. A teardown must be able to find that nothing is left,
    /// although the account has gone with its namespace.
    Observe,
    /// Read it from time to time, since no watch reports it.
    Poll,
    /// List what it holds.
    Survey {
        with_owners: bool,
    },
    /// Look for the claims and volumes that it owns.
    FindVolumes,
    /// Run its probes elsewhere.
    Probe,
    /// Ask the cluster for what its health check needs.
    Ask(Hint),
    /// Look at its pods for a root cause.
    Diagnose {
        failed_at: Option<Timestamp>,
        is_urgent: bool,
    },
    /// Keep an eye on its pods during a soak, and look at them at this time.
    Inspect(Option<Timestamp>),
    Apply {
        options: Arc<ApplyOptions>,
        dry_run: bool,
        repair: bool,
    },
    GrowClaims,
    /// Add the anchor to its owners.
    Anchor,
    TakeControl,
    RetainClaims,
    HandOver(Box<HandOver>),
    Release(Release),
    Delete(Box<Deletion>),
    /// Delete the pod that holds it up.
    DeleteStuckPod(Box<Deletion>),
    /// Forget its failures, since it needs nothing more.
    Settle,
    /// Count it as a Job that has run for this revision.
    CountRun,
    /// The same for one that has run for an older revision, and is gone.
    InheritRun,
    /// Start the wait before an aggregated ClusterRole is read once more.
    NoteRoleGone,
}

/// What to do about the revision as a whole.
pub enum RevisionTask {
    /// Note on the set that its dependencies are Ready.
    NoteStart,
    /// Note on the set that its group's objects were running already.
    NoteRecovery,
    /// Note on the set that the hooks of this part of an uninstall have finished.
    NoteHooksDone(Occasion),
    /// Note on the set that it looks after these hooks of earlier revisions.
    InheritHooks(Vec<Entry>),
    /// Remember the objects that it is replacing or is about to, by their digests.
    Replacing(BTreeSet<String>),
    /// Remember since when it has been ready, and when its soak was last disturbed.
    Soak { ready_since: Option<Timestamp>, disturbed_at: Option<Timestamp> },
    /// Search the cluster for the objects that it owns.
    FindDependents,
    /// Search the cluster for what the group has released.
    FindReleased,
    /// Look again soon, since it waits for other groups, which may need these reviews first.
    AwaitOtherGroups(Option<Box<PendingReviews>>),
}

/// The tasks of one revision.
pub struct Work {
    now: Timestamp,
    pub objects: Vec<(ObjectId, Arc<ObjectType>, Task)>,
    pub revision: Vec<RevisionTask>,
    /// When time alone will change the assessment.
    pub wake: Option<Timestamp>,
}

impl Work {
    pub fn new(now: Timestamp) -> Self {
        Self { now, objects: Vec::new(), revision: Vec::new(), wake: None }
    }

    pub fn add(&mut self, id: &ObjectId, type_: &Arc<ObjectType>, task: Task) {
        self.objects.push((id.clone(), type_.clone(), task));
    }

    /// Has the object polled, if no watch reports it.
    pub fn poll(&mut self, id: &ObjectId, type_: &Arc<ObjectType>, cache: &Cache) {
        if cache.resource(type_).is_some_and(|resource| cache.is_unwatched(id, resource)) {
            self.add(id, type_, Task::Poll);
        }
    }

    /// Has the revision look again soon, if no event would tell that the obstacle has gone. Returns whether that is so.
    pub fn await_other_groups(&mut self, obstacle: &Obstacle) -> bool {
        let reviews = match obstacle {
            Obstacle::Declarations(undecided) => undecided.reviews.clone(),
            Obstacle::Fact(_) => None,
            _ => return false,
        };
        self.revision.push(RevisionTask::AwaitOtherGroups(reviews));
        true
    }

    /// Whether `time` has come. If not, the revision is assessed again then.
    pub fn has_come(&mut self, time: Timestamp) -> bool {
        self.wake = self.wake.into_iter().chain((time > self.now).then_some(time)).min();
        time <= self.now
    }
}
