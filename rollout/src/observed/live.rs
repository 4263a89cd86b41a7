//! The little that we remember of an object in the cluster.

use std::{
    collections::HashSet,
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
};

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use objectset_openapi::{RawJson, keys, v1::GroupKind};
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use crate::{
    base::{Failure, Identity, ObjectId, ObjectType, Version, items},
    desired::{Keep, Strings, TTL, is_anchor, is_revision, is_the_anchor, meta::controller_among},
    observed::{Bookmark, Health, HealthSpec, Subject},
};

/// The field manager of Kubernetes' controller that fills in the rules of aggregated ClusterRoles.
const ROLE_AGGREGATOR: &str = "clusterrole-aggregation-controller";
/// The reason by which a Deployment says that it is past its deadline.
const OVERDUE: &str = "ProgressDeadlineExceeded";
/// The annotation of a Secret that Kubernetes fills with a token, and can fill again.
const TOKEN_OF: &str = "kubernetes.io/service-account.name";

/// The annotation by which the scheduler says that a pod needs a claim.
const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// An object as the server sent it. The JSON is dropped once the probes have seen it.
#[derive(Clone, Debug)]
pub struct Observation {
    /// What is remembered of it.
    pub live: Live,
    pub(crate) json: Arc<str>,
}

/// What decisions need to know of an object in the cluster.
#[derive(Clone, Debug)]
pub struct Live {
    /// Which object it is.
    pub id: ObjectId,
    /// The version in which it was read.
    pub type_: Arc<ObjectType>,
    /// The state in which it was read.
    pub version: Version,
    /// The group that the object is labelled for.
    pub group: Option<String>,
    /// The revision that last applied it, by its annotation.
    pub revision: Option<i64>,
    /// Its `metadata.ownerReferences`, apart from the anchor.
    pub owners: Vec<OwnerReference>,
    /// It has the owner that keeps the garbage collector away.
    pub is_anchored: bool,
    /// We have applied or released this very object. A copy has our label and owners, but none of our fields.
    pub(crate) is_written_by_us: bool,
    /// The upgrade that found it in the cluster.
    pub(crate) adopted_by: Option<i64>,
    /// What a teardown has noted on it.
    pub(crate) release: Option<Box<ReleaseNote>>,
    /// A Secret or a ConfigMap that somebody else has put data into.
    pub(crate) is_filled: bool,
    /// What a StatefulSet with claim templates says of its claims.
    pub(crate) claim_policy: Option<Box<ClaimPolicy>>,
    pub(crate) created: Option<Timestamp>,
    pub(crate) keep: Keep,
    /// That wish comes from a manifest.
    pub(crate) is_keep_declared: bool,
    /// A rollback has left it in a newer form than its manifest has.
    pub(crate) is_not_rolled_back: bool,
    /// The manifest that was last applied lets other groups declare it too.
    pub(crate) shared: bool,
    /// The finalizers that hold it, if it is being deleted.
    pub(crate) terminating: Option<Vec<String>>,
    /// A hash of the set of fields that we manage. Whoever changes one takes it out of the set.
    pub(crate) fields: u64,
    /// The other field manager that wrote last.
    pub(crate) editor: Option<String>,
    /// The kind that it adds, if it is a definition.
    pub(crate) defines: Option<Arc<GroupKind>>,
    /// What the standard health check says of it.
    pub(crate) health: Option<Box<Health>>,
    /// A Job or a Pod that has completed.
    pub(crate) complete: bool,
    /// Why a Job or a Pod has failed, if it has.
    pub(crate) failure: Option<String>,
    /// The `progressDeadlineSeconds` of a Deployment that reports being past them.
    pub(crate) overdue_after: Option<SignedDuration>,
    /// A Job with `ttlSecondsAfterFinished`.
    pub(crate) expires: bool,
    /// A Service with no address.
    pub(crate) is_headless: bool,
    /// It has a finalizer that is none of Kubernetes' own, so that an operator must see it go.
    pub(crate) has_operators_finalizer: bool,
    /// It is annotated as one of Helm's hooks.
    pub(crate) is_hook: bool,
    /// It was applied as a hook, and is no Job or Pod.
    pub(crate) is_lasting_hook: bool,
    /// The name and the namespace of the Helm release that has installed it.
    pub(crate) helm_release: Option<Box<(String, String)>>,
    /// Our in-place manager owns some of its fields.
    pub(crate) written_in_place: bool,
    /// How many stored objects are rewritten, if it is a definition whose migration is under way.
    pub(crate) migrated: Option<usize>,
    /// An emptied Namespace that lingers only because some API of the cluster is down.
    pub stranded: bool,
    /// A ClusterRole that exists only because Kubernetes applied aggregated rules to it after its deletion.
    pub(crate) recreated: bool,
}

