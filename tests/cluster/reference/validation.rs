//! Every bound of the reference's schema, from both sides, and the rules beside the schema.

use serde_json::{Value, json};

use super::{
    cases::{condition, phases, set, with_set},
    pair::{Ask, DEPLOYMENTS, Pair, SETS, edited},
    schema::reference_schema,
};
use crate::harness::build;

fn probes() -> Value {
    let assertions = json!([
        {"type": "ConditionEqual", "conditionEqual": {"type": "Ready", "status": "True"}},
        {"type": "FieldsEqual", "fieldsEqual": {"fieldA": "a.b", "fieldB": "c"}},
        {"type": "FieldValue", "fieldValue": {"fieldPath": "a", "value": "b"}},
        {"type": "CEL", "cel": {"rule": "true", "message": "m"}},
    ]);
    let exists = json!([{"key": "a", "operator": "Exists"}]);
    json!([
        {"selector": {"type": "GroupKind", "groupKind": {"group": "", "kind": "Pod"}}, "assertions": assertions},
        {"selector": {"type": "Label", "label": {"matchLabels": {"a": "b"}}}, "assertions": [assertions[0]]},
        {"selector": {"type": "Label", "label": {"matchExpressions": exists}}, "assertions": [assertions[0]]},
    ])
}

/// A revision's content with every optional field.
fn with_everything(mut spec: Value) -> Value {
    let reference =
        json!({"ref": {"name": "a", "namespace": "b", "key": "c"}, "collisionProtection": "None"});
    let probed = edited(reference.clone(), "progressionProbes", json!([probes()[0]["assertions"][3]]));
    let objects = [build::with_type(reference), probed];
    spec["phases"] = json!([{"name": "only", "collisionProtection": "None", "objects": objects}]);
    spec["progressDeadlineMinutes"] = 1.into();
    spec["replacePolicy"] = "Safe".into();
    spec["minReadySeconds"] = 1.into();
    spec["dependsOn"] = json!(["other"]);
    spec["serviceAccount"] = json!({"namespace": "a", "name": "b"});
    let values = json!({"name": "a", "namespace": "b", "key": "c"});
    spec["chart"] = json!({"name": "a", "version": "1.0.0", "releaseName": "b", "valuesRef": values});
    spec["progressionProbes"] = probes();
    spec
}

fn full_status() -> Value {
    let time = "2026-01-02T12:00:00Z";
    let diagnostics = json!([{"reason": "Why", "messages": ["m"]}]);
    let details =
        json!([{"group": "a", "resource": "b", "namespace": "c", "name": "d", "diagnostics": diagnostics}]);
    json!({
        "observedGeneration": 1, "totalObjects": 1, "presentObjects": 1, "syncedObjects": 1, "healthyObjects": 1,
        "objectCounts": {"total": 1, "present": 1, "synced": 1, "ready": 1},
        "completedAt": time,
        "conditions": [edited(condition("Ready", "True"), "observedGeneration", 1)],
        "observedPhases": [{"name": "only", "digest": "sha256:01"}],
        "phases": [{"name": "only", "status": "Ready", "reason": "Why", "message": "m", "lastTransitionTime": time, "objectDetails": details}],
    })
}

