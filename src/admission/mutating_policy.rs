//! MutatingAdmissionPolicies: how their two kinds of patch change an object.

use anyhow::{Context, ensure};
use kube::Client;
use objectset_cel::Variables;
use objectset_openapi::v1::KindInfo;
use objectset_storage::{
    blocking,
    json::{Json, JsonError, JsonPatch},
    open_partial,
};
use serde::Deserialize;
use serde_json::Value;

use super::{
    Denial,
    expression::Expression,
    policy::{Binding, Policy},
    review::Draft,
};
use crate::structured_merge::{check_granular, merge};

/// The rules of a MutatingAdmissionPolicy.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Mutations {
    #[serde(default)]
    mutations: Vec<Mutation>,
    reinvocation_policy: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "patchType", rename_all_fields = "camelCase")]
enum Mutation {
    ApplyConfiguration {
        apply_configuration: Patch,
    },
    #[serde(rename = "JSONPatch")]
    JsonPatch {
        json_patch: Patch,
    },
}

#[derive(Deserialize)]
struct Patch {
    expression: Expression,
}

impl Policy<Mutations> {
    /// Whether the policy runs a second time, after all others and the webhooks.
    pub fn is_reinvoked(&self) -> bool {
        self.rules.reinvocation_policy.as_deref() == Some("IfNeeded")
    }

    /// Applies the mutations in order, each to the result of the one before.
    /// Returns whether the match conditions held.
    pub async fn mutate(
        &self,
        binding: &Binding,
        params: &Value,
        cluster: &Client,
        draft: &mut Draft<'_>,
    ) -> Result<bool, Denial> {
        let applies =
            async { self.applies(&draft.review().variables(cluster).await?.with("params", params)).await };
        match applies.await {
            Ok(true) => {}
            Ok(false) => return Ok(false),
            Err(error) => return self.refuse(binding, "Invalid", error).map(|()| false),
        }
        for mutation in &self.rules.mutations {
            let patched = async {
                let review = draft.review();
                let mut variables = review.variables(cluster).await?.with("params", params);
                let broken = self.define_variables(&mut variables).await;
                let object = review.object.unwrap_or_default();
                mutation.apply(review.request.kind, object, &variables).await.map_err(|error| error + &broken)
            };
            match patched.await {
                Ok(object) => _ = draft.replace(object),
                Err(error) => self.refuse(binding, "Invalid", error)?,
            }
        }
        Ok(true)
    }

    /// Denies the write because of an error, unless the failure policy ignores that.
    pub fn refuse(&self, binding: &Binding, reason: &str, error: String) -> Result<(), Denial> {
        let Some(error) = self.failure(binding, error) else { return Ok(()) };
        let Binding { policy_name, name, .. } = binding;
        let message = format!("policy '{policy_name}' with binding '{name}' denied request: {error}");
        Err(Denial { code: 403, reason: reason.into(), message })
    }
}

impl Mutation {
    async fn apply(
        &self,
        kind: &'static KindInfo,
        object: &str,
        variables: &Variables,
    ) -> Result<String, String> {
        let (Self::ApplyConfiguration { apply_configuration: patch } | Self::JsonPatch { json_patch: patch }) =
            self;
        let patch = patch.expression.value(variables).await?.to_string();
        let patched = blocking(object.len(), || match self {
            Self::ApplyConfiguration { .. } => merged(kind, object, &patch).context("error applying patch"),
            Self::JsonPatch { .. } => patched(object, &patch).context("JSON Patch"),
        });
        patched.map_err(|error| format!("{error:#}"))
    }
}

fn merged(kind: &'static KindInfo, object: &str, configuration: &str) -> anyhow::Result<String> {
    let open = |text| anyhow::Ok(open_partial(kind, &Json::parse(text)?, &Json::Null)?);
    let ((object, _), (configuration, unknown)) = (open(object)?, open(configuration)?);
    ensure!(unknown.is_empty(), "{}: field not declared in schema", unknown.join(", "));
    check_granular(&configuration, kind.schema, "").context("invalid ApplyConfiguration")?;
    Ok(merge(Some(&object), &configuration, kind.schema).to_string())
}

fn patched(object: &str, operations: &str) -> anyhow::Result<String> {
    match JsonPatch::parse(operations.as_bytes())?.apply(Json::parse(object)?) {
        // A test is how a patch says that it does not apply.
        Err(JsonError::TestFailed { .. }) => Ok(object.into()),
        patched => Ok(patched?.to_string()),
    }
}