/// The annotations of a released object.
#[derive(Clone, Debug)]
pub(crate) struct ReleaseNote {
    pub reason: String,
    /// The UID of the revision that is about to delete it after all.
    pub discarded_by: Option<String>,
}

/// How a StatefulSet names its claims, and what becomes of them when it goes.
#[derive(Clone, Debug)]
pub(crate) struct ClaimPolicy {
    pub templates: Vec<String>,
    pub generation: i64,
    /// It has `whenDeleted: Delete`, so Kubernetes makes it their owner.
    pub deletes: bool,
    /// We have changed that, and Kubernetes may still be going by the old policy.
    pub is_changing: bool,
}

impl ClaimPolicy {
    fn of(spec: &Value, status: &Value, generation: i64, is_ours: bool) -> Option<Box<Self>> {
        let names =
            items(&spec["volumeClaimTemplates"]).iter().filter_map(|each| each["metadata"]["name"].as_str());
        let policy = Self {
            templates: names.map(String::from).collect(),
            generation,
            deletes: spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete",
            is_changing: is_ours
                && status["observedGeneration"].as_i64().is_some_and(|seen| seen < generation),
        };
        (!policy.templates.is_empty()).then(|| policy.into())
    }
}

#[derive(Deserialize)]
struct Definition {
    spec: DefinitionSpec,
}

#[derive(Deserialize)]
struct DefinitionSpec {
    group: String,
    names: DefinedNames,
}

#[derive(Deserialize)]
struct DefinedNames {
    kind: String,
}

#[derive(Deserialize)]
struct Object<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    spec: Option<&'a RawValue>,
    status: Option<&'a RawValue>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    name: String,
    namespace: String,
    uid: String,
    resource_version: String,
    generation: i64,
    labels: Strings,
    annotations: Strings,
    owner_references: Vec<OwnerReference>,
    creation_timestamp: Option<String>,
    deletion_timestamp: Option<String>,
    finalizers: Vec<String>,
    #[serde(borrow)]
    managed_fields: Vec<Manager<'a>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manager<'a> {
    manager: String,
    operation: String,
    subresource: String,
    time: Option<String>,
    #[serde(borrow)]
    fields_v1: Option<&'a RawValue>,
}

impl Manager<'_> {
    /// Whether it manages a field of this name, at any depth.
    fn manages(&self, field: &str) -> bool {
        self.fields_v1.is_some_and(|fields| fields.get().contains(&format!("\"f:{field}\"")))
    }
}

