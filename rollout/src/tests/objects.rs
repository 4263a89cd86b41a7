//! The objects that exist in the model, as manifests and as they are stored.

use std::sync::{Arc, LazyLock};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::{keys, v1::CollisionProtection};
use serde_json::{Value, json};

use crate::{
    base::{Identity, ObjectId, ObjectType, Version},
    desired::{ANCHOR, meta::controller_among},
    observed::Observation,
};

/// Which object: a position in [`OBJECTS`].
pub type Name = usize;

pub const DEFINITION: Name = 2;
/// With the value 1, it has `whenDeleted: Delete`. Its value is also the size of its claim template.
pub const STATEFUL_SET: Name = 12;
/// A `pre-install` hook.
pub const HOOK: Name = 13;
/// Two Ingresses for one host. No template has both, and while a group has one, it cannot create the other.
pub const TWINS: [Name; 2] = [14, 15];
/// Groups declare the objects before this one. The rest are their users'.
pub const FIRST_UNDECLARED: Name = 16;
/// It is created as a dependent of another object in its namespace.
pub const POD: Name = 19;
/// The claim that Kubernetes makes for the StatefulSet.
pub const TEMPLATED_CLAIM: Name = 20;
/// Each claim that an operator makes, with its owner.
pub const OWNED_CLAIMS: [(Name, Name); 3] = [(21, 4), (22, POD), (23, 10)];
/// Each copy that a user makes, with its original.
pub const COPIES: [(Name, Name); 2] = [(24, 7), (25, 5)];

/// The kinds that have a probe. A Widget has only its health check.
pub const PROBED: [&str; 2] = ["Job", "Thing"];
/// The value with which a Job fails, a Widget stalls, and a Thing never turns healthy.
pub const BROKEN: u8 = 2;

/// The namespace `fixed` always exists.
pub static OBJECTS: LazyLock<Vec<(ObjectId, Arc<ObjectType>)>> = LazyLock::new(|| {
    let objects = [
        ("v1", "Namespace", "", "left"),
        ("v1", "Namespace", "", "right"),
        ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "widgets.test"),
        ("model.test/v1", "Widget", "left", "widget"),
        ("model.test/v1", "Widget", "fixed", "widget"),
        ("v1", "PersistentVolumeClaim", "left", "claim"),
        ("v1", "PersistentVolumeClaim", "fixed", "claim"),
        ("v1", "ConfigMap", "right", "config"),
        ("v1", "Secret", "right", "secret"),
        ("batch/v1", "Job", "fixed", "job"),
        ("model.test/v1", "Thing", "", "first"),
        ("model.test/v1", "Thing", "", "second"),
        ("apps/v1", "StatefulSet", "fixed", "db"),
        ("v1", "Secret", "fixed", "password"),
        ("networking.k8s.io/v1", "Ingress", "fixed", "east"),
        ("networking.k8s.io/v1", "Ingress", "fixed", "west"),
        ("v1", "ConfigMap", "left", "users"),
        ("v1", "PersistentVolumeClaim", "right", "users"),
        ("model.test/v1", "Widget", "fixed", "users"),
        ("v1", "Pod", "right", "pod"),
        ("v1", "PersistentVolumeClaim", "fixed", "data-db-0"),
        ("v1", "PersistentVolumeClaim", "fixed", "widgets"),
        ("v1", "PersistentVolumeClaim", "right", "pods"),
        ("v1", "PersistentVolumeClaim", "left", "things"),
        ("v1", "ConfigMap", "right", "copy"),
        ("v1", "PersistentVolumeClaim", "left", "copy"),
    ];
    let object = |(api_version, kind, namespace, name): (&str, &str, &str, &str)| {
        let type_ = Arc::new(ObjectType::new(api_version, kind));
        (Identity::new(&type_, namespace.into(), name.into()), type_)
    };
    objects.map(object).into()
});

pub fn id(name: Name) -> &'static Identity {
    &OBJECTS[name].0
}

pub fn name_of(id: &Identity) -> Name {
    OBJECTS.iter().position(|(each, _)| **each == *id).unwrap()
}

/// Whether `container` is the Namespace or the definition of `name`.
pub fn holds(container: Name, name: Name) -> bool {
    (id(container).is_namespace() && id(container).name == id(name).namespace)
        || (container == DEFINITION && id(name).kind == "Widget")
}

pub fn twin(name: Name) -> Option<Name> {
    TWINS.into_iter().find(|other| *other != name && TWINS.contains(&name))
}

pub fn containers(name: Name) -> impl Iterator<Item = Name> {
    (0..=DEFINITION).filter(move |container| holds(*container, name))
}

/// What a manifest says, or what a live object has of it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Spec {
    pub value: u8,
    pub keep: Option<&'static str>,
    pub shared: bool,
}

impl Spec {
    pub fn manifest(self, name: Name) -> Value {
        let (id, type_) = &OBJECTS[name];
        let mut manifest = json!({"apiVersion": type_.api_version(), "kind": id.kind, "value": self.value, "metadata": {
            "name": id.name, "namespace": id.namespace,
            "annotations": {keys::KEEP: self.keep, keys::SHARED: self.shared.then_some("true")},
        }});
        if name == DEFINITION {
            manifest["spec"] = json!({"group": "model.test", "names": {"kind": "Widget"}});
        }
        if name == STATEFUL_SET {
            manifest["spec"] =
                json!({"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": sized(self.value)}]});
        }
        if TWINS.contains(&name) {
            manifest["metadata"]["annotations"][keys::REPLACE] = json!("Safe");
        }
        if name == HOOK {
            manifest["metadata"]["annotations"][keys::HOOK] = json!("true");
            manifest["metadata"]["annotations"][keys::HELM_HOOK] = json!("pre-install");
        }
        manifest
    }

    pub fn of(manifest: &Value) -> Self {
        let annotations = &manifest["metadata"]["annotations"];
        Self {
            value: manifest["value"].as_u64().unwrap() as u8,
            keep: keep_value(&annotations[keys::KEEP]),
            shared: annotations[keys::SHARED] == "true",
        }
    }
}