/// Values at and past each bound that `schema` puts on `value` or on anything in it, with their paths.
fn probe_bounds(path: &str, value: &Value, schema: &Value, found: &mut Vec<(String, Value)>) {
    let number = |key: &str| schema[key].as_i64();
    let mut tries = vec![Value::Null, json!(true)];
    tries.extend(number("minimum").into_iter().flat_map(|min| [json!(min), json!(min - 1), json!(1.5)]));
    tries.extend(number("maximum").into_iter().flat_map(|max| [json!(max), json!(max + 1)]));
    // Digits keep a digest and a CEL rule valid, and the letter keeps a name so.
    let padded = |length: i64| match value.as_str().unwrap_or_default() {
        "true" => json!(format!("{:1$}", "true", length as usize)),
        text => json!(format!("{text:0<0$}", length as usize)),
    };
    tries.extend(number("maxLength").into_iter().flat_map(|max| [padded(max), padded(max + 1)]));
    if ["minLength", "pattern", "enum", "format"].iter().any(|key| !schema[key].is_null()) {
        tries.extend([json!(""), json!("'É'")]);
    }
    if let Some(items) = value.as_array() {
        tries.push(json!([]));
        match schema["x-kubernetes-list-type"].as_str() {
            Some("map") => tries.push(json!([items[0], items[0]])),
            // The limit of objects in a phase is a listed difference.
            _ if path.ends_with("objects") => {}
            _ => tries.extend(
                number("maxItems")
                    .into_iter()
                    .flat_map(|max| [max, max + 1])
                    .map(|count| json!(vec![&items[0]; count as usize])),
            ),
        }
        for (index, item) in items.iter().enumerate() {
            probe_bounds(&format!("{path}/{index}"), item, &schema["items"], found);
        }
    }
    let labels = |count| (0..count).map(|index| (format!("k{index}"), "v")).collect::<Value>();
    tries.extend(number("maxProperties").into_iter().flat_map(|max| [labels(max), labels(max + 1)]));
    for (key, member) in
        value.as_object().into_iter().flatten().filter(|(key, _)| schema["properties"][key].is_object())
    {
        probe_bounds(&format!("{path}/{key}"), member, &schema["properties"][key], found);
    }
    found.extend(tries.into_iter().map(|value| (path.to_owned(), value)));
}

async fn compare_bounds(pair: &mut Pair, object: &Value, part: &str, ask: impl Fn(Value) -> Ask) {
    assert!(pair.compare(&ask(object.clone()).with("dryRun=All")).await.code < 300);
    let mut tries = Vec::new();
    let schema = reference_schema(object["kind"].as_str().unwrap());
    probe_bounds(part, &object[part], &schema["properties"][part], &mut tries);
    // A missing group has a default here.
    tries.retain(|(path, value)| path != "spec/group" || !value.is_null());
    let mut refused = 0;
    for (path, value) in &tries {
        let before = pair.departures.len();
        let answer = pair.compare(&ask(edited(object.clone(), path, value.clone())).with("dryRun=All")).await;
        refused += usize::from(answer.code == 422);
        for departure in &mut pair.departures[before..] {
            *departure =
                format!("{path} = {:.80}: {}", value.to_string(), departure.split("=>").last().unwrap());
        }
    }
    assert!(refused > tries.len() / 2, "only {refused} of {} tries were refused", tries.len());
}

#[tokio::test]
async fn the_bounds_of_a_set() {
    let (mut pair, path) = with_set("bounds").await;
    let mut object = set("unstored");
    object["spec"] = with_everything(object["spec"].take());
    compare_bounds(&mut pair, &object, "spec", |object| Ask::post(SETS, object)).await;
    let object =
        edited(edited(set("bounds"), "status", full_status()), "metadata/resourceVersion", "$VERSION");
    compare_bounds(&mut pair, &object, "status", |object| Ask::put(format!("{path}/status"), object)).await;
    pair.finish();
}

#[tokio::test]
async fn the_bounds_of_a_deployment() {
    let mut pair = Pair::new().await;
    let mut object = build::deployment("unstored", phases());
    let template = &mut object["spec"]["template"];
    template["spec"] = with_everything(template["spec"].take());
    template["metadata"] = json!({"labels": {"a": "b"}, "annotations": {"a": "b"}});
    object["spec"]["revisionHistoryLimit"] = 1.into();
    object["spec"]["progressDeadlineMinutes"] = 1.into();
    compare_bounds(&mut pair, &object, "spec", |object| Ask::post(DEPLOYMENTS, object)).await;
    pair.finish();
}

