use serde_json::{Value, json};

use crate::write::SchemaChange;

fn version(name: &str, field: &Value) -> Value {
    let schema = json!({"type": "object", "properties": {"a": field}});
    json!({"name": name, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}})
}

fn harm(old: Value, new: Value, stored: &Value) -> Vec<String> {
    let [live, next] = [old, new].map(|version| json!({"spec": {"versions": [version]}}));
    let object = json!({"kind": "Widget", "metadata": {"name": "w"}, "a": stored});
    SchemaChange::all(&live, &next).iter().flat_map(|change| change.harm(&object)).collect()
}

#[test]
fn a_narrower_schema_harms_only_the_objects_that_it_no_longer_fits() {
    let (any, preserving) = (json!({}), json!({"x-kubernetes-preserve-unknown-fields": true}));
    let with_b = |more: Value| {
        let mut schema = json!({"properties": {"b": {}}});
        schema.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        schema
    };
    let rule = json!({"x-kubernetes-validations": [{"rule": "self < 3"}, {"rule": "self > oldSelf"}]});
    let set = json!({"x-kubernetes-list-type": "set"});
    for (wide, narrow, spared, harmed, finding) in [
        (with_b(json!({})), any.clone(), json!({}), json!({"b": 1}), ".a.b is removed"),
        (preserving, with_b(json!({})), json!({"b": 1}), json!({"c": 1}), ".a.c is removed"),
        (
            json!({"properties": {"b": {"default": 1}}}),
            any.clone(),
            json!({"b": 1}),
            json!({"b": 2}),
            ".a.b is removed",
        ),
        (
            json!({"type": "number"}),
            json!({"type": "integer"}),
            json!(1),
            json!(1.5),
            ".a is not of the new type integer",
        ),
        (
            with_b(json!({})),
            with_b(json!({"required": ["b"]})),
            json!({"b": 1}),
            json!({}),
            ".a.b is newly required",
        ),
        (json!({"maximum": 10}), json!({"maximum": 9}), json!(9), json!(10), ".a fails the new maximum"),
        (
            json!({"minimum": 0}),
            json!({"minimum": 0, "exclusiveMinimum": true}),
            json!(1),
            json!(0),
            ".a fails the new minimum",
        ),
        (any.clone(), json!({"maxLength": 1}), json!("é"), json!("ab"), ".a fails the new maxLength"),
        (any.clone(), json!({"pattern": "^a+$"}), json!("aa"), json!("ab"), ".a fails the new pattern"),
        (any.clone(), json!({"items": {"enum": [1]}}), json!([1]), json!([1, 2]), ".a[1] fails the new enum"),
        (any.clone(), set, json!([1, 2]), json!([1, 1]), ".a fails the new x-kubernetes-list-type"),
        (
            any.clone(),
            json!({"oneOf": [{"maximum": 5}, {"minimum": 5}]}),
            json!(4),
            json!(5),
            ".a fails the new oneOf",
        ),
        (any.clone(), rule, json!(2), json!(3), r#".a fails the new rule "self < 3""#),
    ] {
        assert_eq!(harm(version("v1", &wide), version("v1", &narrow), &harmed), [finding]);
        assert_eq!(harm(version("v1", &wide), version("v2", &narrow), &harmed), [finding]);
        assert_eq!(harm(version("v1", &wide), version("v1", &narrow), &spared), [""; 0], "{narrow}");
    }
}

#[test]
fn what_was_invalid_before_and_what_a_default_fills_in_are_no_harm() {
    let (old, new) = (json!({"maximum": 5}), json!({"maximum": 4}));
    assert_eq!(harm(version("v1", &old), version("v1", &new), &json!(6)), [""; 0]);
    let defaulted = json!({"required": ["b"], "properties": {"b": {"default": 1}}});
    assert_eq!(harm(version("v1", &json!({})), version("v1", &defaulted), &json!({})), [""; 0]);
}
