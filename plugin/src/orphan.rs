//! `delete --orphan`: removes a deployment and its revisions, and leaves their objects running for Helm to take over.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context, Result, bail, ensure};
use k8s_openapi::{List, api::core::v1::Secret};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams, Preconditions};
use objectset_openapi::{
    keys,
    progress::ORPHANED,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Kind},
};
use objectset_rollout::Live;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use crate::{
    chart,
    cluster::{Cluster, collection_for, collection_of, has_code},
    home, leftovers,
    output::{self, counted},
    report::readiness,
};

const POLL: Duration = Duration::from_millis(100);
const CONFLICT_RETRIES: usize = 5;
/// Helm's field manager.
const HELM: &str = "helm";

/// After an interruption, the same command goes on.
pub(super) async fn orphan(cluster: &Cluster, name: &str, deadline: Instant) -> Result<()> {
    let (deployment, mut values) = (cluster.find_deployment(name).await?, None);
    if let Some(deployment) = &deployment {
        home::check_deployment(cluster, deployment).await?;
        let is_orphaning = deployment.metadata.finalizers.iter().flatten().any(|each| each == "orphan");
        ensure!(
            deployment.metadata.deletion_timestamp.is_none() || is_orphaning,
            "{name} is being uninstalled already"
        );
        values = chart::keep_values(cluster, deployment).await?;
        delete::<ClusterObjectDeployment>(cluster, name).await?;
        while cluster.find_deployment(name).await?.is_some() {
            ensure!(
                Instant::now() < deadline,
                "timed out waiting for {name} to go; the same command goes on"
            );
            sleep(POLL).await;
        }
    }
    // The oldest goes first, or it would put its content back.
    let revisions = cluster.revisions(name, false).await?;
    for set in &revisions {
        delete::<ClusterObjectSet>(cluster, set.name()).await?;
    }
    while let Some(set) = cluster.revisions(name, false).await?.pop() {
        if Instant::now() >= deadline {
            let cause = readiness(&set).map_or("", |ready| &ready.message);
            bail!("timed out waiting for {} to go: {cause}\nThe same command goes on.", set.name());
        }
        sleep(POLL).await;
    }
    let references = revisions.iter().flat_map(ClusterObjectSet::secret_references);
    let namespaces = references.filter_map(|it| it.namespace.as_deref()).chain([cluster.secret_namespace()]);
    for namespace in BTreeSet::from_iter(namespaces.chain(cluster.target.namespace.as_deref())) {
        match delete_packed_secrets(cluster, name, namespace).await {
            Err(error) if !has_code(&error, 403) => return Err(error),
            _ => {}
        }
    }
    let home = deployment.as_ref().and_then(home::recorded);
    let mut objects = leftovers::find(cluster, name, home).await?;
    objects.retain(|live| live.release_reason() == Some(ORPHANED));
    let has_found_nothing = deployment.is_none() && revisions.is_empty() && objects.is_empty();
    ensure!(!has_found_nothing, "there is no deployment named {name}");
    for live in &objects {
        hand_to_helm(cluster, live).await.with_context(|| format!("cannot let go of {}", live.id))?;
    }
    output::print(&format!("{name} deleted, and {} left running", counted(objects.len(), "object")))?;
    if let Some(secret) = values {
        output::print(&format!(
            "Kept its values in the Secret {secret}. `kubectl cod values {name}` prints them"
        ))?;
    }
    Ok(())
}

async fn delete<K: Kind>(cluster: &Cluster, name: &str) -> Result<()> {
    match cluster.delete(&cluster.collection::<K>(), name, &DeleteParams::orphan()).await {
        Err(error) if has_code(&error, 404) => Ok(()),
        deleted => deleted,
    }
}

/// Deletes the packed Secrets that have been orphaned along with the objects. They hold earlier passwords and values.
async fn delete_packed_secrets(cluster: &Cluster, name: &str, namespace: &str) -> Result<()> {
    let (secrets, labels) =
        (collection_of::<Secret>(Some(namespace)), format!("{}={name}", keys::OWNER_NAME));
    let params = ListParams::default().labels(&labels).fields(&format!("type={}", keys::OBJECT_DATA));
    let list: List<Secret> = cluster.send(secrets.list(&params)).await?;
    for Secret { metadata, .. } in list.items {
        if metadata.owner_references.is_none_or(|owners| owners.is_empty()) {
            let preconditions =
                Preconditions { uid: metadata.uid, resource_version: metadata.resource_version };
            let params = DeleteParams::default().preconditions(preconditions);
            cluster.delete(&secrets, &metadata.name.unwrap_or_default(), &params).await?;
        }
    }
    Ok(())
}

/// Takes our marks off an object, and makes our fields Helm's, so that its upgrades meet no conflict.
async fn hand_to_helm(cluster: &Cluster, live: &Live) -> Result<()> {
    let Some(resource) = cluster.requests.discover(&live.type_).await? else { return Ok(()) };
    let (collection, mut retries) = (collection_for(&resource, &live.id.namespace), 0..CONFLICT_RETRIES);
    while let Some(object) = cluster.get::<Value>(&collection, &live.id.name).await? {
        let mut managers = object["metadata"]["managedFields"].as_array().cloned().unwrap_or_default();
        let is_ours = |entry: &Value| {
            entry["manager"].as_str().is_some_and(|name| name.starts_with(keys::FIELD_MANAGER))
        };
        let ours = Vec::from_iter(managers.extract_if(.., |entry| is_ours(entry)));
        let applied = ours
            .into_iter()
            .find(|entry| entry["manager"] == keys::FIELD_MANAGER && entry["operation"] == "Apply");
        if let Some(mut entry) = applied {
            managers.retain(|other| other["manager"] != HELM || other["operation"] != "Apply");
            entry["manager"] = HELM.into();
            managers.push(entry);
        }
        let mut metadata = json!({
            "resourceVersion": object["metadata"]["resourceVersion"], "managedFields": managers,
            "annotations": {keys::ADOPTED: null, keys::RELEASED: null, keys::REVISION: null},
        });
        // Another deployment that shares it finds it by the label.
        if !live.is_shared() {
            metadata["labels"] = json!({keys::OWNER_NAME: null});
        }
        let (params, patch) = (PatchParams::default(), Patch::Merge(json!({"metadata": metadata})));
        match cluster.text(collection.patch(&live.id.name, &params, &patch)).await {
            Err(error) if has_code(&error, 409) && retries.next().is_some() => {}
            patched => return patched.map(drop),
        }
    }
    Ok(())
}
