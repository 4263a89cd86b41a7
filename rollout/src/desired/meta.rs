//! The metadata of deployments and sets, and references to them.

use k8s_openapi::{
    api::core::v1::ObjectReference,
    apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference},
};
use objectset_openapi::v1::{ClusterObjectSet, Kind};

/// The record's UID.
pub fn uid(meta: &ObjectMeta) -> &str {
    meta.uid.as_deref().unwrap_or_default()
}

/// The owner that controls the record.
pub fn controller(meta: &ObjectMeta) -> Option<&OwnerReference> {
    controller_among(meta.owner_references.as_deref()?)
}

/// The UID of the [`controller`].
pub fn controller_uid(meta: &ObjectMeta) -> Option<&str> {
    controller(meta).map(|owner| owner.uid.as_str())
}

/// Whether a deletion waits on finalizers.
pub fn is_deleting(meta: &ObjectMeta) -> bool {
    meta.deletion_timestamp.is_some()
}

/// Whether the record has this finalizer.
pub fn has_finalizer(meta: &ObjectMeta, finalizer: &str) -> bool {
    meta.finalizers.iter().flatten().any(|each| each == finalizer)
}

/// A reference to the record as a plain owner.
pub fn as_owner<K: Kind>(record: &K, api_version: &str) -> OwnerReference {
    let meta = record.metadata();
    OwnerReference {
        api_version: api_version.into(),
        kind: K::KIND.into(),
        name: meta.name.clone().unwrap_or_default(),
        uid: uid(meta).into(),
        ..Default::default()
    }
}

/// A reference to the record as the controlling owner.
pub fn as_controller<K: Kind>(record: &K, api_version: &str) -> OwnerReference {
    OwnerReference {
        controller: Some(true),
        block_owner_deletion: Some(true),
        ..as_owner(record, api_version)
    }
}

/// The reference to a controlling set, as the revision `writer` can write it. An account would need a right on
/// that set to block its deletion, and the teardown's finalizer holds the set anyway.
pub fn as_written_by(writer: &ClusterObjectSet, controller: OwnerReference) -> OwnerReference {
    let blocks = writer.spec.service_account.is_none().then_some(true);
    OwnerReference { block_owner_deletion: blocks, ..controller }
}

/// A reference to the record as the subject of an Event.
pub fn as_subject<K: Kind>(record: &K, api_version: &str) -> ObjectReference {
    let OwnerReference { api_version, kind, name, uid, .. } = as_owner(record, api_version);
    ObjectReference {
        api_version: Some(api_version),
        kind: Some(kind),
        name: Some(name),
        uid: Some(uid),
        ..Default::default()
    }
}

/// The controlling one among an object's owners.
pub(crate) fn controller_among(owners: &[OwnerReference]) -> Option<&OwnerReference> {
    owners.iter().find(|owner| owner.controller == Some(true))
}
