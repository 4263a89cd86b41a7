mod crds;
mod hooks;
mod manifests;
mod operators;
mod probes;
mod values;

use std::collections::BTreeSet;

use objectset_openapi::{
    keys,
    v1::{CollisionProtection, FailurePolicy, ReplacePolicy},
};
use serde_json::{Value, json};

use super::*;

fn settings() -> Settings {
    Settings {
        name: "app".into(),
        api_group: objectset_openapi::DEFAULT_GROUP.into(),
        namespace: None,
        default_namespace: "default".into(),
        watch_namespace: None,
        certificates: Certificates::CertManager,
        deployment_config: None,
        pack: Pack::Secrets,
        service_account: None,
        secret_namespace: keys::DEFAULT_SECRET_NAMESPACE.into(),
        collision_protection: CollisionProtection::Prevent,
        progress_deadline_minutes: None,
        min_ready_seconds: None,
        on_failure: FailurePolicy::Wait,
        approval: Default::default(),
        drift: Default::default(),
        cause: None,
        scopes: Vec::new(),
        depends_on: BTreeSet::new(),
        history_limit: None,
        replace: ReplacePolicy::Safe,
        no_wait_for: Vec::new(),
        health_checks: Default::default(),
        ignore: Vec::new(),
        helm_release: None,
    }
}

fn file(name: &str, bytes: impl Into<Vec<u8>>) -> File {
    File { name: name.into(), bytes: bytes.into() }
}

fn stream(objects: &[Value]) -> Input {
    let text: String = objects.iter().map(|object| format!("{object}\n")).collect();
    vec![file("app.json", text)].into()
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn manifest(value: Value) -> Manifest {
    Manifest::new(value, "a test".into()).unwrap()
}

fn widget_crd(schema: Value) -> Value {
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com");
    crd["spec"] = json!({
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    });
    crd
}

/// The result with its warnings, or the whole message of the error.
fn try_render(
    input: &Input,
    settings: &Settings,
    earlier: Option<&Placement>,
) -> Result<(Rendered, String), String> {
    let render = || {
        let mut content = Content::read(input, settings, earlier)?;
        content.settle(&Scopes::new())?;
        let warnings = content.warnings.join("\n");
        anyhow::Ok((content.render(settings)?, warnings))
    };
    render().map_err(|error| format!("{error:#}"))
}

fn render(input: &Input) -> Rendered {
    try_render(input, &settings(), None).unwrap().0
}

fn phase_names(rendered: &Rendered) -> String {
    rendered.deployment.phases().iter().map(|phase| phase.name.as_str()).collect::<Vec<_>>().join(" ")
}

fn refusal(input: &Input) -> String {
    try_render(input, &settings(), None).err().unwrap()
}

fn find<'a>(rendered: &'a Rendered, kind: &str) -> &'a Value {
    rendered.objects.iter().map(|object| &object.value).find(|object| object["kind"] == kind).unwrap()
}

#[track_caller]
fn assert_says(text: &str, expected: &str) {
    assert!(text.contains(expected), "{expected:?} is not in {text:?}");
}

/// Every copy of `value` in which one node has a value of another shape.
fn misshapen(value: &Value) -> Vec<Value> {
    let mut copies = vec![Value::Null, json!(1), json!("é"), json!([1]), json!({"a": 1})];
    let steps: Vec<String> = match value {
        Value::Object(fields) => fields.keys().map(|key| key.replace('/', "~1")).collect(),
        Value::Array(items) => (0..items.len()).map(|index| index.to_string()).collect(),
        _ => Vec::new(),
    };
    for pointer in steps.iter().map(|step| format!("/{step}")) {
        for child in misshapen(value.pointer(&pointer).unwrap()) {
            let mut copy = value.clone();
            *copy.pointer_mut(&pointer).unwrap() = child;
            copies.push(copy);
        }
    }
    copies
}
