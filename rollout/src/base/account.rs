//! Whose rights a request uses.

use std::sync::Arc;

use objectset_openapi::v1::{ClusterObjectDeployment, ClusterObjectSet, ServiceAccountReference};

/// Whose rights an action uses.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    /// The server's own.
    #[default]
    Server,
    /// Those of a ServiceAccount.
    Service(Arc<ServiceAccountReference>),
}

impl Account {
    fn of(reference: Option<&ServiceAccountReference>) -> Self {
        reference.map_or(Self::Server, |account| Self::Service(Arc::new(account.clone())))
    }

    /// The account that a revision acts as.
    pub(crate) fn of_set(set: &ClusterObjectSet) -> Self {
        Self::of(set.spec.service_account.as_ref())
    }

    /// The account of a deployment's template.
    pub(crate) fn of_template(deployment: &ClusterObjectDeployment) -> Self {
        Self::of(deployment.spec.template.spec.service_account.as_ref())
    }
}
