//! Sees to the Namespace of the packed Secrets, so that no application has to bring it, or can take it along.

use std::time::Duration;

use k8s_openapi::{api::core::v1::Namespace, apimachinery::pkg::apis::meta::v1::ObjectMeta};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
};
use objectset_openapi::keys;
use serde_json::json;

use super::Config;
use crate::mirror::mirror_one;

const RETRY_DELAY: Duration = Duration::from_secs(10);

/// Looks after the Namespace for ever.
pub(super) async fn run(Config { cluster, secret_namespace: name, .. }: &Config) -> ! {
    let api = Api::<Namespace>::all(cluster.clone());
    let mut changes = mirror_one(api.clone(), name);
    loop {
        changes.changed().await.ok();
        while let Err(error) = ensure(&api, name).await {
            tracing::warn!(%error, namespace = name, "cannot set up the namespace of the packed Secrets");
            tokio::time::sleep(RETRY_DELAY).await;
        }
    }
}

/// Creates it, or adds the annotations that it lacks. Those that somebody has set stay as they are.
async fn ensure(api: &Api<Namespace>, name: &str) -> kube::Result<()> {
    let (found, field_manager) = (api.get_metadata_opt(name).await?, Some(keys::FIELD_MANAGER.into()));
    let lacks =
        |(key, _): &(&str, &str)| found.as_ref().is_none_or(|it| !it.annotations().contains_key(*key));
    let missing = keys::NEVER_PRUNED.into_iter().filter(lacks).map(|(key, value)| (key.into(), value.into()));
    let metadata =
        ObjectMeta { name: Some(name.into()), annotations: Some(missing.collect()), ..Default::default() };
    if found.is_none() {
        let namespace = Namespace { metadata, ..Default::default() };
        api.create(&PostParams { field_manager, dry_run: false }, &namespace).await?;
    } else if metadata.annotations.iter().flatten().next().is_some() {
        let params = PatchParams { field_manager, ..Default::default() };
        api.patch_metadata(name, &params, &Patch::Merge(json!({"metadata": metadata}))).await?;
    }
    Ok(())
}
