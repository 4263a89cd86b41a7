//! Which writes a webhook, policy or binding is about.
//!
//! Our kinds are cluster-scoped and have one version, so `namespaceSelector` and `matchPolicy`
//! never make a difference.

use k8s_openapi::{
    api::admissionregistration::v1::{
        MatchCondition, MatchResources, NamedRuleWithOperations, RuleWithOperations,
    },
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use kube::core::{Selector, SelectorExt};
use objectset_cel::Variables;
use objectset_openapi::VERSION;

use super::{Request, expression::Expression, review::Review};

/// The writes that a webhook, policy or binding applies to: resource rules and an object selector.
pub(super) struct Scope {
    /// `None` stands for everything.
    rules: Option<Vec<NamedRuleWithOperations>>,
    exclusions: Vec<NamedRuleWithOperations>,
    selector: Selector,
}

impl Scope {
    /// Builds the scope of a webhook. With no rules it matches nothing.
    pub fn of_webhook(rules: Option<Vec<RuleWithOperations>>, selector: Option<LabelSelector>) -> Self {
        let named = |RuleWithOperations { api_groups, api_versions, operations, resources, scope }| {
            NamedRuleWithOperations {
                api_groups,
                api_versions,
                operations,
                resources,
                scope,
                resource_names: None,
            }
        };
        let rules = Some(rules.into_iter().flatten().map(named).collect());
        Self { rules, exclusions: Vec::new(), selector: parsed(selector) }
    }

    /// Builds the scope of a policy or binding. With no rules it matches all that it does not exclude.
    pub fn of_policy(resources: Option<MatchResources>) -> Self {
        let resources = resources.unwrap_or_default();
        Self {
            rules: resources.resource_rules.filter(|rules| !rules.is_empty()),
            exclusions: resources.exclude_resource_rules.unwrap_or_default(),
            selector: parsed(resources.object_selector),
        }
    }

    /// Whether the rules match, which needs no object.
    pub fn covers(&self, request: &Request) -> bool {
        let any = |rules: &[NamedRuleWithOperations]| rules.iter().any(|rule| matches(rule, request));
        self.rules.as_deref().is_none_or(any) && !any(&self.exclusions)
    }

    /// Whether the rules match, and the selector matches the new object or the old one.
    pub fn selects(&self, review: &Review) -> bool {
        self.covers(review.request)
            && (self.selector.selects_all() || review.labels().iter().any(|it| self.selector.matches(it)))
    }
}

/// kube-apiserver refuses an invalid selector. Should one arrive, checking too much is the safe side.
fn parsed(selector: Option<LabelSelector>) -> Selector {
    selector.and_then(|selector| selector.try_into().ok()).unwrap_or_default()
}

fn matches(rule: &NamedRuleWithOperations, request: &Request) -> bool {
    let allows = |pattern: &str, value: &str| pattern == "*" || pattern == value;
    let lists = |patterns: &Option<Vec<String>>, value| patterns.iter().flatten().any(|it| allows(it, value));
    let resource = |pattern: &String| {
        let (plural, subresource) = pattern.split_once('/').unwrap_or((pattern, ""));
        allows(plural, request.kind.plural) && allows(subresource, request.subresource.unwrap_or_default())
    };
    let names = rule.resource_names.as_deref().unwrap_or_default();
    rule.scope.as_deref() != Some("Namespaced")
        && lists(&rule.api_groups, request.group)
        && lists(&rule.api_versions, VERSION)
        && lists(&rule.operations, request.operation.as_ref())
        && rule.resources.iter().flatten().any(resource)
        && (names.is_empty() || names.iter().any(|name| name == request.name))
}

/// The `matchConditions` of a webhook or policy: CEL expressions that must all be true for it to apply.
pub(super) struct Conditions(Vec<Expression>);

impl Conditions {
    /// Takes the conditions' expressions, without compiling them.
    pub fn new(conditions: Option<Vec<MatchCondition>>) -> Self {
        Self(conditions.iter().flatten().map(|condition| Expression::new(&condition.expression)).collect())
    }

    /// Whether every condition holds for a write. With no conditions, its objects are not parsed.
    pub async fn hold_for(&self, cluster: &kube::Client, review: &Review<'_>) -> Result<bool, String> {
        if self.0.is_empty() { Ok(true) } else { self.hold(&review.variables(cluster).await?).await }
    }

    /// Whether every condition holds. One that is false settles it, even if another cannot be evaluated.
    pub async fn hold(&self, variables: &Variables) -> Result<bool, String> {
        let mut outcome = Ok(true);
        for condition in &self.0 {
            match condition.holds(variables).await {
                Ok(false) => return Ok(false),
                other => outcome = outcome.and(other),
            }
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use objectset_openapi::v1::{ClusterObjectSet, Kind};
    use serde_json::{Value, json};

    use super::*;
    use crate::admission::Operation;

    fn with_request<T>(subresource: Option<&str>, test: impl FnOnce(&Request) -> T) -> T {
        test(&Request {
            operation: Operation::Update,
            group: "example.com",
            kind: ClusterObjectSet::INFO,
            subresource,
            name: "web-1",
            user: &Default::default(),
            dry_run: false,
            options: &Value::Null,
        })
    }

    fn rule(key: &str, value: Value) -> Value {
        let mut rule =
            json!({"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["*"], "resources": ["*"]});
        rule[key] = value;
        rule
    }

    fn scope(resources: Value) -> Scope {
        Scope::of_policy(serde_json::from_value(resources).unwrap())
    }

    #[test]
    fn resource_patterns_tell_a_resource_from_its_status() {
        for (pattern, main, status) in [
            ("*", true, false),
            ("*/*", true, true),
            ("*/status", false, true),
            ("clusterobjectsets", true, false),
            ("clusterobjectsets/*", true, true),
            ("clusterobjectsets/status", false, true),
            ("clusterobjectdeployments/*", false, false),
        ] {
            let scope = scope(json!({"resourceRules": [rule("resources", json!([pattern]))]}));
            assert_eq!(with_request(None, |it| scope.covers(it)), main, "{pattern}");
            assert_eq!(with_request(Some("status"), |it| scope.covers(it)), status, "{pattern}");
        }
    }

    #[test]
    fn every_part_of_a_rule_must_match_and_an_exclusion_wins() {
        for (key, matching, other) in [
            ("apiGroups", json!(["example.com"]), json!([""])),
            ("apiVersions", json!(["v1"]), json!(["v2"])),
            ("operations", json!(["CREATE", "UPDATE"]), json!(["DELETE"])),
            ("resourceNames", json!(["web-1"]), json!(["web-2"])),
            ("scope", json!("Cluster"), json!("Namespaced")),
        ] {
            let covers = |resources| with_request(None, |it| scope(resources).covers(it));
            assert!(covers(json!({"resourceRules": [rule(key, matching.clone())]})), "{key}");
            assert!(!covers(json!({"resourceRules": [rule(key, other.clone())]})), "{key}");
            assert!(!covers(json!({"excludeResourceRules": [rule(key, matching)]})), "{key}");
            assert!(covers(json!({"excludeResourceRules": [rule(key, other)]})), "{key}");
        }
    }

    #[test]
    fn a_webhook_without_rules_covers_nothing() {
        assert!(!with_request(None, |it| Scope::of_webhook(None, None).covers(it)));
    }

    #[test]
    fn removing_a_label_does_not_escape_a_selector() {
        let scope = scope(json!({"objectSelector": {"matchLabels": {"a": "b"}}}));
        let (with, without) = (Some(r#"{"metadata":{"labels":{"a":"b"}}}"#), Some(r#"{"metadata":{}}"#));
        for (object, old, selected) in [(without, with, true), (with, None, true), (without, without, false)]
        {
            assert_eq!(with_request(None, |it| scope.selects(&Review::new(it, object, old))), selected);
        }
    }

    #[tokio::test]
    async fn a_false_condition_outweighs_one_that_fails() {
        let hold = async |sources: [&str; 2]| {
            Conditions(sources.map(Expression::new).into()).hold(&Variables::default()).await
        };
        assert_eq!(hold(["missing", "false"]).await, Ok(false));
        assert_eq!(hold(["true", "true"]).await, Ok(true));
        assert!(hold(["missing", "true"]).await.unwrap_err().contains("'missing'"));
    }
}
