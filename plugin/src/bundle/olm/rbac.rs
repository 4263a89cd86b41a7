//! The ServiceAccounts, roles and bindings of an operator.

use std::collections::BTreeSet;

use anyhow::Result;
use objectset_openapi::v1::ServiceAccountReference;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::{
    csv::{Permission, Rule},
    install::{Install, suffixed},
};

const GROUP: &str = "rbac.authorization.k8s.io";

fn account(permission: &Permission) -> &str {
    Some(permission.service_account_name.as_str()).filter(|name| !name.is_empty()).unwrap_or("default")
}

/// Builds the ServiceAccounts that the permissions name and that are `wanted`, apart from `default`.
pub(super) fn service_accounts(install: &Install, wanted: impl Fn(&str) -> bool) -> Vec<Value> {
    let spec = &install.csv.spec.install.spec;
    let names: BTreeSet<_> = spec.permissions.iter().chain(&spec.cluster_permissions).map(account).collect();
    let names = names.into_iter().filter(|&name| name != "default" && wanted(name));
    names.map(|name| install.object("v1", "ServiceAccount", name)).collect()
}

/// Builds a role and a binding for each permission.
/// Namespaced permissions become cluster-wide for an operator that watches all namespaces.
pub(super) fn roles(install: &Install) -> Result<Vec<Value>> {
    let spec = &install.csv.spec.install.spec;
    let mut grants: Vec<_> =
        spec.cluster_permissions.iter().map(|permission| (permission.clone(), None)).collect();
    for mut permission in spec.permissions.iter().cloned() {
        if let Some(watched) = install.watched {
            // The operator needs its own namespace too, if only to elect a leader.
            grants
                .extend([watched, install.namespace].map(|namespace| (permission.clone(), Some(namespace))));
        } else {
            permission.rules.push(read_namespaces());
            grants.push((permission, None));
        }
    }
    let mut objects = Vec::new();
    for (permission, namespace) in grants {
        let pair = role_and_binding(install, &permission, namespace)?;
        if !objects.contains(&pair[0]) {
            objects.extend(pair);
        }
    }
    Ok(objects)
}

fn read_namespaces() -> Rule {
    Rule {
        verbs: ["get", "list", "watch"].map(String::from).into(),
        api_groups: vec![String::new()],
        resources: vec!["namespaces".into()],
        ..Rule::default()
    }
}

fn role_and_binding(
    install: &Install,
    permission: &Permission,
    namespace: Option<&str>,
) -> Result<[Value; 2]> {
    // One account may have several sets of rules.
    let hash = digest(&SHA256, &serde_json::to_vec(permission)?);
    let base = format!("{}-{}", install.csv.name, account(permission));
    let name = suffixed(&base, &hex::encode(&hash.as_ref()[..8]));
    let account =
        ServiceAccountReference { namespace: install.namespace.into(), name: account(permission).into() };
    Ok(bound_role(&name, namespace, json!(permission.rules), &account))
}

/// A role and its binding in a namespace or, with none, for the whole cluster.
pub(crate) fn bound_role(
    name: &str,
    namespace: Option<&str>,
    rules: Value,
    account: &ServiceAccountReference,
) -> [Value; 2] {
    let (kind, metadata) = match namespace {
        None => ("ClusterRole", json!({"name": name})),
        Some(namespace) => ("Role", json!({"name": name, "namespace": namespace})),
    };
    let api_version = format!("{GROUP}/v1");
    let binding = json!({
        "apiVersion": api_version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": GROUP, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": account.namespace, "name": account.name}],
    });
    [json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}), binding]
}
