//! Helm leaves a CRD of `crds/` alone if it exists. So does a deployment, unless it may have it.

use anyhow::Result;
use objectset_openapi::v1::CollisionProtection;
use objectset_rollout::{Live, ObjectId, Resource};

use super::discovery;
use crate::{
    bundle::{Content, Manifest, Settings},
    cluster::Cluster,
    output,
};

/// Takes the CRDs of a chart's `crds/` out of the content if they are somebody else's. `is_installed` tells
/// the objects that the deployment has now.
pub(crate) async fn leave_foreign_definitions_out(
    cluster: &Cluster,
    content: &mut Content,
    settings: &Settings,
    is_installed: impl Fn(&ObjectId) -> bool,
) -> Result<()> {
    let adopts =
        settings.helm_release.is_some() || settings.collision_protection != CollisionProtection::Prevent;
    let release = settings.helm_release.as_ref().and_then(|it| Some(it.split_once('/')?.1));
    let may_declare = |live: &Live| match &live.group {
        Some(group) => *group == settings.name || live.is_shared(),
        None => {
            adopts && live.controller().is_none() && live.helm_release().is_none_or(|it| Some(it) == release)
        }
    };
    let resource = Resource::built_in("apiextensions.k8s.io/v1", "CustomResourceDefinition", false);
    let mut foreign = Vec::new();
    for definition in content.objects.iter().filter(|object| content.definitions.contains(&object.identity()))
    {
        let id = definition.identity();
        let is_foreign = match cluster.requests.read_object(&resource, &id).await {
            Ok(live) => live.is_some_and(|live| !may_declare(&live)),
            // A team can use a kind that an administrator has installed.
            Err(failure) if failure.is_lack_of_rights() => {
                !is_installed(&id) && is_served(cluster, definition).await?
            }
            Err(failure) => return Err(failure.into()),
        };
        foreign.extend(is_foreign.then_some(id));
    }
    foreign.iter().for_each(|id| output::warn(&format!("{id} exists already, and is left as it is")));
    content.objects.retain(|object| !foreign.contains(&object.identity()));
    Ok(())
}

async fn is_served(cluster: &Cluster, definition: &Manifest) -> Result<bool> {
    let Some(resource) = discovery::defined_by(std::slice::from_ref(definition)).pop() else {
        return Ok(false);
    };
    Ok(cluster.requests.discover(&resource.type_).await?.is_some())
}
