//! The parts of a ClusterServiceVersion that rendering reads.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::bundle::Manifest;

/// A ClusterServiceVersion (CSV): the manifest in which an OLM bundle describes its operator.
pub(super) struct Csv {
    pub name: String,
    pub origin: String,
    pub annotations: BTreeMap<String, String>,
    pub spec: Spec,
}

impl Csv {
    /// Removes the ClusterServiceVersion from `objects`, and parses it. Fails unless there is exactly one.
    pub(super) fn take_from(objects: &mut Vec<Manifest>, warnings: &mut Vec<String>) -> Result<Self> {
        let found = objects.extract_if(.., |object| object.kind_name().kind == "ClusterServiceVersion");
        let mut csv = match <[Manifest; 1]>::try_from(found.collect::<Vec<_>>()) {
            Ok([csv]) => csv,
            Err(found) => bail!("a bundle has one ClusterServiceVersion, and this one has {}", found.len()),
        };
        drop_nulls(&mut csv.value);
        for path in super::prune::unknown_fields(&mut csv.value) {
            warnings.push(format!("{}: dropped the unknown field {path}, as OLM does", csv.origin));
        }
        Ok(Self {
            name: csv.name().into(),
            annotations: Option::deserialize(&csv.value["metadata"]["annotations"])
                .map(Option::unwrap_or_default)?,
            spec: Spec::deserialize(&csv.value["spec"])
                .with_context(|| format!("{}: invalid spec", csv.origin))?,
            origin: csv.origin,
        })
    }

    /// The install modes that the operator supports. A CSV that lists none supports `OwnNamespace`.
    pub(super) fn supported_modes(&self) -> Vec<InstallMode> {
        if self.spec.install_modes.is_empty() {
            return vec![InstallMode::OwnNamespace];
        }
        self.spec.install_modes.iter().filter(|mode| mode.supported).map(|mode| mode.r#type).collect()
    }

    /// The webhooks that the Deployment of this name serves.
    pub(super) fn webhooks_of(&self, deployment: &str) -> impl Iterator<Item = &Webhook> {
        self.spec.webhookdefinitions.iter().filter(move |webhook| webhook.deployment_name == deployment)
    }
}

/// To OLM, as to any Go program, a null is a missing field.
pub(super) fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

/// The `spec` of a ClusterServiceVersion.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Spec {
    pub version: Option<String>,
    pub release: Option<String>,
    pub install: Strategy,
    install_modes: Vec<ModeSupport>,
    pub customresourcedefinitions: Apis,
    pub apiservicedefinitions: Apis,
    pub webhookdefinitions: Vec<Webhook>,
}

#[derive(Deserialize)]
struct ModeSupport {
    r#type: InstallMode,
    #[serde(default)]
    supported: bool,
}

/// Which namespaces an operator watches, in OLM's terms.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
pub(super) enum InstallMode {
    OwnNamespace,
    SingleNamespace,
    MultiNamespace,
    AllNamespaces,
}

/// The CRDs or APIServices that an operator provides, and those that it needs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Apis {
    pub owned: Vec<Api>,
    pub required: Vec<Api>,
}

/// One CRD or APIService that a ClusterServiceVersion names.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Api {
    pub name: String,
    pub group: String,
    pub version: String,
}

/// `spec.install`: the name of the install strategy, and what it installs.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Strategy {
    pub strategy: String,
    pub spec: StrategySpec,
}

/// The operator's Deployments, and its namespaced and cluster-wide permissions.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct StrategySpec {
    pub deployments: Vec<Deployment>,
    pub permissions: Vec<Permission>,
    pub cluster_permissions: Vec<Permission>,
}

/// One Deployment of the operator: its name, labels and `spec`.
#[derive(Deserialize)]
pub(super) struct Deployment {
    pub name: String,
    #[serde(default)]
    pub label: BTreeMap<String, String>,
    pub spec: Map<String, Value>,
}

/// The RBAC rules of one ServiceAccount.
/// Role names hold a hash of this, so a change in how it serializes renames them.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Permission {
    pub service_account_name: String,
    pub rules: Vec<Rule>,
}

/// One RBAC `PolicyRule`.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Rule {
    pub verbs: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub api_groups: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resources: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_names: Vec<String>,
    #[serde(rename = "nonResourceURLs", skip_serializing_if = "Vec::is_empty")]
    pub non_resource_urls: Vec<String>,
}

/// One entry of `spec.webhookdefinitions`.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Webhook {
    pub r#type: WebhookType,
    #[serde(default)]
    pub generate_name: String,
    pub deployment_name: String,
    container_port: Option<u16>,
    pub target_port: Option<Value>,
    pub webhook_path: Option<String>,
    #[serde(default, rename = "conversionCRDs")]
    pub conversion_crds: Vec<String>,
    /// Fields that a webhook configuration takes as they are.
    #[serde(flatten)]
    pub rest: Map<String, Value>,
}

impl Webhook {
    /// The port of the webhook's Service: its `containerPort`, or else 443.
    pub(super) fn port(&self) -> u16 {
        self.container_port.filter(|&port| port > 0).unwrap_or(443)
    }
}

/// Whether a webhook validates, mutates, or converts between the versions of a CRD.
#[derive(Clone, Copy, PartialEq, Deserialize)]
pub(super) enum WebhookType {
    #[serde(rename = "ValidatingAdmissionWebhook")]
    Validating,
    #[serde(rename = "MutatingAdmissionWebhook")]
    Mutating,
    #[serde(rename = "ConversionWebhook")]
    Conversion,
}
