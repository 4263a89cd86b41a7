//! Puts the server behind kube-apiserver, once that hides nobody else's API.
//!
//! An installation's manifests cannot hold the APIService: applied beside OLM, it would take OLM's place.

use std::time::Duration;

use anyhow::{Context, Result};
use k8s_openapi::{
    api::rbac::v1::{ClusterRole, ClusterRoleBinding},
    kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ListParams, Patch},
};
use objectset_openapi::VERSION;
use serde_json::json;

use crate::{mirror::mirror_one, shadowed::Shadowed};

const RETRY_DELAY: Duration = Duration::from_secs(2);
/// Marks an APIService that Kubernetes keeps for a CRD.
const AUTOMANAGED: &str = "kube-aggregator.kubernetes.io/automanaged";

/// Selects the ClusterRoles that the installation has for its users.
const OWN_ROLES: &str = "app.kubernetes.io/name=objectset-apiserver";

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
            let has_crds = shadowed.borrow_and_update().as_ref().map(|names| !names.is_empty());
            if let Err(error) = self.register(has_crds).await {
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

    /// `has_crds` is `None` while that is not known.
    async fn register(&self, has_crds: Option<bool>) -> Result<()> {
        let (api, namespace) = (Api::<APIService>::all(self.client.clone()), self.client.default_namespace());
        let owner = Api::<ClusterRoleBinding>::all(self.client.clone()).get(&self.owner).await;
        let owner = owner.with_context(|| format!("cannot read ClusterRoleBinding {}", self.owner))?;
        let owners = Vec::from_iter(owner.owner_ref(&()));
        match api.get_opt(&self.name()).await? {
            None if has_crds == Some(false) => {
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
            Some(found) if leads_to(&found, namespace, &self.service) => {}
            _ if has_crds == Some(true) => self.withdraw_roles().await?,
            _ => {}
        }
        Ok(())
    }

    /// Our roles would open the CRDs to teams, with none of our checks. The right manifests give them rules again.
    async fn withdraw_roles(&self) -> Result<()> {
        let api = Api::<ClusterRole>::all(self.client.clone());
        for role in api.list(&ListParams::default().labels(OWN_ROLES)).await? {
            let mut groups = role.rules.iter().flatten().flat_map(|rule| rule.api_groups.iter().flatten());
            if groups.any(|group| *group == self.group) {
                let emptied = json!({"metadata": {"resourceVersion": role.resource_version()}, "rules": []});
                api.patch(&role.name_any(), &Default::default(), &Patch::Merge(emptied)).await?;
                tracing::warn!(
                    role = role.name_any(),
                    "emptied a ClusterRole that would have applied to the CRDs"
                );
            }
        }
        Ok(())
    }
}
