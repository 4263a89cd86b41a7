//! One mutating or validating webhook: when to call it, and what its answer means.

use std::time::Duration;

use anyhow::{Context, ensure};
use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
};
use kube::Client;
use objectset_storage::json::{Json, JsonPatch};
use serde::Deserialize;

use super::{
    Denial, Request, fails_open,
    matching::{Conditions, Scope},
    review::Review,
    transport::Transport,
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;
const REVIEW_VERSIONS: [&str; 2] = ["v1", "v1beta1"];

/// One entry of a MutatingWebhookConfiguration or ValidatingWebhookConfiguration, ready to call.
pub(super) struct Webhook {
    name: String,
    scope: Scope,
    conditions: Conditions,
    transport: Transport,
    timeout: Duration,
    review_versions: Vec<String>,
    fails_open: bool,
    has_side_effects: bool,
    /// Whether it wants a second call when a later webhook changes the object.
    pub reinvoke: bool,
}

/// The two kinds of webhook have the same fields, in types that share no trait.
macro_rules! webhook {
    ($source:ident, reinvoke: $reinvoke:expr) => {
        Webhook {
            reinvoke: $reinvoke,
            name: $source.name,
            scope: Scope::of_webhook($source.rules, $source.object_selector),
            conditions: Conditions::new($source.match_conditions),
            transport: Transport::new($source.client_config),
            timeout: Duration::from_secs(
                $source.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).unsigned_abs().into(),
            ),
            review_versions: $source.admission_review_versions,
            fails_open: fails_open($source.failure_policy.as_deref()),
            has_side_effects: !matches!($source.side_effects.as_str(), "None" | "NoneOnDryRun"),
        }
    };
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Answer {
    api_version: Option<String>,
    kind: Option<String>,
    response: Option<Response>,
}

/// The `response` of the AdmissionReview that a webhook sends back. As in Go, `null` is as good as no value.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Response {
    uid: Option<String>,
    allowed: Option<bool>,
    status: Option<Refusal>,
    patch: Option<ByteString>,
    patch_type: Option<String>,
    warnings: Option<Vec<Option<String>>>,
}

/// The parts of a response's `status` that reach the client. Whatever the others hold, a denial stands.
#[derive(Default, Deserialize)]
struct Refusal {
    code: Option<i32>,
    reason: Option<String>,
    message: Option<String>,
}

impl Webhook {
    /// Reads the webhooks of a MutatingWebhookConfiguration, in order.
    pub fn mutating(configuration: MutatingWebhookConfiguration) -> Option<Vec<Self>> {
        let reinvokes = |policy: Option<&str>| policy == Some("IfNeeded");
        let sources = configuration.webhooks?.into_iter();
        Some(sources.map(|it| webhook!(it, reinvoke: reinvokes(it.reinvocation_policy.as_deref()))).collect())
    }

    /// Reads the webhooks of a ValidatingWebhookConfiguration, in order.
    pub fn validating(configuration: ValidatingWebhookConfiguration) -> Option<Vec<Self>> {
        Some(configuration.webhooks?.into_iter().map(|it| webhook!(it, reinvoke: false)).collect())
    }

    /// Whether the webhook's rules match the request.
    pub fn covers(&self, request: &Request) -> bool {
        self.scope.covers(request)
    }

    /// Calls the webhook. `None` means that the write is not its concern, or that it failed open.
    pub async fn consult(&self, cluster: &Client, review: &Review<'_>) -> Result<Option<Response>, Denial> {
        if !self.scope.selects(review) {
            return Ok(None);
        }
        match self.conditions.hold_for(cluster, review).await {
            Ok(true) => {}
            Ok(false) => return Ok(None),
            Err(error) => return self.failed(review.forbidden(&format!("webhook {:?}: {error}", self.name))),
        }
        if review.request.dry_run && self.has_side_effects {
            let message = format!("admission webhook {:?} does not support dry run", self.name);
            return Err(Denial { code: 400, reason: "BadRequest".into(), message });
        }
        match self.call(cluster, review).await {
            Ok(response) => Ok(Some(response)),
            Err(error) => {
                self.failed(Denial::internal(&format!("failed calling webhook {:?}: {error:#}", self.name)))
            }
        }
    }

    fn failed(&self, denial: Denial) -> Result<Option<Response>, Denial> {
        if !self.fails_open {
            return Err(denial);
        }
        tracing::warn!(cause = ?denial.message, "ignoring a failed webhook, as its failure policy says");
        Ok(None)
    }

    async fn call(&self, cluster: &Client, review: &Review<'_>) -> anyhow::Result<Response> {
        let version = self.review_versions.iter().find(|version| REVIEW_VERSIONS.contains(&version.as_str()));
        let version = version.context("it accepts neither v1 nor v1beta1 of AdmissionReview")?;
        let api_version = format!("admission.k8s.io/{version}");
        let uid = uuid::Uuid::new_v4().to_string();
        let body = self.transport.post(cluster, review.encode(&api_version, &uid)?, self.timeout).await?;

        let answer: Answer = serde_json::from_slice(&body).context("its answer is no AdmissionReview")?;
        let response = answer.response.context("its answer has no response")?;
        if version == "v1" {
            let typed =
                answer.api_version == Some(api_version) && answer.kind.as_deref() == Some("AdmissionReview");
            ensure!(typed, "its answer is no admission.k8s.io/v1 AdmissionReview");
            let echoed = response.uid.as_deref().unwrap_or_default();
            ensure!(echoed == uid, "expected response.uid {uid:?}, got {echoed:?}");
            let patches = response.patch.as_ref().is_some_and(|patch| !patch.0.is_empty());
            let json_patch = response.patch_type.as_deref() == Some("JSONPatch");
            ensure!(!patches || json_patch, "its response has a patch, but no patchType JSONPatch");
        }
        Ok(response)
    }

    /// Passes the response's warnings on, and turns a refusal into a denial.
    /// Returns the JSON patch of a response that allows the write. It may be empty.
    pub fn accept(&self, response: Response, warnings: &mut Vec<String>) -> Result<Vec<u8>, Denial> {
        for warning in response.warnings.into_iter().flatten().flatten() {
            if !warning.is_empty() && !warnings.contains(&warning) {
                warnings.push(warning);
            }
        }
        if response.allowed == Some(true) {
            return Ok(response.patch.unwrap_or_default().0);
        }
        let status = response.status.unwrap_or_default();
        let explanation =
            match [&status.message, &status.reason].into_iter().flatten().find(|text| !text.is_empty()) {
                Some(text) => format!(": {text}"),
                None => " without explanation".into(),
            };
        Err(Denial {
            code: status.code.filter(|code| (400..600).contains(code)).map_or(400, |code| code as u16),
            reason: status.reason.unwrap_or_default(),
            message: format!("admission webhook {:?} denied the request{explanation}", self.name),
        })
    }

    /// Applies the webhook's patch to the object under review. Returns the result if it differs.
    pub fn apply(&self, patch: &[u8], review: &Review) -> Result<Option<String>, Denial> {
        if matches!(patch.trim_ascii(), b"" | b"[]" | b"null") {
            return Ok(None);
        }
        let patched = || {
            let object = Json::parse(review.object.context("a deletion has no object to change")?)?;
            let before = object.to_string();
            let after = JsonPatch::parse(patch)?.apply(object)?.to_string();
            anyhow::Ok((after != before).then_some(after))
        };
        patched().map_err(|error| {
            Denial::internal(&format!("cannot apply the patch of webhook {:?}: {error:#}", self.name))
        })
    }
}
