//! Writes to deployments and sets.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};
use serde_json::Value;

use crate::{
    desired::{Records, meta},
    state::WritePurpose,
    status::Transition,
};

/// A write to one of our own kinds, conditional on the version that the group has seen.
#[derive(Debug)]
pub struct RecordAction {
    /// The record's name.
    pub name: String,
    /// The `resourceVersion` that the write replaces.
    pub version: Option<String>,
    pub(crate) purpose: WritePurpose,
    /// The write itself.
    pub write: RecordWrite,
}

/// A write to a deployment or a set.
#[derive(Debug)]
pub enum RecordWrite {
    /// Creates the set, with the phases of its origin.
    CreateSet(Box<ClusterObjectSet>, Box<Origin>),
    /// Send a JSON merge patch to a set.
    PatchSet(Value),
    /// Delete a set that is torn down.
    DeleteSet(Arc<ClusterObjectSet>),
    /// Replace a set's status, and then publish the Event.
    SetStatus(Box<ClusterObjectSet>, Option<Box<Transition>>),
    /// Replace a deployment's status, and then publish the Event.
    DeploymentStatus(Box<ClusterObjectDeployment>, Option<Box<Transition>>),
}

/// The stored record whose phases a new revision gets. The groups keep no copy of them.
#[derive(Debug)]
pub enum Origin {
    /// A deployment, at this generation.
    Template(OwnerReference, Option<i64>),
    /// An earlier revision.
    Revision(OwnerReference),
}

impl Origin {
    pub(crate) fn of_template(deployment: &ClusterObjectDeployment, records: &Records) -> Self {
        Self::Template(meta::as_owner(deployment, &records.api_version), deployment.metadata.generation)
    }

    /// The record's name.
    pub fn name(&self) -> &str {
        let (Self::Template(record, _) | Self::Revision(record)) = self;
        &record.name
    }

    /// Whether the record that is stored under its name now is still the one that is meant.
    pub fn is(&self, stored: &ObjectMeta) -> bool {
        let (Self::Template(record, _) | Self::Revision(record)) = self;
        stored.uid.as_ref() == Some(&record.uid)
            && !matches!(self, Self::Template(_, generation) if *generation != stored.generation)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_revision_gets_no_phases_from_a_template_that_has_changed_or_been_replaced() {
        let owner = OwnerReference { uid: "a".into(), ..Default::default() };
        let stored = |uid: &str, generation| ObjectMeta {
            uid: Some(uid.into()),
            generation: Some(generation),
            ..Default::default()
        };
        let records = [stored("a", 1), stored("a", 2), stored("b", 1)];
        assert_eq!(
            records.each_ref().map(|it| Origin::Template(owner.clone(), Some(1)).is(it)),
            [true, false, false]
        );
        assert_eq!(records.each_ref().map(|it| Origin::Revision(owner.clone()).is(it)), [true, true, false]);
    }
}
