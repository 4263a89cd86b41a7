//! Which objects a deployment declares. That is known even where a packed Secret is lost.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, Phase};
use objectset_rollout::{
    Identity, ObjectId, ObjectType,
    checks::{inherited_hooks, referenced_objects},
};
use serde::Deserialize;

use crate::{
    bundle::{Manifest, entries},
    cluster::Cluster,
};

/// Objects, each with the version of its manifest.
pub(super) type Declared = BTreeMap<ObjectId, Arc<ObjectType>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Header {
    api_version: String,
    kind: String,
    metadata: Address,
}

#[derive(Deserialize)]
struct Address {
    name: String,
    namespace: Option<String>,
}

/// The objects whose manifests are in the phases themselves.
pub(super) fn inline(phases: &[Phase]) -> Declared {
    let manifests = entries(phases).filter_map(|entry| entry.object.as_ref());
    let entry = |Header { api_version, kind, metadata }| {
        let type_ = ObjectType::new(&api_version, &kind);
        (Identity::new(&type_, metadata.namespace.unwrap_or_default(), metadata.name), type_.into())
    };
    manifests.filter_map(|manifest| manifest.decode().ok()).map(entry).collect()
}

fn of_manifests(objects: &[Manifest]) -> Declared {
    objects.iter().map(|object| (object.identity(), object.object_type())).collect()
}

/// The objects that a revision may have installed.
pub(super) async fn by_revision(cluster: &Cluster, set: &ClusterObjectSet) -> Result<Declared> {
    let has_references = entries(set.phases()).any(|entry| entry.reference.is_some());
    // A revision installs nothing before its content is pinned.
    let referenced = match referenced_objects(set) {
        None if has_references && !set.status.observed_phases.is_empty() => {
            return Ok(of_manifests(&cluster.objects(set.phases()).await?));
        }
        noted => noted.unwrap_or_default(),
    };
    Ok(inline(set.phases()).into_iter().chain(referenced).chain(inherited_hooks(set)).collect())
}

/// The objects of a deployment's template or, if that cannot be read, those of its active revisions.
pub(super) async fn by_deployment(
    cluster: &Cluster,
    deployment: &ClusterObjectDeployment,
) -> Result<Declared> {
    if let Ok(objects) = cluster.objects(deployment.phases()).await {
        return Ok(of_manifests(&objects));
    }
    let mut declared = inline(deployment.phases());
    for set in cluster.revisions(deployment.name(), true).await? {
        declared.extend(by_revision(cluster, &set).await?);
    }
    Ok(declared)
}
