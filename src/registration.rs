//! Puts the server behind kube-apiserver, once that hides nobody else's API.
//!
//! An installation's manifests cannot hold the APIService: applied beside OLM, it would take OLM's place.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::rbac::v1::ClusterRoleBinding, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, Client, Resource, ResourceExt, api::Patch};
use objectset_openapi::VERSION;
use serde_json::json;

use crate::{mirror::mirror_one, shadowed::Shadowed};

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Marks an APIService that Kubernetes keeps for a CRD.
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

/// The APIService that the server keeps for itself.
pub(crate) struct Registration {
    pub client: Client,
    pub group: String,
    /// The Service that it leads to, in the server's own namespace.
    pub service: String,
    /// The ClusterRoleBinding that owns it, so that an uninstall deletes it.
    pub owner: String,
}

/// Whether an APIService leads to this Service, and so is not somebody else's.
pub(crate) fn leads_to(registration: &APIService, namespace: &str, service: &str) -> bool {
    let target = registration.spec.as_ref().and_then(|spec| spec.service.as_ref());
    target.is_some_and(|it| it.namespace.as_deref() == Some(namespace) && it.name.as_deref() == Some(service))
        && !registration.labels().contains_key(AUTOMANAGED)
}

impl Registration {
    /// Creates the APIService whenever it is missing and no CRD is `shadowed`. Runs for ever.
    pub async fn keep(self, mut shadowed: Shadowed) {
        let mut changes = mirror_one(Api::<APIService>::all(self.client.clone()), &self.name());
        loop {
            let is_clear = shadowed.borrow_and_update().as_ref().is_some_and(Vec::is_empty);
            if let Err(error) = self.register(is_clear).await {
                tracing::warn!(error = format!("{error:#}"), "cannot register the APIService; retrying");
                tokio::time::sleep(RETRY_DELAY).await;
                continue;
            }
            tokio::select! {
                Ok(()) = changes.changed() => {}
                Ok(()) = shadowed.changed() => {}
                else => return,
            }
        }
    }

    fn name(&self) -> String {
        format!("{VERSION}.{}", self.group)
    }

    async fn register(&self, may_create: bool) -> Result<()> {
        let (api, namespace) = (Api::<APIService>::all(self.client.clone()), self.client.default_namespace());
        let owner = Api::<ClusterRoleBinding>::all(self.client.clone()).get(&self.owner).await;
        let owner = owner.with_context(|| format!("cannot read ClusterRoleBinding {}", self.owner))?;
        let owners = Vec::from_iter(owner.owner_ref(&()));
        match api.get_opt(&self.name()).await? {
            None if may_create => {
                let service = json!({"namespace": namespace, "name": self.service, "port": 443});
                let registration = serde_json::from_value(json!({
                    "metadata": {"name": self.name(), "ownerReferences": owners},
                    "spec": {
                        "group": self.group,
                        "version": VERSION,
                        "groupPriorityMinimum": 1000,
                        "versionPriority": 100,
                        "service": service,
                    },
                }))?;
                match api.create(&Default::default(), &registration).await {
                    Err(kube::Error::Api(status)) if status.code == 409 => {}
                    created => drop(created?),
                }
            }
            Some(found)
                if leads_to(&found, namespace, &self.service) && found.owner_references().is_empty() =>
            {
                let metadata =
                    json!({"resourceVersion": found.resource_version(), "ownerReferences": owners});
                api.patch(&self.name(), &Default::default(), &Patch::Merge(json!({"metadata": metadata})))
                    .await?;
            }
            _ => {}
        }
        Ok(())
    }
}
