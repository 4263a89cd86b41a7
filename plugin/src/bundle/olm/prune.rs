//! Drops the fields of a ClusterServiceVersion that OLM would drop, since its Go types do not have them.

use k8s_openapi::{
    api::{admissionregistration::v1::RuleWithOperations, apps::v1::DeploymentSpec, rbac::v1::PolicyRule},
    apimachinery::pkg::apis::meta::v1::LabelSelector,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

/// A value as its type holds it.
pub(super) type Typed = fn(&Value) -> serde_json::Result<Value>;

/// The lists of the spec whose items have a part that goes into an object as it is.
const PARTS: [(&str, &str, Typed); 5] = [
    ("/spec/install/spec/deployments", "spec", typed::<DeploymentSpec>),
    ("/spec/install/spec/permissions", "rules", typed::<Vec<PolicyRule>>),
    ("/spec/install/spec/clusterPermissions", "rules", typed::<Vec<PolicyRule>>),
    ("/spec/webhookdefinitions", "rules", typed::<Vec<RuleWithOperations>>),
    ("/spec/webhookdefinitions", "objectSelector", typed::<LabelSelector>),
];

pub(super) fn typed<T: Serialize + DeserializeOwned>(value: &Value) -> serde_json::Result<Value> {
    T::deserialize(value).map(|typed| json!(typed))
}

/// Removes the unknown fields, and returns their paths.
pub(super) fn unknown_fields(csv: &mut Value) -> Vec<String> {
    let mut dropped = Vec::new();
    for (list, key, typed) in PARTS {
        let items = csv.pointer_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        for (position, item) in items.enumerate() {
            let Some(part) = item.get_mut(key) else { continue };
            let path = format!("{}[{position}].{key}", list[1..].replace('/', "."));
            // If it does not fit its type, the server will say so.
            typed(part).into_iter().for_each(|known| retain(part, &known, &path, &mut dropped));
        }
    }
    dropped
}

/// Removes from `value`, which is at `path`, the fields that `known` lacks.
pub(super) fn retain(value: &mut Value, known: &Value, path: &str, dropped: &mut Vec<String>) {
    match value {
        Value::Object(members) => members.retain(|key, member| {
            let path = format!("{path}.{key}");
            match known.get(key) {
                Some(known) => retain(member, known, &path, dropped),
                None => dropped.push(path),
            }
            known.get(key).is_some()
        }),
        Value::Array(items) => {
            for (position, item) in items.iter_mut().enumerate() {
                retain(item, &known[position], &format!("{path}[{position}]"), dropped);
            }
        }
        _ => {}
    }
}
