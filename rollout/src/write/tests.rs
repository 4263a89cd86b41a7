use objectset_openapi::{RawJson, keys};
use serde_json::{Value, json};

use crate::{
    base::items,
    desired::Manifest,
    write::{Apply, ApplyOptions, Impact, Migration, complaint, fields},
};

const OURS: &str = keys::FIELD_MANAGER;

pub fn manifest(json: &str) -> Manifest {
    Manifest::parse(RawJson::parse(json).unwrap()).unwrap()
}

pub fn apply_of(json: &str) -> Apply {
    let (manifest, options) = (manifest(json), ApplyOptions::default());
    Apply {
        manifest,
        group: "g".into(),
        revision: 2,
        owners: vec![],
        target: None,
        dry_run: false,
        repair: false,
        options,
    }
}

fn object(kind: &str, rest: Value) -> Value {
    let (api_version, kind) = kind.rsplit_once('/').unwrap();
    let mut object = json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "n"}});
    fields::merge(&mut object, &rest);
    object
}

fn apply(kind: &str, rest: Value) -> Apply {
    apply_of(&object(kind, rest).to_string())
}

/// A live object with these managers and their sets of fields.
fn managed(mut object: Value, managers: &[(&str, Value)]) -> Value {
    let entry = |(manager, set): &(&str, Value)| {
        let operation = if *manager == OURS { "Apply" } else { "Update" };
        json!({"manager": manager, "operation": operation, "apiVersion": "v1", "fieldsV1": set})
    };
    object["metadata"]["managedFields"] = managers.iter().map(entry).collect();
    object
}

fn body(json: &str) -> String {
    apply_of(json).body(None).unwrap()
}

#[test]
fn the_body_has_our_marks_and_nothing_that_the_server_sets() {
    let body = body(
        r#"{"apiVersion":"v1","kind":"Secret","status":{},"data":{"a":"YQ==","b":"YQ=="},"stringData":{"b":"b"},
                "metadata":{"name":"n","uid":"u","creationTimestamp":null,"labels":null}}"#,
    );
    let expected = json!({"apiVersion": "v1", "kind": "Secret", "data": {"a": "YQ==", "b": "Yg=="}, "metadata": {
        "name": "n", "resourceVersion": "1", "ownerReferences": [],
        "labels": {keys::OWNER_NAME: "g"}, "annotations": {keys::REVISION: "2"},
    }});
    assert_eq!(serde_json::from_str::<Value>(&body).unwrap(), expected);
}