impl Observation {
    /// Reads an object, or its metadata alone, as kube-apiserver serves it.
    pub fn parse(type_: &Arc<ObjectType>, json: Arc<str>) -> serde_json::Result<Self> {
        let Object { mut metadata, spec, status } = serde_json::from_str(&json)?;
        let managers = &metadata.managed_fields;
        let only_aggregated =
            !managers.is_empty() && managers.iter().all(|each| each.manager == ROLE_AGGREGATOR);
        let is_ours =
            |each: &Manager| [keys::FIELD_MANAGER, keys::IN_PLACE_MANAGER].contains(&&*each.manager);
        let (ours, others): (Vec<_>, Vec<_>) = metadata.managed_fields.into_iter().partition(is_ours);
        let in_place = |each: &Manager| each.manager == keys::IN_PLACE_MANAGER;
        let applied = ours.iter().filter(|each| each.operation == "Apply" || in_place(each));
        let is_ours_by_patch = |field| {
            ours.iter().any(|each| each.operation != "Apply" && !in_place(each) && each.manages(field))
        };
        let editors = others.iter().filter(|each| each.subresource != "status");
        let id = Identity::new(type_, metadata.namespace, metadata.name);
        let decode = |raw: Option<&RawValue>, matters: bool| -> Value {
            raw.filter(|_| matters).and_then(|raw| serde_json::from_str(raw.get()).ok()).unwrap_or_default()
        };
        let may_be_overdue =
            id.is("apps", "Deployment") && status.is_some_and(|raw| raw.get().contains(OVERDUE));
        let status = decode(status, true);
        let health_spec =
            spec.filter(|_| !id.is_definition()).and_then(|raw| serde_json::from_str(raw.get()).ok());
        let health_spec: HealthSpec = health_spec.unwrap_or_default();
        let spec = decode(spec, id.is_job() || id.is_stateful_set() || may_be_overdue);
        let is_overdue = may_be_overdue
            && items(&status["conditions"]).iter().any(|each| each["reason"] == OVERDUE)
            && status["observedGeneration"] == metadata.generation;
        let holds = |type_| true_condition(&status, type_).is_some();
        let failed = true_condition(&status, "Failed").or((status["phase"] == "Failed").then_some(&status));
        let definition = id.is_definition().then(|| serde_json::from_str::<Definition>(&json).ok()).flatten();
        let annotation = |key: &str| metadata.annotations.get(key)?.as_deref();
        let anchors = metadata.owner_references.extract_if(.., |owner| is_anchor(owner)).count();
        let (keep, is_written_by_us) = (Keep::of(annotation), applied.clone().next().is_some());
        let holds_keys = (id.is_secret() || id.is_config_map()) && annotation(TOKEN_OF).is_none();
        let release = annotation(keys::RELEASED).filter(|_| is_written_by_us).map(|reason| ReleaseNote {
            reason: reason.into(),
            discarded_by: annotation(keys::DISCARDED_BY).map(String::from),
        });
        let claim_policy =
            || ClaimPolicy::of(&spec, &status, metadata.generation, is_ours_by_patch("whenDeleted"));
        let deadline = spec["progressDeadlineSeconds"].as_i64().filter(|_| is_overdue);
        let has_consumer = annotation(SELECTED_NODE).is_some();
        let subject = Subject {
            id: &id,
            generation: metadata.generation,
            spec: &health_spec,
            status: &status,
            has_consumer,
        };
        let live = Live {
            is_headless: id.is_service() && health_spec.cluster_ip == "None",
            has_operators_finalizer: metadata.finalizers.iter().any(|name| !is_built_in_finalizer(name, &id)),
            health: subject.health().map(Box::new),
            is_anchored: anchors > 0,
            is_written_by_us,
            adopted_by: annotation(keys::ADOPTED).and_then(|text| text.parse().ok()),
            release: release.map(Box::new),
            is_filled: holds_keys && has_others_keys(&ours, &others),
            claim_policy: id.is_stateful_set().then(claim_policy).flatten(),
            is_keep_declared: !keep.is_unset() && applied.clone().any(|each| each.manages(keys::KEEP)),
            is_lasting_hook: annotation(keys::HOOK) == Some("true") && !id.runs_once(),
            recreated: id.is_cluster_role() && only_aggregated && metadata.owner_references.is_empty(),
            defines: definition
                .map(|Definition { spec }| Arc::new(GroupKind { group: spec.group, kind: spec.names.kind })),
            type_: type_.clone(),
            version: Version { uid: metadata.uid, resource_version: metadata.resource_version },
            group: metadata.labels.remove(keys::OWNER_NAME).flatten(),
            revision: annotation(keys::REVISION).and_then(|text| text.parse().ok()),
            owners: metadata.owner_references.into_boxed_slice().into(),
            created: metadata.creation_timestamp.and_then(|time| time.parse().ok()),
            keep,
            is_not_rolled_back: annotation(keys::NOT_ROLLED_BACK).is_some(),
            shared: annotation(keys::SHARED) == Some("true"),
            terminating: metadata.deletion_timestamp.map(|_| metadata.finalizers),
            fields: applied.filter_map(|manager| hash_fields(manager, &id)).fold(0, u64::wrapping_add),
            written_in_place: ours.iter().any(in_place),
            editor: editors.max_by(|a, b| a.time.cmp(&b.time)).map(|each| each.manager.clone()),
            complete: id.runs_once() && (holds("Complete") || status["phase"] == "Succeeded"),
            failure: failed
                .filter(|_| id.runs_once())
                .map(|failed| failed["reason"].as_str().unwrap_or("Error").into()),
            overdue_after: deadline.map(SignedDuration::from_secs),
            expires: !spec[TTL].is_null(),
            is_hook: annotation(keys::HELM_HOOK).is_some(),
            helm_release: annotation("meta.helm.sh/release-name")
                .zip(annotation("meta.helm.sh/release-namespace"))
                .map(|(name, namespace)| Box::new((name.into(), namespace.into()))),
            migrated: annotation(keys::MIGRATION).map(|note| Bookmark::parse(note).rewritten),
            stranded: id.is_namespace()
                && holds("NamespaceDeletionDiscoveryFailure")
                && !holds("NamespaceContentRemaining"),
            id,
        };
        Ok(Self { live, json })
    }
}

impl Live {
    /// The group whose teardown has left it in the cluster, if one has and no revision has taken it since.
    pub fn released_by(&self) -> Option<&str> {
        // A holder may have been released before there were notes.
        let is_ours = self.release.is_some() || (self.is_written_by_us && self.id.is_holder());
        let is_installed = self.is_anchored || self.owners.iter().any(is_revision);
        self.group.as_deref().filter(|_| is_ours && !is_installed)
    }

    /// Whether a controller or Helm has made it its own since it was released.
    pub(crate) fn is_taken(&self) -> bool {
        self.controller().is_some() || self.helm_release.is_some()
    }

    /// Why it was released, if that was noted.
    pub fn release_reason(&self) -> Option<&str> {
        self.release.as_ref().map(|note| note.reason.as_str())
    }

