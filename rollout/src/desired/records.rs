//! How the records of a group relate to each other.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use k8s_openapi::{Resource as _, apimachinery::pkg::apis::meta::v1::OwnerReference};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition, DriftPolicy, LifecycleState, split_set_name},
};

use crate::{
    base::Reason,
    desired::{
        Keep,
        meta::{self, controller_uid, is_deleting},
    },
};

/// The garbage collector's finalizer for the policy Orphan.
const ORPHAN: &str = "orphan";
/// The annotations that steer a teardown, or the making of a revision.
const STEERING: [&str; 8] = [
    keys::PAUSED,
    keys::KEEP,
    keys::DEPLOYMENT_KEEP,
    keys::DISCARD,
    keys::ORPHANING,
    keys::RETRY,
    keys::APPROVED,
    keys::UNDO,
];

/// Whether the set maintains its objects: it is neither archived nor being deleted.
pub fn is_active(set: &ClusterObjectSet) -> bool {
    set.spec.lifecycle_state == LifecycleState::Active && !is_deleting(&set.metadata)
}

/// The set's `Ready` condition.
pub fn ready(set: &ClusterObjectSet) -> Option<&Condition> {
    Condition::find(&set.status.conditions, Condition::READY)
}

/// Whether the set's `Ready` condition has this reason.
pub fn reports(set: &ClusterObjectSet, reason: Reason) -> bool {
    ready(set).is_some_and(|ready| ready.reason == reason.name())
}

/// Whether the set has reported the end of its teardown.
pub fn is_torn_down(set: &ClusterObjectSet) -> bool {
    !is_active(set) && reports(set, Reason::Archived)
}

/// Whether the set is only history: it is torn down, has said so, and stays. No decision reads its phases.
pub fn is_dormant(set: &ClusterObjectSet) -> bool {
    is_torn_down(set)
        && !is_deleting(&set.metadata)
        && ready(set).is_some_and(|ready| ready.observed_generation == set.metadata.generation)
}

/// Whether the set is being deleted with the policy Orphan.
pub fn is_orphaning(set: &ClusterObjectSet) -> bool {
    let noted = keys::annotation(&set.metadata, keys::ORPHANING) == Some("true");
    is_deleting(&set.metadata) && (noted || meta::has_finalizer(&set.metadata, ORPHAN))
}

/// Whether any of the set's manifests is in a Secret.
pub fn has_references(set: &ClusterObjectSet) -> bool {
    set.phases().iter().flat_map(|phase| &phase.objects).any(|entry| entry.reference.is_some())
}

/// The records of a group, as one reconciliation sees them.
pub struct Records {
    pub group: Arc<str>,
    pub api_version: Arc<str>,
    /// The UID of the [anchor](super::anchor).
    pub anchor: Arc<str>,
    pub deployment: Option<Arc<ClusterObjectDeployment>>,
    /// Oldest first.
    pub sets: Vec<Arc<ClusterObjectSet>>,
}

impl Records {
    /// The set with this UID.
    pub fn member(&self, uid: &str) -> Option<&ClusterObjectSet> {
        self.sets.iter().map(Arc::as_ref).find(|set| meta::uid(&set.metadata) == uid)
    }

    /// The active sets, oldest first.
    pub fn active(&self) -> impl DoubleEndedIterator<Item = &ClusterObjectSet> {
        self.sets.iter().map(Arc::as_ref).filter(|set| is_active(set))
    }

    /// The uid of the deployment, unless it is being deleted.
    pub fn live_deployment(&self) -> Option<&str> {
        self.deployment.as_ref().map(|each| &each.metadata).filter(|meta| !is_deleting(meta)).map(meta::uid)
    }

    /// Whether the owner would be a member if it existed.
    pub fn would_include(&self, owner: &OwnerReference) -> bool {
        let named_so = owner.name == *self.group
            || split_set_name(&owner.name).is_some_and(|(group, _)| group == &*self.group);
        named_so && owner.kind == ClusterObjectSet::KIND && owner.api_version == *self.api_version
    }

    /// A sentence that says so, if the group is paused.
    pub fn pause(&self) -> Option<String> {
        let deployment = self.deployment.iter().map(|each| (ClusterObjectDeployment::KIND, &each.metadata));
        let mut records =
            deployment.chain(self.sets.iter().map(|set| (ClusterObjectSet::KIND, &set.metadata)));
        let (kind, meta) = records.find(|(_, meta)| keys::is_paused(meta))?;
        let name = meta.name.as_ref()?;
        Some(format!("The group is paused by the annotation {} on {kind} {name}.", keys::PAUSED))
    }

    /// Whether the set has completed, and is to leave drift as it is.
    pub fn reports_drift(&self, set: &ClusterObjectSet) -> bool {
        let policy = self.deployment.as_ref().and_then(|each| each.spec.drift_policy);
        policy == Some(DriftPolicy::Report) && set.status.completed_at.is_some() && is_active(set)
    }

    /// The newest active sibling after `set`, but none that belongs to another owner.
    pub fn successor(&self, set: &ClusterObjectSet) -> Option<&ClusterObjectSet> {
        let owner = controller_uid(&set.metadata);
        let related =
            |other: &ClusterObjectSet| owner.zip(controller_uid(&other.metadata)).is_none_or(|(a, b)| a == b);
        self.active().rfind(|other| other.spec.revision > set.spec.revision && related(other))
    }

