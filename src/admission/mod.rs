//! Dynamic admission. kube-apiserver runs none for an aggregated API, so the write path runs the
//! cluster's webhooks and policies itself.

mod authorizer;
mod expression;
mod matching;
mod mutating_policy;
mod mutation;
mod parameters;
mod policy;
mod review;
mod room;
mod transport;
mod trust;
mod validating_policy;
mod webhook;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::authentication::v1::UserInfo;
use kube::{Api, Client, api::DynamicObject};
use objectset_openapi::v1::KindInfo;
use objectset_storage::{json::Json, new_metric};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::sync::watch;

use self::{
    mutating_policy::Mutations,
    policy::{Binding, Policy},
    review::Review,
    validating_policy::Validations,
    webhook::Webhook,
};
use crate::mirror::{Mirror, mirror, mirror_if_served};

const REGISTRATION_GROUP: &str = "admissionregistration.k8s.io";

/// How long a write waits for the first list of the configurations.
const STARTUP_WAIT: Duration = Duration::from_secs(5);

/// A stage of admission, named as in kube-apiserver's `--disable-admission-plugins`.
/// The values have no descriptions, which would give all of `--help` the long layout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "verbatim")]
pub enum Plugin {
    MutatingAdmissionPolicy,
    MutatingAdmissionWebhook,
    ValidatingAdmissionPolicy,
    ValidatingAdmissionWebhook,
}

/// What a write does, as admission rules name it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::AsRefStr)]
#[strum(serialize_all = "UPPERCASE")]
pub enum Operation {
    /// Creates an object, also through server-side apply.
    Create,
    /// Replaces or patches an object or its status.
    Update,
    /// Deletes an object.
    Delete,
}

/// The attributes of a write that admission sees, apart from its objects.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    /// What the write does.
    pub operation: Operation,
    /// The API group of the object.
    pub group: &'a str,
    /// The kind of the object.
    pub kind: &'static KindInfo,
    /// `status` for a write to that subresource.
    pub subresource: Option<&'a str>,
    /// The object's name. It is empty while one is still to be generated.
    pub name: &'a str,
    /// Who sent the request.
    pub user: &'a UserInfo,
    /// Whether the write is only checked, and not stored.
    pub dry_run: bool,
    /// The `CreateOptions`, `UpdateOptions` or `DeleteOptions`.
    pub options: &'a serde_json::Value,
}

/// Admission's refusal of a write, in the terms of a `Status`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denial {
    /// The HTTP status code.
    pub code: u16,
    /// The cause in one word for programs, such as `Forbidden`. A webhook may leave it empty.
    pub reason: String,
    /// The cause, for people.
    pub message: String,
}

impl Denial {
    fn internal(message: &str) -> Self {
        let message = format!("Internal error occurred: {message}");
        Self { code: 500, reason: "InternalError".into(), message }
    }
}

/// Runs the cluster's admission webhooks and policies, and keeps their configuration current.
#[derive(Clone)]
pub struct Admission {
    client: Client,
    mutating_policies: Mirror<Policy<Mutations>>,
    mutating_bindings: Mirror<Binding>,
    mutating_webhooks: Mirror<Vec<Webhook>>,
    validating_policies: Mirror<Policy<Validations>>,
    validating_bindings: Mirror<Binding>,
    validating_webhooks: Mirror<Vec<Webhook>>,
}

impl Admission {
    /// Starts to watch the configurations. Until they are known, writes wait briefly and then fail.
    pub fn start(client: Client, disabled: &[Plugin]) -> Self {
        let enabled = |plugin| (!disabled.contains(&plugin)).then_some(&client);
        let (mutating, validating) =
            (enabled(Plugin::MutatingAdmissionPolicy), enabled(Plugin::ValidatingAdmissionPolicy));
        Self {
            mutating_policies: policies(mutating, "MutatingAdmissionPolicy", Policy::new),
            mutating_bindings: policies(mutating, "MutatingAdmissionPolicyBinding", Binding::new),
            mutating_webhooks: enabled(Plugin::MutatingAdmissionWebhook)
                .map_or_else(none, |client| mirror(Api::all(client.clone()), Webhook::mutating)),
            validating_policies: policies(validating, "ValidatingAdmissionPolicy", Policy::new),
            validating_bindings: policies(validating, "ValidatingAdmissionPolicyBinding", Binding::new),
            validating_webhooks: enabled(Plugin::ValidatingAdmissionWebhook)
                .map_or_else(none, |client| mirror(Api::all(client.clone()), Webhook::validating)),
            client,
        }
    }

