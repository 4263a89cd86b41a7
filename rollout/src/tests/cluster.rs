//! The true state of the model's cluster and store, and the events that their watches have yet to deliver.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference, Time};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet},
};
use serde_json::Value;

use super::{
    controller::Fault,
    coverage::Coverage,
    failures::Milestones,
    objects::{DEFINITION, Declared, HOOK, Name, Object, PROBED, id},
};
use crate::{base::Version, desired::meta, observed::Observation, request::Deleted};

pub const API_VERSION: &str = "test/v1";
pub const ORPHAN: &str = "orphan";
pub const FOREGROUND: &str = "foregroundDeletion";

/// A change in the store. The flag says whether the record is still there.
pub enum RecordEvent {
    Deployment(Box<ClusterObjectDeployment>, bool),
    Set(Box<ClusterObjectSet>, bool),
}

/// What the watch of one kind reports.
pub enum ObjectEvent {
    Changed { name: Name, object: Object, previous: Option<String> },
    Lost { name: Name, object: Object, previous: Option<String> },
    KindLost,
}

/// A Secret that holds one manifest.
pub struct Secret {
    pub original: Value,
    /// `None` while it is missing.
    pub content: Option<Value>,
    pub version: u64,
    /// It has been missing at some time, so the controller may never have seen the original.
    pub tampered: bool,
}

#[derive(Default)]
pub struct Cluster {
    pub now: Timestamp,
    pub fault: Option<Fault>,
    pub deployments: BTreeMap<String, ClusterObjectDeployment>,
    pub sets: BTreeMap<String, ClusterObjectSet>,
    pub objects: BTreeMap<Name, Object>,
    pub secrets: BTreeMap<String, Secret>,
    /// Every template so far. A template or a set carries its position here as a label.
    pub templates: Vec<Vec<Declared>>,
    pub record_events: VecDeque<RecordEvent>,
    pub secret_events: VecDeque<(String, u64)>,
    /// By kind, for the kinds that are watched.
    pub object_events: BTreeMap<String, VecDeque<ObjectEvent>>,
    /// By the UID of a set, the objects that have been healthy as it declares them.
    pub passed: BTreeMap<String, BTreeSet<Name>>,
    /// By the UID of a set, the objects that have let a later phase start.
    pub cleared: BTreeMap<String, BTreeSet<Name>>,
    /// By the UID of a set.
    pub milestones: BTreeMap<String, Milestones>,
    /// A group may have both of the twins.
    pub allows_twins: bool,
    /// When discovery last did not find the kind Widget.
    pub widgets_missed_at: Option<Timestamp>,
    pub coverage: Coverage,
    /// The version of the cluster when each container was last looked into.
    pub surveyed: BTreeMap<Name, u64>,
    /// The same for the claims, by the UID of the set that has looked.
    pub volumes_surveyed: BTreeMap<String, u64>,
    /// The approvals that no revision has used, each as the UID of a deployment and the label of a template.
    pub approvals: Vec<(String, String)>,
    /// By the UID of a deployment, the label of the template that its status speaks of.
    pub planned_templates: BTreeMap<String, String>,
    /// The objects that the controller has created, and those that it has deleted.
    pub created: BTreeSet<Name>,
    pub deleted: BTreeSet<Name>,
    /// How many objects the controller has deleted.
    pub deletions: u64,
    pub version: u64,
    /// What has happened, to be shown if a promise is broken.
    pub log: Vec<String>,
}

/// Bumps what a write bumps, and says whether the record is still there.
fn touch(metadata: &mut ObjectMeta, before: &ObjectMeta, spec_changed: bool, version: u64) -> bool {
    *metadata.generation.get_or_insert(1) +=
        i64::from(spec_changed || meta::is_deleting(metadata) != meta::is_deleting(before));
    metadata.resource_version = Some(version.to_string());
    metadata.uid.get_or_insert(format!("record-{version}"));
    !meta::is_deleting(metadata) || metadata.finalizers.iter().flatten().next().is_some()
}

impl Cluster {
    pub fn next_version(&mut self) -> u64 {
        self.version += 1;
        self.version
    }

    pub fn edit_deployment(&mut self, name: &str, edit: impl FnOnce(&mut ClusterObjectDeployment)) {
        let Some(before) = self.deployments.remove(name) else { return };
        let mut after = before.clone();
        edit(&mut after);
        let exists =
            touch(&mut after.metadata, &before.metadata, after.spec != before.spec, self.next_version());
        self.deployments.extend(exists.then(|| (name.into(), after.clone())));
        self.record_events.push_back(RecordEvent::Deployment(after.into(), exists));
        self.note_milestones();
    }

    pub fn edit_set(&mut self, name: &str, edit: impl FnOnce(&mut ClusterObjectSet)) {
        let Some(before) = self.sets.remove(name) else { return };
        let mut after = before.clone();
        edit(&mut after);
        let archived = after.spec.lifecycle_state != before.spec.lifecycle_state;
        let exists = touch(&mut after.metadata, &before.metadata, archived, self.next_version());
        self.sets.extend(exists.then(|| (name.into(), after.clone())));
        self.record_events.push_back(RecordEvent::Set(after.into(), exists));
        self.note_healthy_objects();
    }

