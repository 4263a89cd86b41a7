//! A deployment, the revisions that share its name, and all that is known of their objects.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet};

use crate::{
    base::{GroupName, ObjectType},
    desired::{DamagedRecord, Records, meta},
    observed::{Attempt, Cache, Secrets},
    rights::Review,
    state::{Deployment, Planning, RecordWrites, Revision},
};

/// What all groups have in common.
pub struct Settings {
    /// The API group and version of our own kinds.
    pub api_version: String,
    /// Where a reference that names no namespace looks.
    pub secret_namespace: String,
    /// The UID of the Namespace [`ANCHOR`](crate::ANCHOR), which every installed object gets as a second owner.
    pub anchor: Arc<str>,
}

/// One group. Only the [`Index`] tells it of the others.
pub struct Group {
    pub name: GroupName,
    pub settings: Arc<Settings>,
    pub deployment: Option<Deployment>,
    /// Boxed, since a node of the map has room for eleven.
    pub revisions: BTreeMap<i64, Box<Revision>>,
    /// Its records that cannot be read. With any, the group stands still.
    pub damaged: Vec<DamagedRecord>,
    pub writes: RecordWrites,
    pub secrets: Secrets,
    pub cache: Cache,
    /// Its job of probes. One at a time makes the groups take turns.
    pub probing: Attempt,
    /// The plan, while its template awaits approval.
    pub planning: Option<Box<Planning>>,
    /// The fingerprint of its records, and since when they have had it.
    last_change: (u64, Timestamp),
    /// Records, kinds or Secrets have changed since the manifests were last resolved.
    pub needs_refresh: bool,
}

impl Group {
    pub fn new(name: GroupName, settings: Arc<Settings>) -> Self {
        let (deployment, revisions, damaged, writes, secrets, cache) = Default::default();
        Self {
            name,
            settings,
            deployment,
            revisions,
            damaged,
            writes,
            secrets,
            cache,
            probing: Attempt::default(),
            planning: None,
            last_change: Default::default(),
            needs_refresh: false,
        }
    }

    /// Whether it has no records any more.
    pub fn is_empty(&self) -> bool {
        self.deployment.is_none() && self.revisions.is_empty() && !self.is_damaged()
    }

    pub fn is_damaged(&self) -> bool {
        !self.damaged.is_empty()
    }

    pub fn sets(&self) -> impl Iterator<Item = &ClusterObjectSet> {
        self.revisions.values().map(|revision| &*revision.set)
    }

    /// The kinds whose objects the group needs to hear of.
    pub fn kinds(&self) -> impl Iterator<Item = &Arc<ObjectType>> {
        self.cache.kinds.keys()
    }

    /// The records as they are known now.
    pub fn records(&self) -> Records {
        Records {
            group: self.name.clone(),
            api_version: self.settings.api_version.as_str().into(),
            anchor: self.settings.anchor.clone(),
            deployment: self.deployment.as_ref().map(|deployment| deployment.object.clone()),
            sets: self.revisions.values().map(|revision| revision.set.clone()).collect(),
        }
    }

    /// Each review of rights, with the UID of its deployment or revision.
    pub fn reviews(&mut self) -> impl Iterator<Item = (&str, &mut Review)> {
        let deployment = self.deployment.as_mut();
        let template =
            deployment.and_then(|each| Some((meta::uid(&each.object.metadata), each.rights.as_deref_mut()?)));
        let sets = self.revisions.values_mut().map(|each| (meta::uid(&each.set.metadata), &mut each.rights));
        template.into_iter().chain(sets)
    }

    pub fn revision_mut(&mut self, uid: &str) -> Option<&mut Revision> {
        self.revisions.values_mut().map(Box::as_mut).find(|revision| revision.uid() == uid)
    }

    /// Brings up to date what depends on the time, ahead of an assessment.
    pub fn catch_up(&mut self, records: &Records, now: Timestamp) {
        let is_paused = records.pause().is_some();
        for revision in self.revisions.values_mut() {
            revision.compare_applied_digest(&mut self.cache, now);
            revision.deadline.see_pause(is_paused, now);
        }
    }

    /// When its records last changed in a way that matters, given what their `fingerprint` is now.
    pub fn changed_at(&mut self, fingerprint: u64, now: Timestamp) -> Timestamp {
        if self.last_change.0 != fingerprint {
            self.last_change = (fingerprint, now);
        }
        self.last_change.1
    }
}

/// All the records that can be read.
#[derive(Default)]
pub struct Snapshot {
    /// Every deployment.
    pub deployments: Vec<ClusterObjectDeployment>,
    /// Every set.
    pub sets: Vec<ClusterObjectSet>,
    /// Groups that are known to exist, and cannot be read.
    pub hidden: Vec<String>,
}
