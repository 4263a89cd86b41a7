//! The namespace that a deployment is at home in. The kinds are cluster-scoped, so `-n` selects nothing, but one that
//! does not fit shows that the user has another deployment in mind.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use objectset_openapi::{keys, v1::ClusterObjectDeployment};
use objectset_rollout::ObjectId;

use crate::{
    bundle::{Placement, is_dns_label},
    cluster::Cluster,
    declared,
};

/// The namespaces that these objects are in, or are.
pub(super) fn namespaces<'a>(objects: impl IntoIterator<Item = &'a ObjectId>) -> BTreeSet<&'a str> {
    let namespace = |id: &'a ObjectId| if id.is_namespace() { &*id.name } else { &*id.namespace };
    objects.into_iter().map(namespace).filter(|name| !name.is_empty()).collect()
}

/// The namespace that the deployment says it was applied with.
pub(super) fn recorded(deployment: &ClusterObjectDeployment) -> Option<String> {
    let noted = keys::annotation(&deployment.metadata, keys::NAMESPACE).filter(|name| is_dns_label(name));
    noted.map(String::from).or_else(|| Some(Placement::of(&deployment.spec.template)?.name().into()))
}

/// The recorded namespace, or else the only one of the deployment's `objects`.
pub(super) fn of<'a>(
    deployment: &ClusterObjectDeployment,
    objects: impl IntoIterator<Item = &'a ObjectId>,
) -> Option<String> {
    recorded(deployment)
        .or_else(|| Some(namespaces(objects)).filter(|all| all.len() == 1)?.first().map(|it| (*it).into()))
}

/// Refuses a `-n` that does not fit the deployment of this name, if there is one.
pub(super) async fn check(cluster: &Cluster, name: &str) -> Result<()> {
    if cluster.target.namespace.is_some()
        && let Some(deployment) = cluster.find_deployment(name).await?
    {
        return check_deployment(cluster, &deployment).await;
    }
    Ok(())
}

/// Refuses a `-n` that is not the deployment's namespace, and holds none of its objects.
pub(super) async fn check_deployment(cluster: &Cluster, deployment: &ClusterObjectDeployment) -> Result<()> {
    let (name, home) = (deployment.name(), recorded(deployment));
    let given = cluster.target.namespace.as_deref().filter(|given| home.as_deref() != Some(given));
    let Some(given) = given else { return Ok(()) };
    let objects = declared::by_deployment(cluster, deployment).await;
    let objects = objects
        .with_context(|| format!("cannot tell whether {name} has objects in {given}; leave -n out"))?;
    check_objects(name, given, home.as_deref(), objects.keys())
}

/// Refuses a namespace that holds none of a group's objects, unless the group has none at all.
pub(super) fn check_objects<'a>(
    name: &str,
    given: &str,
    home: Option<&str>,
    objects: impl IntoIterator<Item = &'a ObjectId>,
) -> Result<()> {
    let used = namespaces(objects);
    match home.or(used.first().copied()) {
        Some(right) if !used.contains(given) => {
            bail!("{name} belongs to the namespace {right}, and has nothing in {given}. Nothing was changed")
        }
        _ => Ok(()),
    }
}
