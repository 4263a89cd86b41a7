//! Stands in for a storage driver. Claims of the default StorageClass get a volume, and grow, at once.

use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::{
    core::v1::{PersistentVolume, PersistentVolumeClaim},
    storage::v1::StorageClass,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

const CLASS: &str = "sandbox";
const DRIVER: &str = "sandbox.olm.operatorframework.io";

/// Creates the class, unless an earlier run has. The user may have changed it since.
pub(super) async fn create_class(client: &Client) -> anyhow::Result<()> {
    let class = serde_json::from_value(json!({
        "metadata": {"name": CLASS, "annotations": {"storageclass.kubernetes.io/is-default-class": "true"}},
        "provisioner": DRIVER,
        "allowVolumeExpansion": true,
    }))?;
    match Api::<StorageClass>::all(client.clone()).create(&Default::default(), &class).await {
        Err(kube::Error::Api(status)) if status.code == 409 => Ok(()),
        created => Ok(created.map(drop)?),
    }
}

/// Watches claims and volumes for ever.
pub(super) async fn provision(client: Client) {
    let claims = watcher(Api::<PersistentVolumeClaim>::all(client.clone()), watcher::Config::default());
    let volumes = watcher(Api::<PersistentVolume>::all(client.clone()), watcher::Config::default());
    let mut claims = claims.default_backoff().applied_objects().boxed();
    let mut volumes = volumes.default_backoff().applied_objects().boxed();
    loop {
        tokio::select! {
            Some(claim) = claims.next() => if let Ok(claim) = claim {
                persistently(|| provide(&client, &claim)).await
            },
            Some(volume) = volumes.next() => if let Ok(volume) = volume {
                persistently(|| reclaim(&client, &volume)).await
            },
        }
    }
}

/// Repeats a request until the server has answered it. If its object has changed or gone, another event follows.
pub(super) async fn persistently<F: Future<Output = kube::Result<()>>>(request: impl Fn() -> F) {
    while request().await.is_err_and(|error| !matches!(error, kube::Error::Api(status) if status.code < 429))
    {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// Gives a claim a volume of the size that it asks for. Kubernetes binds the two.
async fn provide(client: &Client, claim: &PersistentVolumeClaim) -> kube::Result<()> {
    let (object, name) = (json!(claim), format!("pvc-{}", claim.uid().unwrap_or_default()));
    let (spec, status) = (&object["spec"], &object["status"]);
    let capacity = json!({"storage": spec["resources"]["requests"]["storage"]});
    let is_ours =
        spec["storageClassName"] == CLASS && (spec["volumeName"].is_null() || spec["volumeName"] == name);
    if !is_ours || status["capacity"] == capacity || claim.metadata.deletion_timestamp.is_some() {
        return Ok(());
    }
    let volume = json!({
        "apiVersion": "v1", "kind": "PersistentVolume",
        "metadata": {"name": name, "annotations": {"pv.kubernetes.io/provisioned-by": DRIVER}},
        "spec": {
            "capacity": capacity, "accessModes": spec["accessModes"], "volumeMode": spec["volumeMode"],
            "storageClassName": CLASS, "persistentVolumeReclaimPolicy": "Delete",
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "claimRef": {"namespace": claim.namespace(), "name": claim.name_any(), "uid": claim.uid()},
        },
    });
    let volumes = Api::<PersistentVolume>::all(client.clone());
    volumes.patch(&name, &PatchParams::apply(DRIVER).force(), &Patch::Apply(volume)).await?;
    if status["phase"] == "Bound" {
        let claims =
            Api::<PersistentVolumeClaim>::namespaced(client.clone(), &claim.namespace().unwrap_or_default());
        let grown = Patch::Merge(json!({"status": {"capacity": capacity}}));
        claims.patch_status(&claim.name_any(), &PatchParams::default(), &grown).await?;
    }
    Ok(())
}

/// Deletes a volume whose claim is gone.
async fn reclaim(client: &Client, volume: &PersistentVolume) -> kube::Result<()> {
    let object = json!(volume);
    let is_spent = object["spec"]["csi"]["driver"] == DRIVER
        && object["spec"]["persistentVolumeReclaimPolicy"] == "Delete"
        && object["status"]["phase"] == "Released";
    if is_spent && volume.metadata.deletion_timestamp.is_none() {
        Api::<PersistentVolume>::all(client.clone())
            .delete(&volume.name_any(), &DeleteParams::default())
            .await?;
    }
    Ok(())
}
