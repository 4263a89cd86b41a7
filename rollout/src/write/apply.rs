//! The apply of one manifest.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::{RawJson, escape_rare, keys, v1::ClusterObjectSet};
use serde_json::{Value, json, value::to_raw_value};

use crate::{
    base::{Identity, ObjectId, Version, bounded},
    desired::{Keep, Manifest, Members, Records, TTL, anchored, member, meta, secret_data},
    observed::{Live, under_control_of},
    write::{ignored, shared_fields},
};

const NOTE_CHARS: usize = 256;

/// A write of one manifest. `live` is always the whole object in the cluster, as it was just read.
#[derive(Clone, Debug)]
pub struct Apply {
    pub(crate) manifest: Manifest,
    pub(crate) group: String,
    pub(crate) revision: i64,
    pub(crate) owners: Vec<OwnerReference>,
    /// The object to change. Without one, the apply only creates.
    pub target: Option<Version>,
    /// The server is only to say whether it would accept it.
    pub dry_run: bool,
    /// The revision has applied the object before.
    pub(crate) repair: bool,
    /// What else the write depends on.
    pub options: ApplyOptions,
}

/// What a write does about drift that it meets.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OnDrift {
    /// It undoes it, and says what it has undone.
    Repair,
    /// It says what it would undo, and is made only if that is nothing.
    Report,
}

/// What a write depends on, besides its manifest.
#[derive(Clone, Debug, Default)]
pub struct ApplyOptions {
    /// The target is a hook or a Job that has run before. Nothing is written: the answer is a [`Refusal`].
    pub reruns: bool,
    /// The target is a definition that must keep its newer form if its data needs that.
    pub spares_stored_objects: bool,
    /// A dry run is to answer with the object before and after.
    pub previews: bool,
    /// The write is a repair.
    pub on_drift: Option<OnDrift>,
    /// The user accepts that a definition's stored objects lose fields.
    pub accepts_loss: bool,
    /// The target is a definition whose stored objects must lose no field, apart from these, which have manifests.
    pub checks_stored_objects: Option<HashSet<ObjectId>>,
    /// The upgrade that found the target in the cluster.
    pub(crate) adopted_by: Option<i64>,
    /// The target's wish to be kept, which a rollback must not undo.
    pub(crate) lasting_keep: Option<Keep>,
    /// The manifest that was last applied to the target, if it is known.
    pub(crate) previous: Option<Manifest>,
    /// Its manifest in the older revision that has completed, if that is still active.
    pub(crate) installed: Option<Manifest>,
    /// No revision has applied the target yet.
    pub(crate) adopts: bool,
    pub(crate) written_in_place: bool,
    pub(crate) autoscaled: bool,
    /// A Job must not be removed until its completion is noted, nor at all if it fails.
    pub(crate) withholds_ttl: bool,
    /// The target is a Service with no address.
    pub(crate) is_headless: bool,
    /// The manifests of the objects that the upgrade drops.
    pub(crate) dropped: Arc<[Manifest]>,
    /// The manifest's place in its phase.
    pub(crate) position: usize,
}

impl Apply {
    /// The first write of a manifest by `set`, over the `live` object if there is one.
    pub(crate) fn new(
        manifest: &Manifest,
        set: &ClusterObjectSet,
        records: &Records,
        live: Option<&Live>,
        options: ApplyOptions,
    ) -> Self {
        let controller = meta::as_written_by(set, meta::as_controller(set, &records.api_version));
        let owners = under_control_of(live.map_or(&[], |live| &live.owners), controller);
        Self {
            manifest: manifest.clone(),
            group: records.group.to_string(),
            revision: set.spec.revision,
            owners: anchored(&manifest.id, owners, &records.anchor),
            target: live.map(|live| live.version.clone()),
            dry_run: false,
            repair: false,
            options,
        }
    }

    /// The object that the write is addressed to.
    pub fn id(&self) -> &Identity {
        &self.manifest.id
    }

    /// The same write, but one that leaves a `live` definition's spec as it is, and notes `why`.
    pub fn keeping_spec(&self, live: &Value, why: &str) -> Result<Self, String> {
        let mut manifest: Value = self.manifest.json.decode().map_err(|error| error.to_string())?;
        manifest["spec"] = live["spec"].clone();
        manifest["metadata"]["annotations"][keys::NOT_ROLLED_BACK] = bounded(why, NOTE_CHARS).into();
        let json = RawJson::encode(&manifest).map_err(|error| error.to_string())?;
        Ok(Self { manifest: Manifest::parse(json)?, ..self.clone() })
    }

    /// Whether the upgrade drops objects, one of which could be in its way.
    pub fn may_have_predecessor(&self) -> bool {
        !self.options.dropped.is_empty()
    }

    /// Whether the target must be read first.
    pub fn needs_live(&self) -> bool {
        let options = &self.options;
        let changes_managers = !self.dry_run && (options.adopts || options.written_in_place);
        let compares = options.reruns
            || options.previews
            || options.on_drift.is_some()
            || options.is_headless
            || shared_fields::has_any(self.id())
            || options.spares_stored_objects
            || options.checks_stored_objects.is_some();
        self.target.is_some()
            && (compares || changes_managers || options.autoscaled || self.manifest.may_ignore)
    }

