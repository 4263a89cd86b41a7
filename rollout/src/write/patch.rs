//! The patches that change an object's owners or its retention policy, and nothing that a manifest declares.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::keys;
use serde_json::{Value, json};

use crate::{
    base::{GroupName, Version, bounded},
    desired::{DeclaredBy, Keep},
};

/// The most characters in the annotation that says why an object was released.
const REASON_CHARS: usize = 512;

/// A JSON merge patch of an object that is still in the given state.
#[derive(Debug)]
pub enum Patch {
    /// Replace its owners, to add the anchor.
    Anchor(Version, Vec<OwnerReference>),
    /// Replace its owners, to take control of it as it is.
    TakeControl(Version, Vec<OwnerReference>),
    /// Have a StatefulSet's claims outlast it.
    RetainClaims(Version),
    /// Hand it over or release it.
    Disown(Box<OwnerChange>),
}

impl Patch {
    /// The body of the request. An apply of the owners alone would drop all our other fields.
    pub fn body(&self) -> Value {
        match self {
            Self::Anchor(version, owners) | Self::TakeControl(version, owners) => {
                json!({"metadata": owned_by(version, owners)})
            }
            Self::RetainClaims(version) => json!({
                "metadata": version.preconditions(),
                "spec": {"persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Retain"}},
            }),
            Self::Disown(owner_change) => json!({"metadata": owner_change.metadata()}),
        }
    }

    /// Its field manager. What the in-place manager writes goes with the next apply.
    pub fn manager(&self) -> &'static str {
        match self.owner_change().map(|owner_change| &owner_change.trace) {
            Some(Trace::Released | Trace::ReleasedClaim { .. }) => keys::IN_PLACE_MANAGER,
            _ => keys::FIELD_MANAGER,
        }
    }

    /// The metadata to apply first, under a manager of its own, so that it outlasts the next group's applies.
    pub fn lasting_metadata(&self) -> Option<Value> {
        let OwnerChange { version, new_group: Some(_), mark_kept: Some(keep), .. } = self.owner_change()?
        else {
            return None;
        };
        let mut metadata = version.preconditions();
        metadata["annotations"] = json!({keys::KEEP: keep});
        Some(metadata)
    }

    pub(crate) fn owner_change(&self) -> Option<&OwnerChange> {
        if let Self::Disown(owner_change) = self { Some(owner_change) } else { None }
    }
}

/// The metadata that gives an object in this state just these owners.
pub fn owned_by(version: &Version, owners: &[OwnerReference]) -> Value {
    let mut metadata = version.preconditions();
    metadata["ownerReferences"] = json!(owners);
    metadata
}

/// The change by which a revision lets go of an object that stays.
#[derive(Debug, Default)]
pub struct OwnerChange {
    pub(crate) version: Version,
    pub(crate) owners: Vec<OwnerReference>,
    /// The other group that gets the object.
    pub(crate) new_group: Option<GroupName>,
    /// The value of the annotation `keep` to set.
    pub(crate) mark_kept: Option<Keep>,
    /// The sibling that gets the object and declares it just as it is, so that it need not apply it.
    pub(crate) unchanged_in: Option<Sibling>,
    /// Why the object leaves the group's revisions. `None` if it only passes among them.
    pub(crate) reason: Option<String>,
    /// For a hand-over, what the index must still say when the request is sent.
    pub(crate) declared_by: Option<DeclaredBy>,
    pub(crate) trace: Trace,
}

/// What a revision leaves on an object that it lets go of.
#[derive(Debug, Default, PartialEq)]
pub(crate) enum Trace {
    /// What is there already.
    #[default]
    Unchanged,
    /// The reason for its release.
    Released,
    /// That, and what shows whose a StatefulSet's claim was.
    ReleasedClaim { group: GroupName, revision: i64, discarded_by: Option<String> },
    /// Nothing of ours, since it is only a copy of an installed object.
    Erased,
}

/// Another revision of the same group.
#[derive(Clone, Debug)]
pub(crate) struct Sibling {
    pub uid: String,
    pub number: i64,
}

impl OwnerChange {
    fn metadata(&self) -> Value {
        let mut metadata = owned_by(&self.version, &self.owners);
        if let Some(group) = &self.new_group {
            metadata["labels"][keys::OWNER_NAME] = json!(group);
        }
        // The numbers would be taken for those of another group's revisions.
        if self.new_group.is_some() || self.trace == Trace::Erased {
            metadata["annotations"] = json!({keys::REVISION: null, keys::ADOPTED: null});
        }
        if let (Trace::Released | Trace::ReleasedClaim { .. }, Some(reason)) = (&self.trace, &self.reason) {
            metadata["annotations"][keys::RELEASED] = json!(bounded(reason, REASON_CHARS));
        }
        match &self.trace {
            Trace::ReleasedClaim { group, revision, discarded_by } => {
                metadata["labels"][keys::OWNER_NAME] = json!(group);
                metadata["annotations"][keys::REVISION] = json!(revision.to_string());
                metadata["annotations"][keys::DISCARDED_BY] = json!(discarded_by);
            }
            Trace::Erased => metadata["labels"][keys::OWNER_NAME] = Value::Null,
            Trace::Unchanged | Trace::Released => {}
        }
        if let Some(sibling) = &self.unchanged_in {
            metadata["annotations"][keys::REVISION] = json!(sibling.number.to_string());
        }
        if let Some(keep) = self.mark_kept {
            metadata["annotations"][keys::KEEP] = json!(keep);
        }
        metadata
    }
}
