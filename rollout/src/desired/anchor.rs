//! The second owner of every installed object.
//!
//! Kubernetes' garbage collector deletes an object once all of its owners are gone, and a revision looks gone
//! whenever our API or our store is. The *anchor* is an owner that lives in the cluster's own etcd and that nobody
//! can delete: the Namespace `kube-system`.

use k8s_openapi::{Resource as _, apimachinery::pkg::apis::meta::v1::OwnerReference};
use objectset_openapi::v1::ClusterObjectSet;

use crate::base::Identity;

/// The name of the Namespace that is the anchor.
pub const ANCHOR: &str = "kube-system";

/// Whether an owner is the anchor.
pub fn is_anchor(owner: &OwnerReference) -> bool {
    owner.kind == "Namespace" && owner.api_version == "v1" && owner.name == ANCHOR
}

/// Whether the object is the anchor itself, which needs none.
pub fn is_the_anchor(id: &Identity) -> bool {
    id.is_namespace() && id.name == ANCHOR
}

/// Whether an owner is a revision.
pub fn is_revision(owner: &OwnerReference) -> bool {
    owner.kind == ClusterObjectSet::KIND
}

/// The owners to write to an object: these, and the anchor with this UID for as long as a revision is among them.
pub fn anchored(id: &Identity, mut owners: Vec<OwnerReference>, uid: &str) -> Vec<OwnerReference> {
    if owners.iter().any(is_revision) && !is_the_anchor(id) {
        let (api_version, kind) = ("v1".into(), "Namespace".into());
        owners.push(OwnerReference {
            api_version,
            kind,
            name: ANCHOR.into(),
            uid: uid.into(),
            ..Default::default()
        });
    }
    owners
}
