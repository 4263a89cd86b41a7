//! What the user chooses, beside the files.

use std::collections::BTreeSet;

use objectset_openapi::v1::{
    Approval, CollisionProtection, DriftPolicy, FailurePolicy, HealthChecks, ReplacePolicy,
    ServiceAccountReference,
};
use serde::{Deserialize, Serialize};

use super::{DeploymentConfig, IgnoreRule, KindName, Pack, Scope, Selector};

/// What the user chose, beside the files.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub name: String,
    pub api_group: String,
    /// An explicit `-n`.
    pub namespace: Option<String>,
    /// Where plain manifests go without `-n`.
    pub default_namespace: String,
    pub watch_namespace: Option<String>,
    pub certificates: Certificates,
    pub deployment_config: Option<DeploymentConfig>,
    pub pack: Pack,
    pub secret_namespace: String,
    pub collision_protection: CollisionProtection,
    pub progress_deadline_minutes: Option<i32>,
    pub min_ready_seconds: Option<i32>,
    pub on_failure: FailurePolicy,
    pub approval: Approval,
    pub drift: DriftPolicy,
    /// Why the change is made.
    pub cause: Option<String>,
    /// The scopes of the kinds that the user has named.
    pub scopes: Vec<(KindName, Scope)>,
    pub depends_on: BTreeSet<String>,
    pub service_account: Option<ServiceAccountReference>,
    pub history_limit: Option<i32>,
    pub replace: ReplacePolicy,
    pub ignore: Vec<IgnoreRule>,
    pub no_wait_for: Vec<Selector>,
    pub health_checks: HealthChecks,
    /// The Helm release that the deployment has adopted, as `namespace/name`.
    pub helm_release: Option<String>,
}

/// Who issues the serving certificates of an operator's webhooks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum Certificates {
    /// A self-signed Issuer and a Certificate
    #[default]
    CertManager,
    /// OpenShift's service CA
    Openshift,
    /// You provide them
    None,
}