    /// Adds the metric that says whether the configurations are known, so that writes can pass.
    pub fn report_to(&self, registry: &mut Registry) {
        let gauge: Gauge = new_metric(
            registry,
            "admission_ready",
            "1 once the cluster's admission configuration has been read",
        );
        let mut this = self.clone();
        tokio::spawn(async move {
            this.mutating_policies.wait_for(Option::is_some).await.ok();
            this.mutating_bindings.wait_for(Option::is_some).await.ok();
            this.mutating_webhooks.wait_for(Option::is_some).await.ok();
            this.validating_policies.wait_for(Option::is_some).await.ok();
            this.validating_bindings.wait_for(Option::is_some).await.ok();
            this.validating_webhooks.wait_for(Option::is_some).await.ok();
            gauge.set(1);
        });
    }

    /// Evaluates the policies, and then calls the validating webhooks, all at once.
    pub async fn validate(
        &self,
        request: &Request<'_>,
        object: Option<&Json>,
        old: Option<&Json>,
        warnings: &mut Vec<String>,
    ) -> Result<(), Denial> {
        if !may_call(&self.validating_webhooks, request)
            && !any_or_unknown(&self.validating_policies, |it| it.covers(request))
        {
            return Ok(());
        }
        let ([object, old], _share) = room::encode([object, old]).await;
        let review = Review::new(request, object.as_deref(), old.as_deref());
        let policies = known(&self.validating_policies).await?;
        let mut verdict = Ok(());
        for binding in known(&self.validating_bindings).await?.values() {
            if let Some(policy) = policies.get(&binding.policy_name) {
                verdict = verdict.and(policy.enforce(binding, &self.client, &review, warnings).await);
            }
        }
        verdict.clone()?;

        let configurations = known(&self.validating_webhooks).await?;
        let webhooks: Vec<_> = configurations.values().flat_map(|webhooks| webhooks.iter()).collect();
        let calls: Vec<_> = webhooks.iter().map(|webhook| webhook.consult(&self.client, &review)).collect();
        for (webhook, response) in webhooks.iter().zip(join_all(calls).await) {
            verdict = verdict.and(match response {
                Ok(Some(response)) => webhook.accept(response, warnings).map(drop),
                other => other.map(drop),
            });
        }
        verdict
    }
}

/// Mirrors a kind of policy or binding. With no client the stage is off.
fn policies<T: Send + Sync + 'static>(
    client: Option<&Client>,
    kind: &'static str,
    prepare: fn(DynamicObject) -> Option<T>,
) -> Mirror<T> {
    client.map_or_else(none, |client| mirror_if_served(client.clone(), REGISTRATION_GROUP, kind, prepare))
}

/// The configurations of a stage that is off.
fn none<T>() -> Mirror<T> {
    watch::channel(Some(BTreeMap::new())).1
}

/// Whether one of the webhooks may be about the request.
fn may_call(webhooks: &Mirror<Vec<Webhook>>, request: &Request) -> bool {
    any_or_unknown(webhooks, |webhooks| webhooks.iter().any(|webhook| webhook.covers(request)))
}

fn any_or_unknown<T>(mirror: &Mirror<T>, test: impl Fn(&T) -> bool) -> bool {
    mirror.borrow().as_ref().is_none_or(|known| known.values().any(|value| test(value)))
}

async fn known<T>(mirror: &Mirror<T>) -> Result<BTreeMap<String, Arc<T>>, Denial> {
    let mut mirror = mirror.clone();
    let listed = async { mirror.wait_for(Option::is_some).await.ok()?.clone() };
    tokio::time::timeout(STARTUP_WAIT, listed).await.ok().flatten().ok_or_else(|| Denial {
        code: 503,
        reason: "ServiceUnavailable".into(),
        message: "the cluster's admission configuration has not been read yet".into(),
    })
}

/// Whether a `failurePolicy` lets a write through when its check cannot be made.
fn fails_open(failure_policy: Option<&str>) -> bool {
    failure_policy == Some("Ignore")
}