    /// Whether no set of the group has a higher number.
    pub fn is_newest(&self, set: &ClusterObjectSet) -> bool {
        self.sets.last().is_some_and(|newest| newest.spec.revision == set.spec.revision)
    }

    /// Whether a newer sibling has completed, which archives `set`.
    pub fn is_replaced(&self, set: &ClusterObjectSet) -> bool {
        let owner = controller_uid(&set.metadata);
        let mut newer = self.active().filter(|other| other.spec.revision > set.spec.revision);
        newer.any(|other| {
            other.status.completed_at.is_some()
                && (owner.is_none() || owner == controller_uid(&other.metadata))
        })
    }

    /// Whether the set's teardown is running, or about to.
    pub fn is_leaving(&self, set: &ClusterObjectSet) -> bool {
        is_deleting(&set.metadata) || self.is_uninstalling(set) || (!is_active(set) && self.pause().is_none())
    }

    /// Whether the garbage collector is about to delete the set, since its deployment was deleted.
    pub fn is_uninstalling(&self, set: &ClusterObjectSet) -> bool {
        self.has_lost_deployment(set) && !self.is_orphaning_deployment()
    }

    fn is_orphaning_deployment(&self) -> bool {
        let deployment = self.deployment.as_ref().map(|each| &each.metadata);
        deployment.is_some_and(|each| is_deleting(each) && meta::has_finalizer(each, ORPHAN))
    }

    /// Whether the whole group is going. If any of it stays, a teardown is part of an upgrade or a rollback.
    pub fn is_uninstall(&self) -> bool {
        let stays =
            |set: &Arc<ClusterObjectSet>| is_orphaning(set) || (is_active(set) && !self.is_uninstalling(set));
        self.live_deployment().is_none() && !self.is_orphaning_deployment() && !self.sets.iter().any(stays)
    }

    /// What the annotations of the records ask for all of the set's objects. `"true"` outweighs all else, and the
    /// deployment has the say over its revisions.
    pub fn keep_all(&self, set: &ClusterObjectSet) -> Keep {
        let deployment = self.deployment.as_ref().map(|each| &each.metadata);
        let current = deployment.map(|each| Keep::of_record(each, keys::KEEP)).unwrap_or_default();
        let is_its_own =
            deployment.is_some_and(|each| controller_uid(&set.metadata) == Some(meta::uid(each)));
        let of_deployment =
            if is_its_own { current } else { Keep::of_record(&set.metadata, keys::DEPLOYMENT_KEEP) };
        let from_this_on = self.sets.iter().filter(|each| each.spec.revision >= set.spec.revision);
        let of_revisions =
            from_this_on.map(|each| Keep::of_record(&each.metadata, keys::KEEP)).max().unwrap_or_default();
        match of_deployment {
            _ if [current, of_revisions].contains(&Keep::Always) => Keep::Always,
            Keep::Unset => of_revisions,
            keep_annotation => keep_annotation,
        }
    }

    /// Whether the set is part of an uninstall that is to leave no data.
    pub fn deletes_data(&self, set: &ClusterObjectSet) -> bool {
        self.keep_all(set) == Keep::Never && self.is_uninstall()
    }

    /// Whether the deployment's current generation gives up the data in the object with this UID. A
    /// rollback takes that back.
    pub fn discards(&self, uid: &str) -> bool {
        let listed = || {
            let metadata = &self.deployment.as_ref()?.metadata;
            let (generation, uids) = keys::annotation(metadata, keys::DISCARD)?.split_once(':')?;
            Some(generation.parse().ok() == metadata.generation && uids.split(',').any(|each| each == uid))
        };
        listed() == Some(true) && !self.active().next_back().is_some_and(is_rollback)
    }

    /// A hash of all that a destructive decision rests on: which records there are, their specs, their
    /// controllers, whether they are being deleted, and the annotations that steer them.
    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let deployment = self.deployment.iter().map(|each| &each.metadata);
        for each in deployment.chain(self.sets.iter().map(|set| &set.metadata)) {
            (&each.uid, each.generation, controller_uid(each), is_deleting(each)).hash(&mut hasher);
            let steering = STEERING.map(|key| keys::annotation(each, key));
            (steering, meta::has_finalizer(each, ORPHAN)).hash(&mut hasher);
        }
        hasher.finish()
    }

    /// Whether the set's deployment is going or gone, so that the garbage collector is about to act on it.
    pub fn has_lost_deployment(&self, set: &ClusterObjectSet) -> bool {
        meta::controller(&set.metadata).is_some_and(|owner| {
            (owner.kind.as_str(), owner.name.as_str()) == (ClusterObjectDeployment::KIND, &*self.group)
                && owner.api_version == *self.api_version
                && self.live_deployment() != Some(&owner.uid)
        })
    }
}

/// Whether the set restores earlier content after a failure.
pub fn is_rollback(set: &ClusterObjectSet) -> bool {
    keys::annotation(&set.metadata, keys::ROLLBACK).is_some()
}
