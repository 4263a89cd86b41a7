//! Names for the cluster's objects and their kinds.

use std::{fmt, hash::Hash, sync::Arc};

use objectset_openapi::v1::{GroupKind, ObjectDetail};
use serde_json::{Value, json};

/// A kind, in one version.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ObjectType {
    /// The API group. It is often empty, and on some processors an empty `String` is very slow to compare.
    pub group: Arc<str>,
    /// The API version, without the group.
    pub version: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
}

impl ObjectType {
    /// Takes the `apiVersion` and `kind` of a manifest.
    pub fn new(api_version: &str, kind: &str) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self { group: group.into(), version: version.into(), kind: kind.into() }
    }

    /// The group and version, as a manifest gives them.
    pub fn api_version(&self) -> String {
        if self.group.is_empty() { self.version.clone() } else { format!("{}/{}", self.group, self.version) }
    }
}

/// How the cluster serves a kind.
#[derive(Debug, PartialEq)]
pub struct Resource {
    /// The kind. It has another version than the one asked for if only that one is served.
    pub type_: Arc<ObjectType>,
    /// Its name in URLs.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
    /// Whether changes of its labelled objects are reported.
    pub watched: bool,
}

impl Resource {
    /// One of Kubernetes' own kinds, whose plural ends in a plain `s`.
    pub fn built_in(api_version: &str, kind: &str, namespaced: bool) -> Self {
        let plural = format!("{}s", kind.to_lowercase());
        Self { type_: ObjectType::new(api_version, kind).into(), plural, namespaced, watched: false }
    }

    /// How a CustomResourceDefinition has its kind served in one version.
    pub fn defined_by(definition: &Value, version: &str) -> Self {
        let text = |pointer| definition.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let type_ = ObjectType::new(&format!("{}/{version}", text("/spec/group")), text("/spec/names/kind"));
        let (plural, namespaced) = (text("/spec/names/plural").into(), text("/spec/scope") == "Namespaced");
        Self { type_: type_.into(), plural, namespaced, watched: true }
    }
}

/// An [`Identity`] that is cheap to clone.
pub type ObjectId = Arc<Identity>;

/// What makes two manifests the same object. The API version is no part of it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity {
    /// The API group.
    pub group: Arc<str>,
    /// The kind.
    pub kind: String,
    /// The name. It sorts ahead of the namespace, which the index relies on.
    pub name: String,
    /// The namespace, or nothing for a cluster-scoped object.
    pub namespace: String,
}

impl Identity {
    /// The object of this kind and name.
    pub fn new(type_: &ObjectType, namespace: String, name: String) -> ObjectId {
        Arc::new(Self { group: type_.group.clone(), kind: type_.kind.clone(), namespace, name })
    }

