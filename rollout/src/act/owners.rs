//! The patches by which a revision takes an object, or lets go of it.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    assess::{HandOver, Release, is_workload},
    desired::{
        Records, anchored, is_revision,
        meta::{self, controller_among},
    },
    observed::{Live, under_control_of},
    write::{OwnerChange, Patch, Trace},
};

/// One revision, and an object whose owners it changes.
pub struct Owner<'a> {
    pub set: &'a ClusterObjectSet,
    pub records: &'a Records,
    pub live: &'a Live,
}

impl Owner<'_> {
    pub fn anchor(&self) -> Patch {
        Patch::Anchor(self.live.version.clone(), self.anchored(self.live.owners.clone()))
    }

    pub fn take_control(&self) -> Patch {
        let controller =
            meta::as_written_by(self.set, meta::as_controller(self.set, &self.records.api_version));
        let owners = self.anchored(under_control_of(&self.live.owners, controller));
        Patch::TakeControl(self.live.version.clone(), owners)
    }

    pub fn hand_over(&self, terms: HandOver) -> Patch {
        let HandOver { next_owner, declared_by, mark_kept, unchanged_in } = terms;
        let (mut owners, is_other) = (self.other_owners(), next_owner.group != self.records.group);
        let reason =
            (is_other || next_owner.revision.is_none()).then(|| format!("{} declares it", next_owner.group));
        if let Some(controller) = next_owner.revision {
            owners = under_control_of(&owners, meta::as_written_by(self.set, controller));
        }
        let new_group = is_other.then_some(next_owner.group);
        self.disown(OwnerChange {
            owners,
            reason,
            new_group,
            declared_by: Some(declared_by),
            mark_kept,
            unchanged_in,
            ..Default::default()
        })
    }

    pub fn release(&self, release: Release) -> Patch {
        let mut owners = self.other_owners();
        let (reason, trace, mark_kept) = match release {
            Release::NotInControl => (None, Trace::Unchanged, None),
            Release::Spared { reason, mark_kept } => {
                let is_shared = controller_among(&owners).is_some_and(is_revision);
                (Some(reason), if is_shared { Trace::Unchanged } else { Trace::Released }, mark_kept)
            }
            Release::Copy => (Some("no revision declares it".into()), Trace::Erased, None),
            Release::Claim { reason, outlives_owner, is_discarded } => {
                owners.retain(|owner| !(outlives_owner && is_workload(owner)));
                let trace = Trace::ReleasedClaim {
                    group: self.records.group.clone(),
                    revision: self.set.spec.revision,
                    discarded_by: is_discarded.then(|| meta::uid(&self.set.metadata).into()),
                };
                (Some(reason), trace, None)
            }
        };
        self.disown(OwnerChange { owners, reason, trace, mark_kept, ..Default::default() })
    }

    fn disown(&self, owner_change: OwnerChange) -> Patch {
        let (version, owners) = (self.live.version.clone(), self.anchored(owner_change.owners));
        Patch::Disown(OwnerChange { version, owners, ..owner_change }.into())
    }

    /// The anchor stays for as long as any revision does.
    fn anchored(&self, owners: Vec<OwnerReference>) -> Vec<OwnerReference> {
        anchored(&self.live.id, owners, &self.records.anchor)
    }

    /// The owners without this revision. Siblings that no longer exist go too.
    fn other_owners(&self) -> Vec<OwnerReference> {
        let is_gone = |owner: &OwnerReference| {
            self.records.would_include(owner) && self.records.member(&owner.uid).is_none()
        };
        let uid = meta::uid(&self.set.metadata);
        self.live.owners.iter().filter(|owner| owner.uid != uid && !is_gone(owner)).cloned().collect()
    }
}
