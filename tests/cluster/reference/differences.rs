//! Where we differ from the reference on purpose. `docs/api.md` lists the same.

use serde_json::{Value, json};

use super::{
    cases::{condition, phases, set, with_set},
    pair::{Answer, Ask, DEPLOYMENTS, Pair, SETS, edited},
};
use crate::harness::build::{self, config_map, phase};

const MANIFEST: &str = "spec/phases/0/objects/0/object";

impl Pair {
    /// Expects our code and the reference's, and our answer to contain `text`.
    async fn differ(&mut self, codes: (u16, u16), text: &str, ask: Ask) {
        let (ours, reference) = self.both(&ask.with("dryRun=All")).await;
        let said = format!("{} {}", ours.body["message"].as_str().unwrap_or(""), ours.warnings.concat());
        if (ours.code, reference.code) != codes || !said.contains(text) {
            let theirs = &reference.body["message"];
            self.departures.push(format!(
                "expected {codes:?} and {text:?}: {} {said}; {} {theirs}",
                ours.code, reference.code
            ));
        }
    }
}

#[tokio::test]
async fn immutability_is_exact() {
    let (mut pair, path) = with_set("exact").await;
    let [first, second] = phases();
    pair.differ(
        (422, 200),
        "phases is immutable",
        Ask::merge(&path, json!({"spec": {"phases": [second, first]}})),
    )
    .await;

    let mut unborn = set("unborn");
    unborn.pointer_mut(&format!("/{MANIFEST}/metadata")).unwrap()["creationTimestamp"] = Value::Null;
    let apply = Ask::apply(format!("{SETS}/unborn-1"), "a", unborn);
    pair.both(&apply).await;
    pair.differ((200, 422), "", apply).await;
    pair.finish();
}

#[tokio::test]
async fn a_set_needs_no_group() {
    let mut pair = Pair::new().await;
    pair.differ((201, 422), "", Ask::post(SETS, edited(set("unstored"), "spec/group", Value::Null))).await;
    pair.finish();
}

#[tokio::test]
async fn limits_are_larger() {
    let mut pair = Pair::new().await;
    let post = |phases: Vec<Value>| Ask::post(SETS, build::set("unstored", 1, phases));
    let empty_phases = |count| (0..count).map(|index| phase(&format!("p{index}"), [])).collect();
    let objects =
        |count| vec![phase("only", (0..count).map(|index| config_map("default", &format!("c{index}"), "")))];
    pair.differ((201, 422), "", post(empty_phases(64))).await;
    pair.differ((422, 422), "at most 64 items", post(empty_phases(65))).await;
    pair.differ((201, 422), "", post(objects(1_000))).await;
    pair.differ((422, 422), "at most 1000 items", post(objects(1_001))).await;
    pair.differ(
        (201, 413),
        "",
        post(vec![phase("only", [config_map("default", "a", &"a".repeat(4 << 20))])]),
    )
    .await;
    let last_applied = json!({objectset_openapi::keys::LAST_APPLIED: "a".repeat(300 << 10)});
    pair.differ(
        (201, 422),
        "",
        Ask::post(SETS, edited(set("unstored"), "metadata/annotations", last_applied)),
    )
    .await;
    pair.finish();
}

#[tokio::test]
async fn mistakes_are_refused_on_write() {
    let mut pair = Pair::new().await;
    let post = |field: &str, value: Value| Ask::post(SETS, edited(set("unstored"), field, value));
    let owners = json!([{"apiVersion": "v1", "kind": "Node", "name": "a", "uid": "1"}]);
    for (field, value) in [
        ("name", Value::Null),
        ("uid", json!("1")),
        ("resourceVersion", json!("1")),
        ("generateName", json!("a-")),
        ("ownerReferences", owners),
    ] {
        let ask = post(&format!("{MANIFEST}/metadata/{field}"), value);
        pair.differ((422, 201), &format!("objects[0].object.metadata.{field}"), ask).await;
    }
    let twice = post(&format!("{MANIFEST}/metadata/name"), json!("second"));
    pair.differ((422, 201), "is also at spec.phases[0].objects[0].object", twice).await;
    let probe = |labels: Value, rule: &str| {
        let assertion = json!({"type": "CEL", "cel": {"rule": rule, "message": "m"}});
        let selector = json!({"type": "Label", "label": {"matchLabels": labels}});
        post("spec/progressionProbes", json!([{"selector": selector, "assertions": [assertion]}]))
    };
    pair.differ((422, 201), "selector.label.matchLabels", probe(json!({"a b": "c"}), "true")).await;
    pair.differ((422, 201), "cel.rule", probe(json!({"a": "b"}), "self.(")).await;
    for field in ["labels", "annotations"] {
        let path = format!("spec/template/metadata/{field}");
        let deployment = edited(build::deployment("unstored", phases()), &path, json!({"a b": "c"}));
        pair.differ((422, 201), &path.replace('/', "."), Ask::post(DEPLOYMENTS, deployment)).await;
    }
    pair.differ(
        (201, 201),
        "whoever can read this object",
        post(&format!("{MANIFEST}/kind"), json!("Secret")),
    )
    .await;
    pair.finish();
}

