//! Finds out which rights an account lacks, by asking kube-apiserver as that account.

use std::collections::HashMap;

use http::{Method, header::CONTENT_TYPE};
use k8s_openapi::api::rbac::v1::PolicyRule;
use objectset_rollout::{Failure, MissingRights, Need, Right, Waiver};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{Address, Cluster, JSON, escape};

/// The requests of one review. A right that would take more counts as missing.
const MOST_REQUESTS: usize = 2_000;
/// A review of rules must name a namespace. None can have this name, so only cluster-wide rules apply there.
const NO_NAMESPACE: &str = "(cluster)";

/// What an account may do in one namespace.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rules {
    resource_rules: Option<Vec<PolicyRule>>,
    non_resource_rules: Option<Vec<PolicyRule>>,
    /// Another authorizer than RBAC may allow more.
    incomplete: bool,
}

#[derive(Deserialize)]
struct Role {
    rules: Option<Vec<PolicyRule>>,
}

#[derive(Deserialize)]
struct Access {
    allowed: bool,
}

/// One review, with the answers that it has had so far.
struct Reviewer<'a> {
    account: &'a Cluster,
    reader: &'a Cluster,
    rules: HashMap<String, Rules>,
    verdicts: HashMap<Right, bool>,
    requests: usize,
}

impl Cluster {
    /// Tells which of the needed rights this client lacks. `reader` reads the roles that are bound.
    pub async fn review_rights(&self, needs: &[Need], reader: &Self) -> Result<MissingRights, Failure> {
        let (rules, verdicts) = Default::default();
        let (mut reviewer, mut lacks) =
            (Reviewer { account: self, reader, rules, verdicts, requests: 0 }, Vec::new());
        for (position, need) in needs.iter().enumerate() {
            let missing = reviewer.missing(need.rights()).await?;
            if !missing.is_empty() && !reviewer.is_waived(need).await? {
                lacks.push((position, missing));
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(lacks)
    }
}

impl Reviewer<'_> {
    async fn missing(&mut self, rights: Vec<Right>) -> Result<Vec<Right>, Failure> {
        let mut missing = Vec::new();
        for right in rights {
            if !self.holds(&right).await? {
                missing.push(right);
            }
        }
        Ok(missing)
    }

    async fn is_waived(&mut self, need: &Need) -> Result<bool, Failure> {
        let (namespace, name, scope) = match need.waiver() {
            None => return Ok(false),
            Some(Waiver::Right(right)) => return self.holds(&right).await,
            Some(Waiver::RulesOf { .. }) if !self.take_turn() => return Ok(false),
            Some(Waiver::RulesOf { namespace, name, scope }) => (namespace, name, scope),
        };
        let roles = match namespace.is_empty() {
            true => "clusterroles".into(),
            false => format!("namespaces/{}/roles", escape(&namespace)),
        };
        let path = format!("/apis/rbac.authorization.k8s.io/v1/{roles}/{}", escape(&name));
        match self.reader.get(path).await {
            Ok(Some(Role { rules })) => {
                let rights = rules.iter().flatten().flat_map(|rule| Right::all_in(rule, &scope)).collect();
                Ok(self.missing(rights).await?.is_empty())
            }
            // A user's plan cannot tell, and leaves it to the dry run.
            Err(failure) if failure.is_lack_of_rights() => Ok(true),
            Ok(None) | Err(Failure::Rejected(_)) => Ok(false),
            Err(failure) => Err(failure),
        }
    }

    async fn holds(&mut self, right: &Right) -> Result<bool, Failure> {
        let mut is_incomplete = false;
        for namespace in ["", &right.namespace] {
            let Some(rules) = self.rules(namespace).await? else { return Ok(false) };
            let Rules { resource_rules, non_resource_rules, incomplete } = rules;
            if resource_rules.iter().chain(non_resource_rules).flatten().any(|rule| right.is_in(rule)) {
                return Ok(true);
            }
            is_incomplete |= incomplete;
        }
        Ok(is_incomplete
            && (self.is_allowed(right.for_any_name()).await? || self.is_allowed(right.clone()).await?))
    }

    async fn rules(&mut self, namespace: &str) -> Result<Option<&Rules>, Failure> {
        if !self.rules.contains_key(namespace) && self.take_turn() {
            let spec = json!({"namespace": if namespace.is_empty() { NO_NAMESPACE } else { namespace }});
            let rules = self.ask("SelfSubjectRulesReview", spec).await?;
            self.rules.insert(namespace.into(), rules);
        }
        Ok(self.rules.get(namespace))
    }

    async fn is_allowed(&mut self, right: Right) -> Result<bool, Failure> {
        if !self.verdicts.contains_key(&right) && self.take_turn() {
            let Right { namespace, group, resource, name, url, verb } = &right;
            let (resource, subresource) = resource.split_once('/').unwrap_or((resource, ""));
            let spec = match url.is_empty() {
                true => json!({"resourceAttributes": {
                    "namespace": namespace, "group": group, "resource": resource, "subresource": subresource,
                    "name": name, "verb": verb,
                }}),
                false => json!({"nonResourceAttributes": {"path": url, "verb": verb}}),
            };
            let Access { allowed } = self.ask("SelfSubjectAccessReview", spec).await?;
            self.verdicts.insert(right.clone(), allowed);
        }
        Ok(self.verdicts.get(&right) == Some(&true))
    }

    /// Counts a request, unless there have been too many.
    fn take_turn(&mut self) -> bool {
        self.requests += 1;
        self.requests <= MOST_REQUESTS
    }

    /// Sends a review of this kind, and returns its status.
    async fn ask<T: DeserializeOwned>(&self, kind: &str, spec: Value) -> Result<T, Failure> {
        #[derive(Deserialize)]
        struct Review<T> {
            status: T,
        }
        let path = format!("/apis/authorization.k8s.io/v1/{}s", kind.to_lowercase());
        let address = Address { path, secret: false };
        let review = json!({"apiVersion": "authorization.k8s.io/v1", "kind": kind, "spec": spec});
        let request = address.request(Method::POST, "").header(CONTENT_TYPE, JSON);
        let answer = self.account.send(&address, request, review.to_string()).await?.decode()?;
        let Review { status } =
            answer.ok_or_else(|| Failure::Transient(format!("the cluster does not serve {kind}")))?;
        Ok(status)
    }
}