    /// Deletes a deployment, with the garbage collector's `finalizer` for the policy.
    pub fn delete_deployment(&mut self, name: &str, finalizer: Option<&str>) {
        let Some(metadata) = self.deployments.get(name).map(|it| it.metadata.clone()) else { return };
        // As the registry does.
        let keep = keys::annotation(&metadata, keys::KEEP)
            .filter(|keep| finalizer != Some(ORPHAN) || *keep != "false");
        let is_due = |set: &&ClusterObjectSet| {
            meta::controller_uid(&set.metadata) == metadata.uid.as_deref()
                && keys::annotation(&set.metadata, keys::DEPLOYMENT_KEEP) != keep
        };
        for set in Vec::from_iter(self.sets.values().filter(is_due).map(|set| set.name().to_owned())) {
            self.edit_set(&set, |set| {
                let annotations = set.metadata.annotations.get_or_insert_default();
                annotations.remove(keys::DEPLOYMENT_KEEP);
                annotations.extend(keep.map(|keep| (keys::DEPLOYMENT_KEEP.into(), keep.into())));
            });
        }
        let now = Time(self.now);
        self.edit_deployment(name, |each| {
            each.metadata.deletion_timestamp = Some(now);
            each.metadata.finalizers = finalizer.map(|name| vec![name.into()]);
        });
    }

    /// Deletes a set as the storage layer does.
    pub fn delete_set(&mut self, name: &str, orphan: bool) {
        let now = Time(self.now);
        self.edit_set(name, |set| {
            set.metadata.deletion_timestamp = Some(now);
            if orphan && !meta::has_finalizer(&set.metadata, ORPHAN) {
                set.metadata.finalizers.get_or_insert_default().push(ORPHAN.into());
                set.metadata
                    .annotations
                    .get_or_insert_default()
                    .insert(keys::ORPHANING.into(), "true".into());
            }
        });
    }

    /// Creates, changes or removes an object.
    pub fn put(&mut self, name: Name, object: Option<Object>) -> Option<Box<Observation>> {
        let (before, resource_version) = (self.objects.remove(&name), self.next_version().to_string());
        let uid = before.as_ref().map_or(resource_version.clone(), |before| before.version.uid.clone());
        let (exists, previous) = (object.is_some(), before.as_ref().and_then(|before| before.group.clone()));
        let object = object.or(before)?;
        let object = Object { version: Version { uid, resource_version }, ..object };
        if let Some(events) = self.object_events.get_mut(&id(name).kind) {
            match exists && object.group.is_some() {
                true => events.push_back(ObjectEvent::Changed { name, object: object.clone(), previous }),
                false if previous.is_some() => {
                    events.push_back(ObjectEvent::Lost { name, object: object.clone(), previous })
                }
                false => {}
            }
        }
        if !exists {
            let widgets = self.object_events.get_mut("Widget").filter(|_| name == DEFINITION);
            widgets.into_iter().for_each(|events| events.push_back(ObjectEvent::KindLost));
            return None;
        }
        self.objects.insert(name, object.clone());
        self.note_healthy_objects();
        Some(Box::new(object.observation(name)))
    }

    pub fn edit(&mut self, name: Name, edit: impl FnOnce(&mut Object)) {
        if let Some(mut object) = self.objects.get(&name).cloned() {
            edit(&mut object);
            self.put(name, Some(object));
        }
    }

    /// Deletes an object. A Namespace or a definition stays until Kubernetes has emptied it.
    pub fn delete(&mut self, name: Name) -> Deleted {
        if name > DEFINITION {
            self.put(name, None);
            return Deleted::Gone;
        }
        self.edit(name, |object| object.terminating = true);
        Deleted::Terminating
    }

    pub fn set_secret(&mut self, name: &str, content: Option<Value>) {
        let version = self.next_version();
        let secret = self.secrets.get_mut(name).unwrap();
        (secret.content, secret.version, secret.tampered) = (content, version, true);
        self.secret_events.push_back((name.into(), version));
    }

    pub fn set_of(&self, owner: &OwnerReference) -> Option<&ClusterObjectSet> {
        self.sets.get(&owner.name).filter(|set| meta::uid(&set.metadata) == owner.uid)
    }

    fn template<'a>(&'a self, labels: &BTreeMap<String, String>) -> &'a [Declared] {
        &self.templates[labels["template"].parse::<usize>().unwrap()]
    }

    pub fn declared_by_set(&self, set: &ClusterObjectSet) -> &[Declared] {
        self.template(set.metadata.labels.as_ref().unwrap())
    }

    pub fn declared_by_template(&self, deployment: &ClusterObjectDeployment) -> &[Declared] {
        self.template(&deployment.spec.template.metadata.labels)
    }

    fn note_healthy_objects(&mut self) {
        let (mut passed, mut cleared) = (std::mem::take(&mut self.passed), std::mem::take(&mut self.cleared));
        for set in self.sets.values() {
            let [passed, cleared] = [&mut passed, &mut cleared]
                .map(|all| all.entry(meta::uid(&set.metadata).into()).or_default());
            for Declared { name, spec, .. } in self.declared_by_set(set) {
                let as_declared =
                    |live: &&Object| live.spec.value == spec.value || (live.spec.shared && spec.shared);
                let live = self.objects.get(name).filter(as_declared);
                let controller = live.and_then(|live| self.set_of(live.controller()?));
                let is_installed =
                    controller.is_some_and(|it| it.status.completed_at.is_some()) && !id(*name).is_job();
                let passes = *name == HOOK || live.is_some_and(|live| live.healthy);
                passed.extend(passes.then_some(name));
                cleared.extend(
                    (passes || is_installed || (live.is_some() && !PROBED.contains(&&*id(*name).kind)))
                        .then_some(name),
                );
            }
        }
        (self.passed, self.cleared) = (passed, cleared);
        self.note_milestones();
    }
}
