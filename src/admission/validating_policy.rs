//! ValidatingAdmissionPolicies: their validations, and what a binding makes of a violation.

use kube::Client;
use objectset_cel::Variables;
use serde::Deserialize;
use serde_json::Value;

use super::{
    Denial,
    expression::Expression,
    policy::{Binding, Policy},
    review::Review,
};

/// kube-apiserver's bound on what a `messageExpression` may give.
const MESSAGE_BYTES: usize = 5 << 10;

/// The rules of a ValidatingAdmissionPolicy.
#[derive(Deserialize)]
pub(super) struct Validations {
    #[serde(default)]
    validations: Vec<Validation>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Validation {
    expression: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
    reason: Option<String>,
}

struct Violation {
    message: String,
    reason: Option<String>,
}

impl Binding {
    /// Does what `validationActions` say.
    fn act(&self, violation: Violation, review: &Review, warnings: &mut Vec<String>) -> Result<(), Denial> {
        let has = |action| self.actions.iter().any(|it| it == action);
        if has("Audit") {
            let (policy, binding, name) = (&self.policy_name, &self.name, review.request.name);
            tracing::warn!(policy, binding, name, violation = violation.message, "a write violates a policy");
        }
        if has("Warn") {
            warnings.push(format!("Validation failed for {}: {}", self.title(), violation.message));
        }
        if has("Deny") { Err(self.denial(violation, review)) } else { Ok(()) }
    }

    fn denial(&self, violation: Violation, review: &Review) -> Denial {
        let reason = violation.reason.unwrap_or_else(|| "Invalid".into());
        let code = match reason.as_str() {
            "Unauthorized" => 401,
            "Forbidden" => 403,
            "RequestEntityTooLarge" => 413,
            _ => 422,
        };
        let cause = format!("{} denied request: {}", self.title(), violation.message);
        Denial { code, reason, ..review.forbidden(&cause) }
    }

    fn title(&self) -> String {
        format!("ValidatingAdmissionPolicy '{}' with binding '{}'", self.policy_name, self.name)
    }
}

impl Policy<Validations> {
    /// Evaluates the policy under `binding`, and denies, warns or logs as its `validationActions` say.
    pub async fn enforce(
        &self,
        binding: &Binding,
        cluster: &Client,
        review: &Review<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<(), Denial> {
        let failed = |error| self.failure(binding, error).map(|message| Violation { message, reason: None });
        let invocations = match self.invocations(binding, cluster, review).await {
            Ok(invocations) => invocations,
            // As in kube-apiserver, a broken binding denies whatever its actions are.
            Err(error) => return failed(error).map_or(Ok(()), |it| Err(binding.denial(it, review))),
        };
        let mut verdict = Ok(());
        for params in &invocations {
            let outcomes = self.evaluate(cluster, review, params).await;
            for outcome in outcomes.unwrap_or_else(|error| vec![Err(error)]) {
                if let Some(violation) = outcome.unwrap_or_else(failed) {
                    verdict = verdict.and(binding.act(violation, review, warnings));
                }
            }
        }
        verdict
    }

    /// The outcome of each validation. There are none unless the match conditions hold.
    async fn evaluate(
        &self,
        cluster: &Client,
        review: &Review<'_>,
        params: &Value,
    ) -> Result<Vec<Result<Option<Violation>, String>>, String> {
        let mut variables = review.variables(cluster).await?.with("params", params);
        let mut outcomes = Vec::new();
        if self.applies(&variables).await? {
            let broken = self.define_variables(&mut variables).await;
            for validation in &self.rules.validations {
                outcomes.push(validation.check(&variables).await.map_err(|error| error + &broken));
            }
        }
        Ok(outcomes)
    }
}

impl Validation {
    async fn check(&self, variables: &Variables) -> Result<Option<Violation>, String> {
        if self.expression.holds(variables).await? {
            return Ok(None);
        }
        let computed = match &self.message_expression {
            Some(expression) => expression.value(variables).await.unwrap_or_default(),
            None => Value::Null,
        };
        let computed =
            computed.as_str().filter(|text| text.len() <= MESSAGE_BYTES && !text.trim().contains('\n'));
        let messages = [computed, self.message.as_deref()].into_iter().flatten();
        let message = messages.map(str::trim).find(|it| !it.is_empty()).map(String::from);
        let message = message.unwrap_or_else(|| format!("failed expression: {}", self.expression.source));
        Ok(Some(Violation { message, reason: self.reason.clone() }))
    }
}