    /// Whether it is of this group and kind.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind == kind && &*self.group == group
    }

    /// Whether it is a Secret.
    pub fn is_secret(&self) -> bool {
        self.is("", "Secret")
    }

    /// Whether it is a ConfigMap.
    pub fn is_config_map(&self) -> bool {
        self.is("", "ConfigMap")
    }

    /// Whether it is a Namespace.
    pub fn is_namespace(&self) -> bool {
        self.is("", "Namespace")
    }

    /// Whether it is a CustomResourceDefinition.
    pub fn is_definition(&self) -> bool {
        self.is("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether it is a StatefulSet.
    pub fn is_stateful_set(&self) -> bool {
        self.is("apps", "StatefulSet")
    }

    /// Whether it is a Service.
    pub fn is_service(&self) -> bool {
        self.is("", "Service")
    }

    /// Whether it is a ServiceAccount.
    pub fn is_service_account(&self) -> bool {
        self.is("", "ServiceAccount")
    }

    /// Whether it is a Job.
    pub fn is_job(&self) -> bool {
        self.is("batch", "Job")
    }

    /// Whether it is a Job or a Pod, which can run to completion.
    pub fn runs_once(&self) -> bool {
        self.is_job() || self.is("", "Pod")
    }

    /// Whether it keeps pods running, or is one.
    pub fn is_workload(&self) -> bool {
        let kinds = ["DaemonSet", "Deployment", "ReplicaSet", "StatefulSet"];
        kinds.iter().any(|kind| self.is("apps", kind)) || self.is("", "Pod")
    }

    /// Whether it sends kube-apiserver's requests on to a server: a webhook configuration or an APIService.
    pub fn intercepts_requests(&self) -> bool {
        (&*self.group == "admissionregistration.k8s.io" && self.kind.ends_with("WebhookConfiguration"))
            || self.is("apiregistration.k8s.io", "APIService")
    }

    /// Whether it is a ClusterRole.
    pub fn is_cluster_role(&self) -> bool {
        self.is("rbac.authorization.k8s.io", "ClusterRole")
    }

    /// Whether it is a PersistentVolumeClaim.
    pub fn is_claim(&self) -> bool {
        self.is("", "PersistentVolumeClaim")
    }

    /// Whether it is a PersistentVolume or a claim on one.
    pub fn is_volume(&self) -> bool {
        self.is_claim() || self.is("", "PersistentVolume")
    }

    /// Whether it is a *holder*: an object whose deletion takes users' data along.
    pub fn is_holder(&self) -> bool {
        self.is_namespace() || self.is_definition() || self.is_volume()
    }

    /// Whether its kind is none of Kubernetes' own, so that an operator may stand behind it.
    pub fn is_custom(&self) -> bool {
        self.group.contains('.') && !self.group.ends_with(".k8s.io")
    }

    /// Whether kube-apiserver serves its kind by itself. Some groups under `k8s.io` are made of definitions.
    pub fn is_built_in(&self) -> bool {
        const GROUPS: [&str; 15] = [
            "admissionregistration",
            "apiextensions",
            "apiregistration",
            "certificates",
            "coordination",
            "discovery",
            "events",
            "flowcontrol.apiserver",
            "internal.apiserver",
            "networking",
            "node",
            "rbac.authorization",
            "resource",
            "scheduling",
            "storage",
        ];
        !self.group.contains('.')
            || self.group.strip_suffix(".k8s.io").is_some_and(|name| GROUPS.contains(&name))
    }

    /// The name of the template that it would come from, if it is named like a claim of the StatefulSet.
    pub fn claim_template_in(&self, stateful_set: &Self) -> Option<&str> {
        let (stem, ordinal) = self.name.rsplit_once('-')?;
        let template = stem.strip_suffix(&stateful_set.name)?.strip_suffix('-')?;
        let is_neighbour = self.is_claim() && self.namespace == stateful_set.namespace;
        (is_neighbour && ordinal.parse::<u32>().is_ok()).then_some(template)
    }

    /// Whether an entry of a status is about it. Such an entry has the kind's plural, of which the stem must do.
    pub(crate) fn is_described_by(&self, detail: &ObjectDetail) -> bool {
        let [group, namespace] =
            [&detail.group, &detail.namespace].map(|part| part.as_deref().unwrap_or_default());
        (group, namespace, &detail.name) == (&*self.group, &*self.namespace, &self.name)
            && detail.resource.starts_with(self.kind.to_lowercase().trim_end_matches(['y', 's']))
    }

    /// `namespace/name`, or the name alone.
    pub fn path(&self) -> String {
        if self.namespace.is_empty() {
            self.name.clone()
        } else {
            format!("{}/{}", self.namespace, self.name)
        }
    }

    /// Sixteen hexadecimal digits that stand for it in a stored note.
    pub(crate) fn digest(&self) -> String {
        let name = format!("{}/{}/{}", self.group, self.kind, self.path());
        hex::encode(&ring::digest::digest(&ring::digest::SHA256, name.as_bytes()).as_ref()[..8])
    }

    /// The Namespace and the definition that this object cannot exist without.
    pub fn containers(&self) -> [Container<'_>; 2] {
        [Container::Namespace(&self.namespace), Container::Definition(&self.group, &self.kind)]
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.path())
    }
}

/// An object that others live in, and are deleted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Container<'a> {
    /// The Namespace of this name.
    Namespace(&'a str),
    /// The CustomResourceDefinition of a group and kind.
    Definition(&'a str, &'a str),
}

impl<'a> Container<'a> {
    /// The object as a container, if it is one. `defines` is the kind that it adds, if it is a definition.
    pub(crate) fn of(id: &'a Identity, defines: Option<&'a GroupKind>) -> Option<Self> {
        match defines {
            Some(defined) => Some(Self::Definition(&defined.group, &defined.kind)),
            None => id.is_namespace().then(|| Self::Namespace(&id.name)),
        }
    }
}

/// The state of an object that a write is conditional on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Version {
    /// Its `metadata.uid`.
    pub uid: String,
    /// Its `metadata.resourceVersion`.
    pub resource_version: String,
}

impl Version {
    /// The fields that make a write conditional on this state.
    pub fn preconditions(&self) -> Value {
        json!({"uid": self.uid, "resourceVersion": self.resource_version})
    }

    /// The version as a number. Higher is newer, among the objects of one kind.
    /// Zero if the server's versions are no numbers.
    pub fn order(&self) -> u64 {
        self.resource_version.parse().unwrap_or(0)
    }
}

/// The name of a deployment, and the `spec.group` of its revisions.
pub type GroupName = Arc<str>;