    /// Whether deleting it may lose data. Once that `is_given_up`, nothing checks a Secret or a custom resource.
    pub fn may_be_data(&self, is_given_up: bool) -> bool {
        let is_unchecked =
            (is_given_up || self.keep == Keep::Never) && (self.id.is_secret() || self.id.is_custom());
        self.id.is_holder() || self.is_filled || self.release.is_some() || is_unchecked
    }

    /// Whether it is a StatefulSet, and the claim is one of those that it makes and mounts.
    pub fn has_claim(&self, claim: &Identity) -> bool {
        let templates = self.claim_policy.iter().flat_map(|policy| &policy.templates);
        templates.into_iter().any(|template| claim.claim_template_in(&self.id) == Some(template))
    }

    /// Whether its status reports something bad.
    pub(crate) fn is_unhealthy(&self) -> bool {
        matches!(self.health.as_deref(), Some(Health::Unhealthy(_) | Health::Stalled(_)))
    }

    /// Whether the garbage collector would delete it, were its revision to vanish.
    pub(crate) fn needs_anchor(&self) -> bool {
        !self.is_anchored && !self.is_terminating() && !is_the_anchor(&self.id)
    }

    /// The finalizers that hold it, if it is being deleted.
    pub fn held_by(&self) -> &[String] {
        self.terminating.as_deref().unwrap_or_default()
    }

    /// The name of the Helm release that has installed it from a template.
    pub fn helm_release(&self) -> Option<&str> {
        self.helm_release.as_ref().map(|release| release.0.as_str())
    }

    /// Whether other groups may declare it too.
    pub fn is_shared(&self) -> bool {
        self.shared
    }

    /// Whether it is being deleted.
    pub fn is_terminating(&self) -> bool {
        self.terminating.is_some()
    }

    /// Its controlling owner.
    pub fn controller(&self) -> Option<&OwnerReference> {
        controller_among(&self.owners)
    }

    /// Whether its controlling owner has this UID.
    pub fn is_controlled_by(&self, uid: &str) -> bool {
        self.controller().is_some_and(|owner| owner.uid == uid)
    }

    /// Whether any of its owners has this UID.
    pub fn is_owned_by(&self, uid: &str) -> bool {
        self.owners.iter().any(|owner| owner.uid == uid)
    }
}

fn is_built_in_finalizer(name: &str, id: &Identity) -> bool {
    let domain = name.split('/').next().unwrap_or_default();
    ["orphan", "foregroundDeletion"].contains(&name)
        || (id.is_built_in() && (domain.ends_with("kubernetes.io") || domain.ends_with(".k8s.io")))
}

/// Whether a Secret or a ConfigMap has a key that only others manage.
fn has_others_keys(ours: &[Manager], others: &[Manager]) -> bool {
    const MAPS: [&str; 3] = ["data", "binaryData", "stringData"];
    let keys = |managers: &[Manager]| -> HashSet<String> {
        let with_data = managers.iter().filter(|each| MAPS.iter().any(|map| each.manages(map)));
        let sets = with_data.filter_map(|each| serde_json::from_str::<Value>(each.fields_v1?.get()).ok());
        let maps = sets.flat_map(|set| MAPS.map(|map| set[format!("f:{map}")].as_object().cloned()));
        maps.flatten().flatten().map(|(key, _)| key).filter(|key| key != ".").collect()
    };
    let theirs = keys(others);
    !theirs.is_empty() && !theirs.is_subset(&keys(ours))
}

/// Hashes a manager's fields. Owners come and go, and volumes grow, without any drift.
fn hash_fields(manager: &Manager, id: &Identity) -> Option<u64> {
    let mut fields: Value = serde_json::from_str(manager.fields_v1?.get()).ok()?;
    if let Some(Value::Object(metadata)) = fields.get_mut("f:metadata") {
        metadata.remove("f:ownerReferences");
    }
    if let Some(Value::Object(spec)) = fields.get_mut("f:spec").filter(|_| id.is_volume()) {
        spec.retain(|key, _| key != "f:resources" && key != "f:capacity");
    }
    let mut hasher = DefaultHasher::new();
    RawJson::encode(&fields).ok()?.hash(&mut hasher);
    Some(hasher.finish())
}

/// The condition of this type in a status, if it is true.
pub(crate) fn true_condition<'a>(status: &'a Value, type_: &str) -> Option<&'a Value> {
    let mut conditions = items(&status["conditions"]).iter();
    conditions.find(|condition| condition["type"] == type_ && condition["status"] == "True")
}

/// The objects that a search of the cluster has found.
#[derive(Debug, Default)]
pub struct Found {
    /// Those of the kinds that could be listed.
    pub objects: Vec<Live>,
    /// Why there may be more.
    pub gap: Option<Failure>,
}