pub fn sized(size: u8) -> Value {
    json!({"resources": {"requests": {"storage": size}}})
}

pub fn keep_value(annotation: &Value) -> Option<&'static str> {
    ["true", "false", "in-use"].into_iter().find(|value| annotation == value)
}

/// One entry of a template.
#[derive(Clone, Debug, PartialEq)]
pub struct Declared {
    pub name: Name,
    pub phase: usize,
    pub spec: Spec,
    pub protection: CollisionProtection,
    /// The Secret that holds the manifest, unless it is inline.
    pub secret: Option<String>,
}

/// An object in the cluster.
#[derive(Clone, Debug, Default)]
pub struct Object {
    pub version: Version,
    /// Apart from the anchor.
    pub owners: Vec<OwnerReference>,
    pub anchored: bool,
    /// A user has removed the anchor, and the controller has not put it back.
    pub exposed: bool,
    /// Our field manager has written it.
    pub written: bool,
    /// The UID of the set that has released it.
    pub released_by: Option<String>,
    pub discarded_by: Option<String>,
    /// A user has put data into it.
    pub filled: bool,
    /// That leaves no trace, as if the controller did not look.
    pub hides_filling: bool,
    /// The StatefulSet has been told to retain its claims, whatever its manifest says.
    pub retains: bool,
    pub group: Option<String>,
    pub revision: Option<i64>,
    pub spec: Spec,
    /// Another manager has taken a field.
    pub drifted: bool,
    /// What the StatefulSet's claim asks for.
    pub size: u8,
    pub healthy: bool,
    pub terminating: bool,
    /// A deposed leader's create made it, and nobody has written to it since.
    pub stray: bool,
}

impl Object {
    pub fn controller(&self) -> Option<&OwnerReference> {
        controller_among(&self.owners)
    }

    /// Takes the owners of a write.
    pub fn set_owners(&mut self, owners: &[OwnerReference]) {
        self.owners = owners.iter().filter(|owner| owner.name != ANCHOR).cloned().collect();
        (self.anchored, self.exposed, self.stray) = (self.owners.len() < owners.len(), false, false);
    }

    pub fn deletes_claims(&self) -> bool {
        self.spec.value == 1 && !self.retains
    }

    pub fn as_owner(&self, name: Name) -> OwnerReference {
        let (id, type_) = &OBJECTS[name];
        let (api_version, kind, uid) = (type_.api_version(), id.kind.clone(), self.version.uid.clone());
        OwnerReference { api_version, kind, name: id.name.clone(), uid, ..Default::default() }
    }

    fn status(&self, name: Name) -> Value {
        let condition = |type_, holds| json!({"type": type_, "status": if holds { "True" } else { "False" }});
        let (well, broken) =
            (|type_| condition(type_, self.healthy), |type_| condition(type_, self.spec.value == BROKEN));
        match &*id(name).kind {
            "CustomResourceDefinition" => json!({"conditions": [well("Established")]}),
            "PersistentVolumeClaim" => json!({"phase": "Bound"}),
            "StatefulSet" => {
                json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1})
            }
            "Widget" => json!({"conditions": [well("Ready"), broken("Stalled")]}),
            _ => json!({"conditions": [well("Complete"), broken("Failed")]}),
        }
    }

    pub fn observation(&self, name: Name) -> Observation {
        let mut json = self.spec.manifest(name);
        json["status"] = self.status(name);
        if name == STATEFUL_SET {
            let policy = json!({"whenDeleted": if self.deletes_claims() { "Delete" } else { "Retain" }});
            json["spec"]["persistentVolumeClaimRetentionPolicy"] = policy;
        }
        let fields = json!({"f:value": !self.drifted, "f:label": self.group, format!("f:{}", keys::KEEP): self.spec.keep});
        let ours = json!({"manager": keys::FIELD_MANAGER, "operation": "Apply", "fieldsV1": fields});
        let users =
            json!({"manager": "kubectl-edit", "operation": "Update", "fieldsV1": {"f:data": {"f:key": {}}}});
        let managers = [self.written.then_some(ours), (self.filled && !self.hides_filling).then_some(users)];
        let anchor = json!({"apiVersion": "v1", "kind": "Namespace", "name": ANCHOR, "uid": ANCHOR});
        let owners = self.owners.iter().map(|owner| json!(owner)).chain(self.anchored.then_some(anchor));
        let metadata = &mut json["metadata"];
        metadata["uid"] = json!(self.version.uid);
        metadata["resourceVersion"] = json!(self.version.resource_version);
        metadata["deletionTimestamp"] = json!(self.terminating.then_some("now"));
        metadata["labels"][keys::OWNER_NAME] = json!(self.group);
        metadata["annotations"][keys::REVISION] = json!(self.revision.map(|number| number.to_string()));
        metadata["annotations"][keys::RELEASED] = json!(self.released_by);
        metadata["annotations"][keys::DISCARDED_BY] = json!(self.discarded_by);
        metadata["ownerReferences"] = owners.collect();
        metadata["managedFields"] = managers.into_iter().flatten().collect();
        Observation::parse(&OBJECTS[name].1, json.to_string().into()).unwrap()
    }
}
