//! Small manifests, as JSON that a test can go on to edit.

use objectset_sandbox::READY_ANNOTATION;
use serde_json::{Value, json};

pub const API_VERSION: &str = "olm.operatorframework.io/v1";

pub fn phase(name: &str, objects: impl IntoIterator<Item = Value>) -> Value {
    let objects: Vec<_> = objects.into_iter().map(|object| json!({"object": object})).collect();
    json!({"name": name, "objects": objects})
}

/// A ClusterObjectDeployment.
pub fn deployment(name: &str, phases: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterObjectDeployment",
        "metadata": {"name": name},
        "spec": {"template": {"spec": {"collisionProtection": "Prevent", "phases": Value::from_iter(phases)}}},
    })
}

/// A ClusterObjectSet named `<group>-<revision>`.
pub fn set(group: &str, revision: i64, phases: impl IntoIterator<Item = Value>) -> Value {
    json!({
        "apiVersion": API_VERSION,
        "kind": "ClusterObjectSet",
        "metadata": {"name": format!("{group}-{revision}")},
        "spec": {
            "group": group,
            "revision": revision,
            "lifecycleState": "Active",
            "collisionProtection": "Prevent",
            "phases": Value::from_iter(phases),
        },
    })
}

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// A ConfigMap with the one key `text`.
pub fn config_map(namespace: &str, name: &str, text: &str) -> Value {
    let metadata = json!({"name": name, "namespace": namespace});
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"text": text}})
}

/// An apps/v1 Deployment, whose pods turn ready only if `ready`.
pub fn workload(namespace: &str, name: &str, image: &str, ready: bool) -> Value {
    json!({
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name}, "annotations": {READY_ANNOTATION: ready.to_string()}},
                "spec": {"containers": [{"name": "main", "image": image}]},
            },
        },
    })
}

/// A probe that wants a condition to be true on every object of a kind.
pub fn condition_probe(group: &str, kind: &str, condition: &str) -> Value {
    json!({
        "selector": {"type": "GroupKind", "groupKind": {"group": group, "kind": kind}},
        "assertions": [{"type": "ConditionEqual", "conditionEqual": {"type": condition, "status": "True"}}],
    })
}

pub fn volume_claim(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    })
}

/// A probe of ConfigMaps with 20 rules that take few steps, each of which compiles a huge regular expression.
pub fn slow_probe() -> Value {
    let assertion = |number| {
        let rule =
            format!(r#"lists.range({}).all(a, !"x".matches("\\pL{{100}}" + string(a)))"#, 20_000 + number);
        json!({"type": "CEL", "cel": {"rule": rule, "message": "too slow"}})
    };
    let selector = json!({"type": "GroupKind", "groupKind": {"group": "", "kind": "ConfigMap"}});
    json!({"selector": selector, "assertions": Value::from_iter((0..20).map(assertion))})
}

/// An entry in OLM's newer form.
pub fn with_type(mut entry: Value) -> Value {
    let forms = [("object", "InlineManifest", "inlineManifest"), ("ref", "SecretReference", "secretRef")];
    for (old, type_, new) in forms {
        if let Some(content) = entry.as_object_mut().unwrap().remove(old) {
            (entry["type"], entry[new]) = (type_.into(), content);
        }
    }
    entry
}