#[test]
fn numbers_and_rare_characters_survive() {
    let body = body(
        r#"{"apiVersion":"a/v1","kind":"K","metadata":{"name":"n"},"x":[123456789012345678901234567890,"\u0085é"]}"#,
    );
    assert!(body.contains(r#"[123456789012345678901234567890,"\u0085é"]"#), "{body}");
}

#[test]
fn an_ignored_field_is_written_only_when_its_manifest_changes() {
    let hook = |bundle: &str| json!({"spec": {"caBundle": bundle, "other": 1}});
    let live = managed(hook("theirs"), &[("injector", json!({"f:spec": {"f:caBundle": {}}}))]);
    let mut write = apply("a/v1/Hook", hook("first"));
    assert_eq!(write.object(None).unwrap()["spec"]["caBundle"], "first");
    assert_eq!(write.object(Some(&live)).unwrap()["spec"], json!({"other": 1}));
    write.options.previous = Some(write.manifest.clone());
    assert_eq!(write.object(Some(&live)).unwrap()["spec"], json!({"other": 1}));
    write.manifest = apply("a/v1/Hook", hook("second")).manifest;
    assert_eq!(write.object(Some(&live)).unwrap()["spec"]["caBundle"], "second");
}

#[test]
fn an_ignored_field_in_an_atomic_list_keeps_its_live_value_wherever_its_item_is() {
    let annotations = json!({keys::IGNORE: "/list/*/mode"});
    let list = json!([{"name": "a", "mode": 1}, {"name": "new", "mode": 1}, {"name": "b", "mode": 1}]);
    let write = apply("a/v1/Thing", json!({"metadata": {"annotations": annotations}, "list": list}));
    let live = json!({"list": [{"name": "b", "mode": 3}, {"name": "a", "mode": 2}]});
    let object = write.object(Some(&managed(live, &[("operator", json!({"f:list": {}}))]))).unwrap();
    assert_eq!(Vec::from_iter(items(&object["list"]).iter().map(|item| &item["mode"])), [2, 1, 3]);
}

#[test]
fn an_adoption_takes_the_installers_fields_but_for_replicas_and_the_wish_to_keep() {
    let annotations = json!({"f:annotations": {"f:helm.sh/resource-policy": {}}});
    let helms = json!({"f:metadata": annotations, "f:spec": {"f:replicas": {}, "f:paused": {}}});
    let controllers = json!({"f:spec": {"f:other": {}}});
    let live = managed(json!({}), &[("helm", helms), ("kube-controller-manager", controllers.clone())]);
    let mut write = apply("apps/v1/Deployment", json!({"spec": {}}));
    assert_eq!(write.takeover(&live), None);

    write.options.adopts = true;
    let patch = write.takeover(&live).unwrap();
    let sets: Vec<_> =
        items(&patch["metadata"]["managedFields"]).iter().map(|each| each["fieldsV1"].clone()).collect();
    let left = json!({"f:metadata": annotations, "f:spec": {"f:replicas": {}}});
    assert_eq!(sets, [left, controllers, json!({"f:spec": {"f:paused": {}}})]);
    assert_eq!(write.takeover(&patch), None);
}

#[test]
fn only_a_field_that_is_not_declared_is_cleared_out_of_the_way() {
    let write = apply(
        "apps/v1/Deployment",
        json!({"spec": {"strategy": {"type": "Recreate"}, "selector": {"a": 2}}}),
    );
    let spec = json!({"strategy": {"type": "RollingUpdate", "rollingUpdate": {}}, "selector": {"a": 1}});
    let cleared = |blamed: &[&str]| write.without_leftovers(&json!({"spec": spec}), blamed);
    assert_eq!(
        cleared(&["spec.strategy.rollingUpdate"]).unwrap()["spec"]["strategy"],
        json!({"type": "Recreate"})
    );
    for blamed in [&["spec.strategy.rollingUpdate", "spec.selector"][..], &["spec"], &["spec.x[9].y"], &[]] {
        assert_eq!(cleared(blamed), None, "{blamed:?}");
    }
}

#[test]
fn a_rewrite_removes_what_was_ours_and_leaves_what_is_not() {
    let live = json!({"data": {"dropped": 1, "theirs": 1, "kept": 1}});
    let live = managed(live, &[(OURS, json!({"f:data": {"f:dropped": {}, "f:kept": {}}}))]);
    let object = apply("a/v1/Thing", json!({"data": {"kept": 2}})).rewritten(Some(&live)).unwrap();
    assert_eq!(object["data"], json!({"theirs": 1, "kept": 2}));
}

#[test]
fn a_replacement_is_weighed_by_what_it_would_interrupt_or_lose() {
    let impact =
        |kind, declared, live: Value| apply(kind, declared).refusal(String::new(), &live).unwrap().impact;
    let set = |spec: Value| {
        impact("apps/v1/StatefulSet", json!({"spec": {"selector": "a"}}), json!({"spec": spec}))
    };
    assert_eq!(impact("storage.k8s.io/v1/StorageClass", json!({}), json!({})), Impact::None);
    assert_eq!(impact("example.com/v1/NodeClass", json!({}), json!({})), Impact::Interrupts);
    assert_eq!(set(json!({"selector": "a"})), Impact::KeepsDependents);
    assert_eq!(set(json!({"selector": "b"})), Impact::Interrupts);
    assert!(matches!(set(json!({"selector": "a", "replicas": 3})), Impact::Loses(_)));
    let deletes_claims =
        json!({"selector": "b", "persistentVolumeClaimRetentionPolicy": {"whenDeleted": "Delete"}});
    assert!(matches!(set(deletes_claims), Impact::Loses(_)));
    let filled_in =
        managed(json!({"data": {"key": "eA=="}}), &[("operator", json!({"f:data": {"f:key": {}}}))]);
    assert!(matches!(impact("v1/Secret", json!({}), filled_in), Impact::Loses(_)));
}

#[test]
fn a_complaint_keeps_the_reason_and_drops_the_value() {
    let huge = format!("Invalid value: {{{}}}: field is immutable", "a: b, ".repeat(500));
    assert_eq!(complaint("spec.template", &huge), "spec.template: field is immutable");
    assert_eq!(complaint("spec", "Forbidden: no updates\n- a diff"), "spec: no updates");
}

#[test]
fn a_migration_moves_to_a_version_that_exists_if_one_stays() {
    let definition = |versions: &[&str], storage: &str| {
        let version = |name: &&str| json!({"name": name, "served": true, "storage": *name == storage});
        json!({"spec": {"versions": Value::from_iter(versions.iter().map(version))}, "status": {"storedVersions": ["v1"]}})
    };
    let mut live = definition(&["v1", "v2"], "v1");
    assert!(Migration::of(&live, &definition(&["v1", "v3"], "v3")).is_none());
    assert_eq!(Migration::of(&live, &definition(&["v3"], "v3")).unwrap().version(), "v3");
    let declared = definition(&["v2", "v3"], "v3");
    let migration = Migration::of(&live, &declared).unwrap();
    assert!(migration.version() == "v2" && migration.bookmark().is_none());

    let prepared = migration.prepared();
    fields::merge(&mut live, &prepared);
    assert_eq!(live["spec"], definition(&["v1", "v2"], "v2")["spec"]);
    assert_eq!(Migration::of(&live, &declared).unwrap().bookmark().unwrap().rewritten, 0);
}
