//! Tells an install from a recovery. With its records lost, a group starts at revision 1 again, although its objects
//! are running. The install's hooks would then set up anew what is in use.

use crate::{
    assess::{Problem, RevisionTask, Situation, Task, Work},
    desired::{Keep, Manifest, Occasion, Records, is_revision},
    observed::{Cache, Live},
    state::Revision,
};

/// Why the occasion of a revision's hooks is not settled.
pub enum UnsettledOccasion {
    /// Its group's objects are running, which has yet to be noted on the set.
    IsRecovery,
    /// Some of its objects have yet to be read.
    Reading(Option<Problem>),
}

impl UnsettledOccasion {
    /// `None` once the revision may write.
    pub fn of(revision: &Revision, may_write: bool, situation: &Situation, work: &mut Work) -> Option<Self> {
        let (Revision { set, content, .. }, Situation { records, cache, .. }) = (revision, situation);
        let is_install = set.status.completed_at.is_none() && Occasion::of(set) == Occasion::Install;
        if !is_install || content.manifests().all(|manifest| manifest.hook.is_none()) {
            return None;
        }
        let mut lives = content.manifests().filter_map(|manifest| cache.live(&manifest.id));
        if lives.any(|live| is_left_running(live, records)) {
            work.revision.push(RevisionTask::NoteRecovery);
            return Some(Self::IsRecovery);
        }
        may_write.then(|| Self::read_ahead(revision, cache, work))?
    }

    /// Has every object read, if a hook comes before some of them. Otherwise the rollout meets them in time.
    fn read_ahead(revision: &Revision, cache: &Cache, work: &mut Work) -> Option<Self> {
        let Revision { content, requests, .. } = revision;
        let phases = || content.phases.iter().map(|phase| phase.iter().flatten());
        let first_hook = phases().position(|mut phase| phase.any(|each| each.hook.is_some()))?;
        phases().skip(first_hook).flatten().find(|each| each.hook.is_none())?;
        let (mut is_reading, mut fault) = (false, None);
        for Manifest { id, type_, .. } in content.manifests() {
            let is_unread = cache.resource(type_).is_some() && !cache.objects.contains_key(id);
            if is_unread {
                work.add(id, type_, Task::Read);
                fault = requests.fault(id).or(fault);
            }
            is_reading |= is_unread || cache.is_discovering(type_);
        }
        is_reading.then(|| Self::Reading(fault.map(Problem::of)))
    }
}

/// Whether an object of the group has outlived its revision other than as the data of an uninstall.
fn is_left_running(live: &Live, records: &Records) -> bool {
    let has_revision =
        live.owners.iter().any(|owner| is_revision(owner) && records.member(&owner.uid).is_some());
    let is_the_groups = live.group.as_deref() == Some(&*records.group) && live.revision.is_some();
    let was_kept = !live.is_anchored
        && !live.id.is_workload()
        && (live.released_by().is_some() || live.keep == Keep::Always);
    is_the_groups && live.is_written_by_us && !has_revision && !live.is_terminating() && !was_kept
}
