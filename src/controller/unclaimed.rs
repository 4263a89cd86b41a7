//! Deletes the packed Secrets that an interrupted `kubectl cod apply` has left behind.
//!
//! The plugin labels the Secrets that it creates, and the controller takes the label off when it gives them an owner. So
//! one that has lost its owners to a recovery, or that a GitOps tool has created, is never deleted here.

use std::{collections::BTreeSet, pin::pin, time::Duration};

use anyhow::Result;
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{DeleteParams, ListParams, Preconditions},
    core::PartialObjectMeta,
};
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Kind, SecretReference},
};
use objectset_storage::{Detail, Freshness, HeadRange, typed};

use super::Config;

/// How many sweeps there are in the time that a Secret may stay.
const SWEEPS: u32 = 6;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const SECRETS_PER_PAGE: u32 = 500;

/// Sweeps for ever.
pub(super) async fn run(config: &Config) -> ! {
    loop {
        tokio::time::sleep((config.unclaimed_secret_ttl / SWEEPS).max(SHORTEST_INTERVAL)).await;
        if let Err(error) = sweep(config).await {
            tracing::warn!(error = format!("{error:#}"), "cannot delete unclaimed packed Secrets");
        }
    }
}

async fn sweep(config: &Config) -> Result<()> {
    let expired = expired_secrets(config).await?;
    if expired.is_empty() {
        return Ok(());
    }
    // An account may lack the right to give its Secrets an owner.
    let mut referred = referred_to::<ClusterObjectSet>(config, |it| it.secret_references().collect()).await?;
    referred
        .extend(referred_to::<ClusterObjectDeployment>(config, |it| it.secret_references().collect()).await?);
    for secret in expired {
        let (namespace, name) = (secret.namespace().unwrap_or_default(), secret.name_any());
        if referred.contains(&(namespace.clone(), name.clone())) {
            continue;
        }
        let unchanged = Preconditions { uid: secret.uid(), resource_version: secret.resource_version() };
        let secrets = Api::<Secret>::namespaced(config.cluster.clone(), &namespace);
        let group = secret.labels().get(keys::OWNER_NAME);
        match secrets.delete(&name, &DeleteParams::default().preconditions(unchanged)).await {
            Ok(_) => tracing::info!(namespace, group, "deleted a packed Secret that no record has claimed"),
            Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409) => {}
            Err(kube::Error::Api(status)) => {
                tracing::warn!(
                    namespace,
                    group,
                    code = status.code,
                    "cannot delete an unclaimed packed Secret"
                )
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

async fn expired_secrets(config: &Config) -> Result<Vec<PartialObjectMeta<Secret>>> {
    let born_before = Timestamp::now() - config.unclaimed_secret_ttl;
    let is_expired = |secret: &PartialObjectMeta<Secret>| {
        secret.owner_references().is_empty()
            && keys::annotation(&secret.metadata, keys::KEEP).is_none_or(|keep| keep == "false")
            && secret.creation_timestamp().is_some_and(|time| time.0 < born_before)
    };
    let packed = format!("type={}", keys::OBJECT_DATA);
    let mut params = ListParams::default().labels(keys::UNCLAIMED).fields(&packed).limit(SECRETS_PER_PAGE);
    let mut expired = Vec::new();
    loop {
        let page = Api::<Secret>::all(config.cluster.clone()).list_metadata(&params).await?;
        expired.extend(page.items.into_iter().filter(is_expired));
        let Some(token) = page.metadata.continue_.filter(|token| !token.is_empty()) else {
            return Ok(expired);
        };
        params = params.continue_token(&token);
    }
}

/// The namespace and the name of each Secret that a record of this kind refers to. It fails if one cannot be read.
async fn referred_to<K: Kind>(
    config: &Config,
    references: fn(&K) -> Vec<&SecretReference>,
) -> Result<BTreeSet<(String, String)>> {
    let (store, mut found) = (config.store.store(), BTreeSet::new());
    let page = store.heads(K::INFO, Freshness::Latest, &HeadRange::ALL).await?;
    page.objects.iter().try_for_each(|head| head.require_intact())?;
    let mut records = pin!(store.objects(page.objects, page.revision, Detail::Whole));
    while let Some(record) = records.try_next().await? {
        for SecretReference { namespace, name, .. } in references(&typed(record.json())?) {
            let namespace = namespace.as_ref().filter(|namespace| !namespace.is_empty());
            found.insert((namespace.unwrap_or(&config.secret_namespace).clone(), name.clone()));
        }
    }
    Ok(found)
}
