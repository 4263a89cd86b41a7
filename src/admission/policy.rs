//! What mutating and validating policies have in common: when they apply, and what their expressions can read.

use k8s_openapi::api::admissionregistration::v1::{
    MatchCondition, MatchResources, ParamKind, ParamRef, Variable,
};
use kube::{Client, ResourceExt, api::DynamicObject};
use objectset_cel::Variables;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use super::{
    Request,
    expression::Expression,
    fails_open,
    matching::{Conditions, Scope},
    parameters::Parameters,
    review::Review,
};

/// An admission policy, ready to evaluate. `R` is the part of its `spec` that only its kind has.
pub(super) struct Policy<R> {
    scope: Scope,
    conditions: Conditions,
    parameters: Option<Parameters>,
    variables: Vec<(String, Expression)>,
    fails_open: bool,
    pub rules: R,
}

/// A policy's binding: where the policy applies, and with which parameters.
pub(super) struct Binding {
    pub name: String,
    pub policy_name: String,
    scope: Scope,
    parameters: Option<ParamRef>,
    /// What the violation of a validating policy does.
    pub actions: Vec<String>,
}

/// kube-apiserver has validated the object, and these fields are the same in every version of its API.
fn spec<T: DeserializeOwned>(object: &DynamicObject) -> Option<T> {
    let unreadable = |error: &_| tracing::error!(name = object.name_any(), %error, "cannot read a policy");
    T::deserialize(&object.data["spec"]).inspect_err(unreadable).ok()
}

impl Binding {
    /// Reads a binding of either kind.
    pub fn new(binding: DynamicObject) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            policy_name: String,
            match_resources: Option<MatchResources>,
            param_ref: Option<ParamRef>,
            validation_actions: Option<Vec<String>>,
        }
        let spec: Spec = spec(&binding)?;
        Some(Self {
            name: binding.name_any(),
            policy_name: spec.policy_name,
            scope: Scope::of_policy(spec.match_resources),
            parameters: spec.param_ref,
            actions: spec.validation_actions.unwrap_or_default(),
        })
    }
}

impl<R: DeserializeOwned> Policy<R> {
    /// Reads a policy of the kind that has the rules `R`.
    pub fn new(policy: DynamicObject) -> Option<Self> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Spec {
            match_constraints: MatchResources,
            match_conditions: Option<Vec<MatchCondition>>,
            param_kind: Option<ParamKind>,
            variables: Option<Vec<Variable>>,
            failure_policy: Option<String>,
        }
        let (rules, spec): (R, Spec) = (spec(&policy)?, spec(&policy)?);
        let variables = spec.variables.into_iter().flatten();
        Some(Self {
            scope: Scope::of_policy(Some(spec.match_constraints)),
            conditions: Conditions::new(spec.match_conditions),
            parameters: spec.param_kind.map(Parameters::new),
            variables: variables.map(|it| (it.name, Expression::new(&it.expression))).collect(),
            fails_open: fails_open(spec.failure_policy.as_deref()),
            rules,
        })
    }
}

impl<R> Policy<R> {
    /// Whether the policy's resource rules match the request.
    pub fn covers(&self, request: &Request) -> bool {
        self.scope.covers(request)
    }

    /// The value of `params` for each time that the policy runs under `binding`.
    /// There are none if the write is not their concern.
    pub async fn invocations(
        &self,
        binding: &Binding,
        cluster: &Client,
        review: &Review<'_>,
    ) -> Result<Vec<Value>, String> {
        if !self.scope.selects(review) || !binding.scope.selects(review) {
            return Ok(Vec::new());
        }
        let (Some(parameters), Some(reference)) = (&self.parameters, &binding.parameters) else {
            return Ok(vec![Value::Null]);
        };
        let read = parameters.read(cluster, reference).await;
        read.map_err(|error| format!("failed to configure binding: {error:#}"))
    }

    /// Whether the policy's match conditions hold.
    pub async fn applies(&self, variables: &Variables) -> Result<bool, String> {
        self.conditions.hold(variables).await
    }

    /// A variable that fails is left undefined, so that it fails only the expressions that read it.
    /// The result says why, to be added to their errors.
    pub async fn define_variables(&self, variables: &mut Variables) -> String {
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

    /// Applies the failure policy to an error. Gives it back if it must stop the write.
    pub fn failure(&self, binding: &Binding, cause: String) -> Option<String> {
        if self.fails_open {
            let policy = &binding.policy_name;
            tracing::warn!(policy, cause, "ignoring a failed policy, as its failure policy says");
            return None;
        }
        Some(cause)
    }
}
