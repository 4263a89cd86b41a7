//! ValidatingAdmissionPolicies and their bindings.

use k8s_openapi::api::admissionregistration::v1::{
    self as api, ParamRef, ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding,
};
use kube::Client;
use objectset_cel::Variables;
use serde_json::Value;

use super::{
    Denial, Request,
    expression::Expression,
    fails_open,
    matching::{Conditions, Scope},
    parameters::Parameters,
    review::Review,
};

/// kube-apiserver's bound on what a `messageExpression` may give.
const MESSAGE_BYTES: usize = 5 << 10;

/// A ValidatingAdmissionPolicy, ready to evaluate.
pub(super) struct Policy {
    scope: Scope,
    conditions: Conditions,
    parameters: Option<Parameters>,
    variables: Vec<(String, Expression)>,
    validations: Vec<Validation>,
    fails_open: bool,
}

struct Validation {
    expression: Expression,
    message: Option<String>,
    message_expression: Option<Expression>,
    reason: Option<String>,
}

/// A ValidatingAdmissionPolicyBinding: where a policy applies, its parameters, and what a violation does.
pub(super) struct Binding {
    name: String,
    pub policy_name: String,
    scope: Scope,
    parameters: Option<ParamRef>,
    actions: Vec<String>,
}

struct Violation {
    message: String,
    reason: Option<String>,
}

impl Binding {
    /// Reads a binding. `None` if it has no name or names no policy.
    pub fn new(binding: ValidatingAdmissionPolicyBinding) -> Option<Self> {
        let spec = binding.spec?;
        Some(Self {
            name: binding.metadata.name?,
            policy_name: spec.policy_name?,
            scope: Scope::of_policy(spec.match_resources),
            parameters: spec.param_ref,
            actions: spec.validation_actions.unwrap_or_default(),
        })
    }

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

impl Policy {
    /// Reads a policy. `None` if it has no `matchConstraints`.
    pub fn new(policy: ValidatingAdmissionPolicy) -> Option<Self> {
        let spec = policy.spec?;
        let variables = spec.variables.into_iter().flatten();
        Some(Self {
            scope: Scope::of_policy(Some(spec.match_constraints?)),
            conditions: Conditions::new(spec.match_conditions),
            parameters: spec.param_kind.map(Parameters::new),
            variables: variables.map(|it| (it.name, Expression::new(&it.expression))).collect(),
            validations: spec.validations.into_iter().flatten().map(Validation::new).collect(),
            fails_open: fails_open(spec.failure_policy.as_deref()),
        })
    }

    /// Whether the policy's resource rules match the request.
    pub fn covers(&self, request: &Request) -> bool {
        self.scope.covers(request)
    }

    /// Evaluates the policy under `binding`, and denies, warns or logs as its `validationActions` say.
    pub async fn enforce(
        &self,
        binding: &Binding,
        cluster: &Client,
        review: &Review<'_>,
        warnings: &mut Vec<String>,
    ) -> Result<(), Denial> {
        if !self.scope.selects(review) || !binding.scope.selects(review) {
            return Ok(());
        }
        let parameters = match (&self.parameters, &binding.parameters) {
            (Some(parameters), Some(reference)) => parameters.read(cluster, reference).await,
            _ => Ok(vec![Value::Null]),
        };
        let parameters = match parameters {
            Ok(parameters) => parameters,
            // As in kube-apiserver, a broken binding denies whatever its actions are.
            Err(error) => {
                let failure = self.failure(binding, format!("failed to configure binding: {error:#}"));
                return failure.map_or(Ok(()), |violation| Err(binding.denial(violation, review)));
            }
        };
        let mut verdict = Ok(());
        for params in &parameters {
            let outcomes = self.evaluate(cluster, review, params).await;
            for outcome in outcomes.unwrap_or_else(|error| vec![Err(error)]) {
                if let Some(violation) = outcome.unwrap_or_else(|error| self.failure(binding, error)) {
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
        if self.conditions.hold(&variables).await? {
            let broken = self.define_variables(&mut variables).await;
            for validation in &self.validations {
                outcomes.push(validation.check(&variables).await.map_err(|error| error + &broken));
            }
        }
        Ok(outcomes)
    }

    /// A variable that fails is left undefined, so that it fails only the expressions that read it.
    /// The result says why, to be added to their errors.
    async fn define_variables(&self, variables: &mut Variables) -> String {
        let (mut defined, mut broken) = (Vec::new(), String::new());
        variables.set_members("variables", &defined);
        for (name, expression) in &self.variables {
            match expression.compute(variables).await {
                Ok(value) => defined.push((name.as_str(), value)),
                Err(error) => broken += &format!("; variable {name:?}: {error}"),
            }
            variables.set_members("variables", &defined);
        }
        broken
    }

    /// Applies the failure policy to a check that could not be made.
    fn failure(&self, binding: &Binding, message: String) -> Option<Violation> {
        if self.fails_open {
            let policy = &binding.policy_name;
            tracing::warn!(policy, cause = message, "ignoring a failed policy, as its failure policy says");
            return None;
        }
        Some(Violation { message, reason: None })
    }
}

impl Validation {
    fn new(source: api::Validation) -> Self {
        Self {
            expression: Expression::new(&source.expression),
            message: source.message,
            message_expression: source.message_expression.as_deref().map(Expression::new),
            reason: source.reason,
        }
    }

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