    /// The body of the server-side apply.
    pub fn body(&self, live: Option<&Value>) -> Result<String, String> {
        let is_plain = live.is_none() && pod_spec(&self.manifest.id).is_none();
        let json = if is_plain { self.declared(&self.manifest)? } else { self.object(live)?.to_string() };
        // The server reads an apply as YAML.
        Ok(escape_rare(json))
    }

    /// The object to write.
    pub fn object(&self, live: Option<&Value>) -> Result<Value, String> {
        let parse = |manifest| -> Result<Value, String> {
            serde_json::from_str(&self.declared(manifest)?).map_err(|error| error.to_string())
        };
        let mut object = parse(&self.manifest)?;
        if let Some(live) = live {
            let previous = self.options.previous.as_ref().map(parse).transpose()?;
            shared_fields::spare(self.id(), &mut object, previous.as_ref(), live);
            self.spare_ignored_fields(&mut object, previous, live);
            object["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        }
        if let Some(Value::Object(pod)) = pod_spec(&self.manifest.id).and_then(|at| object.pointer_mut(at)) {
            // The server fills each of these in from the other, so we must own both to ever remove one.
            for [from, to] in [ACCOUNT_FIELDS, [ACCOUNT_FIELDS[1], ACCOUNT_FIELDS[0]]] {
                if let Some(account) = pod.get(from).cloned() {
                    pod.entry(to).or_insert(account);
                }
            }
        }
        if let Some(Value::Object(spec)) = object.get_mut("spec").filter(|_| self.options.withholds_ttl) {
            spec.remove(TTL);
        }
        Ok(object)
    }

    fn spare_ignored_fields(&self, object: &mut Value, previous: Option<Value>, live: &Value) {
        let (id, autoscaled) = (&self.manifest.id, self.options.autoscaled);
        let pointers = ignored::pointers(id, object, autoscaled);
        if !self.options.adopts || pointers.is_empty() {
            return ignored::spare(object, &pointers, previous.as_ref(), live);
        }
        // A dry run comes without the takeover, but must go by the managers that the write will find.
        let (mut live, declared) = (live.clone(), object.clone());
        if let Some(mut taken) = self.takeover(&live) {
            live["metadata"]["managedFields"] = taken["metadata"]["managedFields"].take();
        }
        ignored::spare(object, &pointers, previous.as_ref(), &live);
        ignored::spare(object, &ignored::lasting(id, &declared, autoscaled), Some(&declared), &live);
    }

    /// A manifest with our metadata, as JSON.
    fn declared(&self, manifest: &Manifest) -> Result<String, String> {
        let json = manifest.json.unpack();
        let mut top: Members = json.decode().map_err(|error| error.to_string())?;
        let raw = |value: Value| to_raw_value(&value).map_err(|error| error.to_string());
        let metadata = raw(self.metadata(member(&top, "", "metadata")?))?;
        top.insert("metadata".into(), &metadata);
        top.remove("status");
        // The server does not track `stringData`, so it would never remove a key that was dropped there.
        let data;
        if manifest.id.is_secret() && top.contains_key("stringData") {
            data = raw(json!(secret_data(&top)?))?;
            top.remove("stringData");
            top.insert("data".into(), &data);
        }
        if manifest.aggregated {
            top.remove("rules");
        }
        serde_json::to_string(&top).map_err(|error| error.to_string())
    }

    fn metadata(&self, mut declared: serde_json::Map<String, Value>) -> Value {
        declared.retain(|key, _| !keys::SERVER_SET_METADATA.contains(&key.as_str()));
        if self.manifest.id.namespace.is_empty() {
            declared.remove("namespace");
        }
        let mut metadata = Value::Object(declared);
        metadata["labels"][keys::OWNER_NAME] = json!(self.group);
        metadata["annotations"][keys::REVISION] = json!(self.revision.to_string());
        if let Some(number) = self.options.adopted_by {
            metadata["annotations"][keys::ADOPTED] = json!(number.to_string());
        }
        if let Some(keep) = self.options.lasting_keep {
            metadata["annotations"][keys::KEEP] = json!(keep);
        }
        metadata["ownerReferences"] = json!(self.owners);
        match &self.target {
            // This version creates a missing object, and conflicts with any that exists.
            None => metadata["resourceVersion"] = json!("1"),
            Some(version) => {
                // Without the uid, a write to a deleted object would create it again.
                metadata["uid"] = json!(version.uid);
                if !self.dry_run {
                    metadata["resourceVersion"] = json!(version.resource_version);
                }
            }
        }
        metadata
    }
}

/// A pod's field for its account, and the old alias of that.
pub const ACCOUNT_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];

/// Where objects of this kind have a pod's spec, as a JSON pointer.
pub fn pod_spec(id: &Identity) -> Option<&'static str> {
    match (&*id.group, id.kind.as_str()) {
        ("", "Pod") => Some("/spec"),
        ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
        | ("batch", "Job")
        | ("", "ReplicationController") => Some("/spec/template/spec"),
        ("batch", "CronJob") => Some("/spec/jobTemplate/spec/template/spec"),
        _ => None,
    }
}