#[tokio::test]
async fn a_clients_mistake_is_never_a_server_error_and_strict_always_means_400() {
    let (mut pair, path) = with_set("mistake").await;
    let apply = |field: &str, value: Value| {
        Ask::apply(&path, "a", edited(set("mistake"), field, value)).with("force=true")
    };
    let (strict, unknown) = ("fieldValidation=Strict", r#"unknown field "spec.phase""#);
    let add = json!([{"op": "add", "path": "/spec/phase", "value": 1}]);
    pair.differ((400, 422), unknown, Ask::merge(&path, json!({"spec": {"phase": 1}})).with(strict)).await;
    pair.differ((400, 422), unknown, Ask::json_patch(&path, add).with(strict)).await;
    pair.differ((400, 500), unknown, apply("spec/phase", json!(1)).with(strict)).await;
    pair.differ((200, 500), "spec.phase", apply("spec/phase", json!(1))).await;
    pair.differ((422, 500), "spec.revision", apply("spec/revision", json!("one"))).await;
    pair.differ((422, 500), "spec.phases[1]", apply("spec/phases/1/name", json!("first"))).await;
    pair.differ((400, 500), "invalid resource version", Ask::get(&path).with("resourceVersion=x")).await;
    pair.differ((400, 500), "DeleteOptions", Ask::delete(&path, "{")).await;
    let as_list = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";
    pair.differ((406, 500), "", Ask::get(&path).accept(as_list)).await;
    // The reference blames a field called `patch`.
    pair.differ(
        (422, 422),
        "metadata.labels.a",
        Ask::merge(&path, json!({"metadata": {"labels": {"a": 1}}})),
    )
    .await;
    pair.finish();
}

#[tokio::test]
async fn routes_are_those_of_a_built_in_api() {
    let (mut pair, path) = with_set("routes").await;
    pair.differ((405, 409), "", Ask::post(&path, set("routes"))).await;
    pair.differ((405, 400), "", Ask::put(SETS, set("routes"))).await;
    pair.differ((405, 405), "", Ask::delete(format!("{path}/status"), "")).await;
    pair.differ((404, 404), "", Ask::get(format!("{path}/scale"))).await;
    pair.finish();
}

#[tokio::test]
async fn a_merge_patch_keeps_the_nulls_in_a_manifest() {
    let mut pair = Pair::new().await;
    let mut nulled = set("nulled");
    nulled.pointer_mut(&format!("/{MANIFEST}")).unwrap()["data"] = Value::Null;
    pair.expect(201, Ask::post(SETS, &nulled)).await;
    pair.differ((200, 422), "", Ask::merge(format!("{SETS}/nulled-1"), nulled)).await;
    pair.finish();
}

/// An apply took the last entry out of a list or map that stays, and the reference made that a `null`.
pub fn refuses_an_emptied_field(ours: &Answer, reference: &Answer) -> bool {
    let blames_null = |answer: &Answer| {
        answer.body["message"].as_str().is_some_and(|message| message.contains(r#"Invalid value: "null""#))
    };
    reference.code == 422 && blames_null(reference) && [200, 422].contains(&ours.code) && !blames_null(ours)
}

#[tokio::test]
async fn an_apply_may_remove_the_last_entry() {
    let (mut pair, path) = with_set("emptied").await;
    let path = format!("{path}/status");
    let bare = edited(set("emptied"), "spec", Value::Null);
    let with_conditions = |conditions: Value| edited(bare.clone(), "status/conditions", conditions);
    pair.expect(200, Ask::merge(&path, with_conditions(json!([])))).await;
    pair.expect(200, Ask::apply(&path, "a", with_conditions(json!([condition("Ready", "True")])))).await;
    let (ours, reference) = pair.both(&Ask::apply(&path, "a", &bare)).await;
    assert!(refuses_an_emptied_field(&ours, &reference), "{ours:?}\n{reference:?}");
    assert_eq!((ours.code, &ours.body["status"]), (200, &json!({"observedGeneration": 0})));
    pair.finish();
}

/// A dry run would lift the garbage collector's finalizer and so remove the object.
pub fn answers_dry_removal_with_an_object(ask: &Ask, ours: &Answer, reference: &Answer) -> bool {
    !ask.is_stored()
        && (ours.code, reference.code) == (200, 200)
        && ours.body["kind"] == "Status"
        && reference.body["kind"] != "Status"
        && reference.body["metadata"]["finalizers"].as_array().is_none_or(Vec::is_empty)
}

#[tokio::test]
async fn a_dry_run_of_a_deletion_answers_as_the_deletion_does() {
    let (mut pair, path) = with_set("lifted").await;
    pair.expect(200, Ask::merge(&path, json!({"metadata": {"finalizers": ["orphan"]}}))).await;
    let dry_run = Ask::delete(&path, json!({"propagationPolicy": "Background", "dryRun": ["All"]}));
    let (ours, reference) = pair.both(&dry_run).await;
    assert!(answers_dry_removal_with_an_object(&dry_run, &ours, &reference), "{ours:?}\n{reference:?}");
    assert_eq!(
        ours.body,
        pair.expect(200, Ask::delete(&path, json!({"propagationPolicy": "Background"}))).await
    );
    pair.finish();
}