#[tokio::test]
async fn names_metadata_and_manifests() {
    let mut pair = Pair::new().await;
    for name in ["a".repeat(53), "1a".into(), "a.b".into(), "A".into(), "a-".into(), String::new()] {
        pair.expect(422, Ask::post(DEPLOYMENTS, build::deployment(&name, phases()))).await;
    }
    let owner =
        |uid: &str| json!({"apiVersion": "v1", "kind": "Node", "name": "a", "uid": uid, "controller": true});
    let manifest = "spec/phases/0/objects/0/object";
    for (code, field, value) in [
        (422, "metadata/name", json!("other")),
        (422, "metadata/labels", json!({"a b": "c", "d": "e f"})),
        (422, "metadata/annotations", json!({"a b": "c"})),
        (422, "metadata/annotations", json!({"a": "b".repeat(256 << 10)})),
        (422, "metadata/finalizers", json!(["a b/c"])),
        (422, "metadata/finalizers", json!(["orphan", "foregroundDeletion"])),
        (201, "metadata/ownerReferences", json!([owner("1")])),
        (201, "metadata/ownerReferences", json!([owner("1"), owner("1")])),
        (422, "metadata/ownerReferences", json!([owner("1"), owner("2")])),
        (422, "metadata/ownerReferences", json!([owner("")])),
        (422, "spec/phases/0/objects/0/ref", json!({"name": "a", "key": "b"})),
        (422, manifest, json!("text")),
        (422, &format!("{manifest}/apiVersion"), json!(null)),
        (422, &format!("{manifest}/apiVersion"), json!("a/b/c")),
        (400, &format!("{manifest}/apiVersion"), json!(1)),
        (422, &format!("{manifest}/kind"), json!("")),
        (422, &format!("{manifest}/kind"), json!("a b")),
        (422, &format!("{manifest}/metadata/name"), json!("a/b")),
        (422, &format!("{manifest}/metadata/namespace"), json!("A")),
        (422, &format!("{manifest}/metadata/labels"), json!({"a b": "c"})),
        (400, &format!("{manifest}/metadata/labels"), json!({"a": 1})),
        (
            201,
            &format!("{manifest}/metadata"),
            json!({"name": "a:b", "labels": {}, "creationTimestamp": null}),
        ),
        (
            201,
            &format!("{manifest}/spec"),
            json!({"big": 9007199254740993_i64, "half": 0.5, "none": null, "empty": {}}),
        ),
    ] {
        pair.expect(code, Ask::post(SETS, edited(set("unstored"), field, value)).with("dryRun=All")).await;
    }
    pair.finish();
}

#[tokio::test]
async fn an_entry_is_taken_only_if_its_type_and_its_content_agree() {
    let mut pair = Pair::new().await;
    let (manifest, reference) = (build::config_map("default", "a", "a"), json!({"name": "a", "key": "b"}));
    let fields = [
        ("object", &manifest),
        ("ref", &reference),
        ("inlineManifest", &manifest),
        ("secretRef", &reference),
    ];
    let valid = [(None, 1), (None, 2), (Some("InlineManifest"), 4), (Some("SecretReference"), 8)];
    let create = |entry| {
        Ask::post(SETS, edited(set("unstored"), "spec/phases/0/objects", json!([entry]))).with("dryRun=All")
    };
    for type_ in [None, Some("InlineManifest"), Some("SecretReference"), Some("ObjectSliceRef")] {
        for choice in 0..16 {
            let chosen = fields.iter().enumerate().filter(|(bit, _)| choice >> bit & 1 == 1);
            let entry =
                edited(chosen.map(|(_, (key, value))| (*key, (*value).clone())).collect(), "type", type_);
            pair.expect(if valid.contains(&(type_, choice)) { 201 } else { 422 }, create(entry)).await;
        }
    }
    pair.expect(422, create(build::with_type(json!({"object": edited(manifest, "kind", "")})))).await;
    pair.finish();
}
