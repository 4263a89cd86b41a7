//! Written cases for every verb, patch type, selector and error.

use serde_json::{Value, json};

use super::pair::{Ask, DEPLOYMENTS, Pair, SETS, edited};
use crate::harness::build::{self, API_VERSION, config_map, phase};

pub fn phases() -> [Value; 2] {
    ["first", "second"].map(|name| phase(name, [config_map("default", name, "text")]))
}

pub fn set(group: &str) -> Value {
    build::set(group, 1, phases())
}

pub fn condition(type_: &str, status: &str) -> Value {
    let time = "2026-01-02T12:00:00Z";
    json!({"type": type_, "status": status, "reason": "Why", "message": "", "lastTransitionTime": time})
}

/// Creates revision 1 of a group on both sides, and returns its path.
pub async fn with_set(group: &str) -> (Pair, String) {
    let mut pair = Pair::new().await;
    pair.expect(201, Ask::post(SETS, set(group))).await;
    (pair, format!("{SETS}/{group}-1"))
}

#[tokio::test]
async fn create_and_get() {
    let (mut pair, path) = with_set("create").await;
    pair.expect(409, Ask::post(SETS, set("create"))).await;
    for suffix in ["", "/status", "?resourceVersion=$VERSION"] {
        pair.expect(200, Ask::get(format!("{path}{suffix}"))).await;
    }
    for absent in ["absent-1", "absent-1/status"] {
        pair.expect(404, Ask::get(format!("{SETS}/{absent}"))).await;
    }

    let dry = |object| Ask::post(SETS, object).with("dryRun=All");
    pair.expect(409, dry(set("create"))).await;
    for (code, field, value) in [
        (201, "status", json!({"totalObjects": 3})),
        (201, "metadata/uid", json!("chosen")),
        (201, "metadata/generation", json!(7)),
        (201, "metadata/namespace", json!("default")),
        (201, "metadata/deletionTimestamp", json!("2026-01-02T12:00:00Z")),
        (201, "metadata/finalizers", json!(["plain", "test/qualified"])),
        (201, "metadata/labels", json!({})),
        (400, "metadata/labels", json!({"a": 1})),
        (400, "apiVersion", json!("apps/v1")),
        (400, "apiVersion", json!(null)),
        (400, "kind", json!(null)),
        (422, "kind", json!("clusterobjectset")),
    ] {
        pair.expect(code, dry(edited(set("dry"), field, value))).await;
    }
    pair.expect(404, Ask::get(format!("{SETS}/dry-1"))).await;
    for body in ["", "{", "[]", "null", "\"text\""] {
        pair.expect(400, Ask::post(SETS, body)).await;
    }
    for query in ["dryRun=Some", "fieldValidation=Loose", &format!("fieldManager={}", "m".repeat(129))] {
        pair.expect(422, Ask::post(SETS, set("dry")).with(query)).await;
    }
    pair.expect(415, Ask::new("POST", SETS, "text/plain", set("dry"))).await;
    pair.expect(201, Ask::post(DEPLOYMENTS, build::deployment("create", phases()))).await;
    pair.finish();
}

#[tokio::test]
async fn media_types() {
    let (mut pair, path) = with_set("media").await;
    let yaml = objectset_openapi::yaml::from_json(&set("yaml").to_string()).unwrap();
    for body in [yaml.clone(), format!("\u{feff}# A comment\r\n---\r\n{}", yaml.replace('\n', "\r\n"))] {
        pair.expect(201, Ask::new("POST", SETS, "application/yaml", body).with("dryRun=All")).await;
    }
    pair.expect(400, Ask::new("POST", SETS, "application/yaml", "a: [")).await;
    for (code, accept) in [
        (200, "application/yaml"),
        (200, "*/*"),
        (200, "application/vnd.kubernetes.protobuf, application/json"),
        (200, "application/yaml;q=0.5, application/json"),
        (200, "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"),
        (406, "application/json;as=Table;g=meta.k8s.io;v=v9"),
        (406, "text/html"),
    ] {
        pair.expect(code, Ask::get(&path).accept(accept)).await;
    }
    let list = Ask::get(SETS).with("fieldSelector=spec.group%3Dmedia");
    for accept in ["application/yaml", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"] {
        pair.expect(200, list.clone().accept(accept)).await;
    }
    pair.finish();
}

#[tokio::test]
async fn update() {
    let (mut pair, path) = with_set("update").await;
    let status = format!("{path}/status");
    let current = |field: &str, value: Value| {
        edited(edited(set("update"), "metadata/resourceVersion", "$VERSION"), field, value)
    };
    let noon = json!("2026-01-02T12:00:00Z");
    for (code, target, field, value) in [
        (200, &path, "metadata/labels", json!({"a": "b"})),
        (200, &path, "metadata/labels", json!({"a": "b"})),
        (200, &path, "spec/progressDeadlineMinutes", json!(5)),
        (200, &path, "status", json!({"totalObjects": 1})),
        (200, &path, "metadata/uid", json!("$UID")),
        (200, &path, "metadata/generation", json!(9)),
        (200, &path, "metadata/creationTimestamp", noon.clone()),
        (422, &path, "metadata/deletionTimestamp", noon.clone()),
        (422, &path, "metadata/resourceVersion", json!(null)),
        (409, &path, "metadata/resourceVersion", json!("$STALE")),
        (409, &path, "metadata/uid", json!("other")),
        (400, &path, "metadata/name", json!("other-1")),
        (422, &path, "spec/group", json!("other")),
        (422, &path, "spec/revision", json!(2)),
        (422, &path, "spec/collisionProtection", json!("None")),
        (422, &path, "spec/phases/0/objects/0/object/data/text", json!("other")),
        (200, &status, "spec/progressDeadlineMinutes", json!(6)),
        (200, &status, "metadata/labels", json!({"c": "d"})),
        (409, &status, "metadata/resourceVersion", json!("$STALE")),
        (200, &status, "status", json!({"completedAt": noon, "conditions": [condition("Ready", "True")]})),
        (422, &status, "status", json!({"completedAt": "2026-01-02T12:00:01Z"})),
        (422, &status, "status", json!({})),
        (200, &path, "metadata/managedFields", json!([])),
        (200, &path, "metadata/managedFields", json!([{}])),
        (200, &path, "spec/lifecycleState", json!("Archived")),
        (422, &path, "spec/lifecycleState", json!("Active")),
    ] {
        pair.expect(code, Ask::put(target, current(field, value))).await;
    }
    pair.expect(404, Ask::put(format!("{SETS}/absent-1"), current("metadata/name", json!("absent-1")))).await;
    pair.finish();
}

#[tokio::test]
async fn merge_patch() {
    let (mut pair, path) = with_set("merge").await;
    for (code, patch) in [
        (200, json!({"metadata": {"labels": {"a": "b", "c": "d"}}})),
        (200, json!({"metadata": {"labels": {"a": null, "e": null}}})),
        (200, json!({})),
        (200, json!({"spec": {"progressDeadlineMinutes": 3}, "status": {"totalObjects": 1}})),
        (200, json!({"spec": {"phases": phases()}})),
        (200, json!({"metadata": {"resourceVersion": "$VERSION", "labels": null}})),
        (409, json!({"metadata": {"resourceVersion": "$STALE", "labels": {"a": "b"}}})),
        (422, json!({"metadata": {"uid": "other"}})),
        (400, json!({"metadata": {"name": "other-1"}})),
        (422, json!({"spec": null})),
        (422, json!({"spec": {"revision": "one"}})),
        (400, json!([])),
    ] {
        pair.expect(code, Ask::merge(&path, patch)).await;
    }
    let status = format!("{path}/status");
    let digests = json!({"status": {"observedPhases": [{"name": "first", "digest": "sha256:01"}]}});
    pair.expect(200, Ask::merge(&status, &digests).with("dryRun=All")).await;
    pair.expect(200, Ask::merge(&status, &digests)).await;
    pair.expect(422, Ask::merge(&status, json!({"status": {"observedPhases": null}}))).await;
    pair.expect(400, Ask::merge(&path, "{")).await;
    pair.expect(422, Ask::merge(&path, "{}").with("force=true")).await;
    pair.expect(404, Ask::merge(format!("{SETS}/absent-1"), "{}")).await;
    pair.expect(415, Ask::new("PATCH", &path, "application/strategic-merge-patch+json", "{}")).await;

    // More than ten managers that only update are folded into one entry.
    for manager in 'a'..='l' {
        let patch = json!({"metadata": {"labels": {manager.to_string(): "set"}}});
        pair.expect(200, Ask::merge(&path, patch).with(&format!("fieldManager=x{manager}"))).await;
    }

    pair.expect(201, Ask::post(DEPLOYMENTS, build::deployment("merge", phases()))).await;
    let manifest = json!({"apiVersion": "v1", "kind": "Thing", "metadata": {"name": "a"}, "spec": {"a": 1}});
    let patch = json!({"spec": {"revisionHistoryLimit": null, "template": {"spec": {"phases": [phase("only", [manifest])]}}}});
    pair.expect(200, Ask::merge(format!("{DEPLOYMENTS}/merge"), patch)).await;
    pair.finish();
}

#[tokio::test]
async fn json_patch() {
    let (mut pair, path) = with_set("patch").await;
    let text = "/spec/phases/0/objects/0/object/data/text";
    for (code, patch) in [
        (200, json!([{"op": "add", "path": "/metadata/labels", "value": {"a/b": "c"}}])),
        (200, json!([{"op": "copy", "from": "/metadata/labels/a~1b", "path": "/metadata/labels/d"}])),
        (200, json!([{"op": "move", "from": "/metadata/labels/d", "path": "/metadata/labels/e"}])),
        (200, json!([{"op": "replace", "path": "/metadata/labels/e", "value": "f"}])),
        (
            200,
            json!([{"op": "test", "path": text, "value": "text"}, {"op": "remove", "path": "/metadata/labels/e"}]),
        ),
        (
            200,
            json!([{"op": "add", "path": "/metadata/finalizers", "value": []}, {"op": "add", "path": "/metadata/finalizers/-", "value": "test/a"}]),
        ),
        (200, json!([{"op": "replace", "path": text, "value": "text"}])),
        (200, json!([])),
        (422, json!([{"op": "replace", "path": text, "value": "other"}])),
        (422, json!([{"op": "test", "path": text, "value": "other"}])),
        (422, json!([{"op": "remove", "path": "/metadata/labels/absent"}])),
        (422, json!([{"op": "add", "path": "/metadata/finalizers/5", "value": "test/b"}])),
        (422, json!([{"op": "add", "path": "/absent/below", "value": 1}])),
        (422, json!([{"op": "jump", "path": "/spec"}])),
        (409, json!([{"op": "replace", "path": "/metadata/resourceVersion", "value": "$STALE"}])),
        (400, json!({})),
        (413, Value::from(vec![json!({"op": "test", "path": "/spec/revision", "value": 1}); 10_001])),
    ] {
        pair.expect(code, Ask::json_patch(&path, patch)).await;
    }
    let count = json!([{"op": "add", "path": "/status/totalObjects", "value": 2}]);
    pair.expect(200, Ask::json_patch(format!("{path}/status"), count)).await;
    pair.finish();
}

#[tokio::test]
async fn apply() {
    let mut pair = Pair::new().await;
    let (path, status) = (format!("{DEPLOYMENTS}/apply"), format!("{DEPLOYMENTS}/apply/status"));
    let with = |names: &[&str]| build::deployment("apply", names.iter().map(|name| phase(name, [])));
    let bare =
        json!({"apiVersion": API_VERSION, "kind": "ClusterObjectDeployment", "metadata": {"name": "apply"}});
    let only = |field: &str, value: Value| edited(bare.clone(), field, value);
    let limit = |value: i64| only("spec/revisionHistoryLimit", value.into());
    let ready = |value| only("status/conditions", json!([condition("Ready", value)]));
    for (code, ask) in [
        (404, Ask::apply(&status, "a", ready("True"))),
        (409, Ask::apply(&path, "a", edited(with(&["x"]), "metadata/uid", "other"))),
        (201, Ask::apply(&path, "a", with(&["x", "y"])).with("dryRun=All")),
        (201, Ask::apply(&path, "a", with(&["x", "y"]))),
        (200, Ask::apply(&path, "a", with(&["x", "y"]))),
        (200, Ask::apply(&path, "b", with(&["z", "y"]))),
        (200, Ask::apply(&path, "a", with(&["y", "w", "x"]))),
        (200, Ask::apply(&path, "a", with(&["w"]))),
        (200, Ask::apply(&path, "a", edited(with(&["w"]), "spec/revisionHistoryLimit", 1))),
        (409, Ask::apply(&path, "c", limit(2))),
        (200, Ask::apply(&path, "c", limit(1))),
        (200, Ask::apply(&path, "c", limit(2)).with("force=true")),
        (200, Ask::apply(&path, "c", bare.clone())),
        (409, Ask::apply(&path, "c", only("spec/template/spec/collisionProtection", "None".into()))),
        (409, Ask::apply(&path, "c", only("metadata/resourceVersion", "$STALE".into()))),
        (422, Ask::apply(&path, "c", limit(51))),
        (400, Ask::apply(&path, "c", only("metadata/name", "other".into()))),
        (400, Ask::apply(&path, "c", only("kind", "Other".into()))),
        (400, Ask::apply(&path, "c", only("metadata/managedFields", json!([{"manager": "a"}])))),
        (422, Ask::apply(&path, "", bare.clone())),
        (200, Ask::apply(&path, "c", ready("True"))),
        (200, Ask::apply(&status, "a", ready("True"))),
        (409, Ask::apply(&status, "b", ready("False"))),
        (200, Ask::apply(&status, "b", edited(ready("True"), "metadata/labels", json!({"a": "b"})))),
        (200, Ask::apply(&status, "a", limit(9))),
        (200, Ask::merge(&path, json!({"metadata": {"managedFields": [{}]}}))),
        (409, Ask::apply(&path, "a", limit(9))),
        (200, Ask::apply(&path, "a", limit(9)).with("force=true")),
    ] {
        pair.expect(code, ask).await;
    }
    pair.finish();
}

#[tokio::test]
async fn the_move_from_client_side_apply() {
    let mut pair = Pair::new().await;
    let path = format!("{DEPLOYMENTS}/moved");
    let limited =
        |limit: i64| edited(build::deployment("moved", phases()), "spec/revisionHistoryLimit", limit);
    let annotations = json!({objectset_openapi::keys::LAST_APPLIED: limited(1).to_string()});
    let created = Ask::post(DEPLOYMENTS, edited(limited(1), "metadata/annotations", annotations));
    pair.expect(201, created.with("fieldManager=kubectl-client-side-apply")).await;
    pair.expect(409, Ask::apply(&path, "other", limited(2))).await;
    pair.expect(200, Ask::apply(&path, "kubectl", limited(2))).await;
    pair.finish();
}

#[tokio::test]
async fn field_validation() {
    let (mut pair, path) = with_set("fields").await;
    let misspelt = |group| {
        let fields =
            ["spec/phase", "metadata/lables", "spec/phases/0/objects/0/object/metadata/nme", "extra"];
        fields.iter().fold(set(group), |set, field| edited(set, field, 1))
    };
    let repeated = set("strict").to_string().replace(r#""revision":1"#, r#""revision":2,"revision":1"#);
    for (mode, created, changed) in [("Strict", 400, 400), ("Warn", 201, 200), ("Ignore", 201, 200)] {
        let query = format!("dryRun=All&fieldValidation={mode}");
        pair.expect(created, Ask::post(SETS, misspelt("strict")).with(&query)).await;
        pair.expect(created, Ask::post(SETS, &repeated).with(&query)).await;
        pair.expect(created, Ask::new("POST", SETS, "application/yaml", misspelt("strict")).with(&query))
            .await;
        pair.expect(
            changed,
            Ask::put(&path, edited(misspelt("fields"), "metadata/resourceVersion", "$VERSION")).with(&query),
        )
        .await;
    }
    pair.expect(200, Ask::merge(&path, r#"{"spec": {"phase": 1}, "metadata": {}, "metadata": {}}"#)).await;
    pair.expect(200, Ask::json_patch(&path, json!([{"op": "add", "path": "/spec/phase", "value": 1}]))).await;
    pair.finish();
}

#[tokio::test]
async fn delete() {
    let (mut pair, path) = with_set("delete").await;
    let options = |options: Value| Ask::delete(&path, options);
    let finalizers = |names: &[&str]| Ask::merge(&path, json!({"metadata": {"finalizers": names}}));
    for (code, ask) in [
        (409, options(json!({"preconditions": {"uid": "other"}}))),
        (409, options(json!({"preconditions": {"resourceVersion": "1"}}))),
        (422, options(json!({"propagationPolicy": "Sideways"}))),
        (422, options(json!({"propagationPolicy": "Orphan", "orphanDependents": true}))),
        (200, options(json!({"dryRun": ["All"]}))),
        (200, options(json!({"dryRun": ["All"], "propagationPolicy": "Foreground"}))),
        (
            200,
            options(
                json!({"apiVersion": "v1", "kind": "DeleteOptions", "preconditions": {"uid": "$UID", "resourceVersion": "$VERSION"}}),
            ),
        ),
        (404, options(json!({}))),
        (201, Ask::post(SETS, edited(set("delete"), "metadata/finalizers", json!(["test/a"])))),
        (200, Ask::delete(&path, "").with("propagationPolicy=Foreground")),
        (200, Ask::delete(&path, "")),
        (
            200,
            options(
                json!({"apiVersion": "meta.k8s.io/v1", "kind": "DeleteOptions", "propagationPolicy": "Orphan"}),
            ),
        ),
        (409, Ask::post(SETS, set("delete"))),
        (422, finalizers(&["test/a", "test/b"])),
        (202, options(json!({"orphanDependents": false}))),
        (200, finalizers(&[])),
        (404, Ask::get(&path)),
    ] {
        pair.expect(code, ask).await;
    }
    pair.finish();
}

#[tokio::test]
async fn lists_selectors_and_collections() {
    let mut pair = Pair::new().await;
    let labels = [json!({}), json!({"tier": "a"}), json!({"tier": "b", "rank": "2"}), json!({"rank": "10"})];
    for (revision, labels) in (1..).zip(labels) {
        pair.expect(
            201,
            Ask::post(SETS, edited(build::set("list", revision, phases()), "metadata/labels", labels)),
        )
        .await;
    }
    pair.expect(200, Ask::merge(format!("{SETS}/list-2"), json!({"spec": {"lifecycleState": "Archived"}})))
        .await;
    let select = |labels: &str, fields: &str| {
        let pairs = [("labelSelector", labels), ("fieldSelector", &format!("spec.group=list{fields}"))];
        format!("{SETS}?{}", form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish())
    };
    for labels in [
        "",
        "tier",
        "!tier",
        "tier=a",
        "tier==a",
        "tier!=a",
        "tier in (a, b)",
        "tier notin (a)",
        "tier=",
        "rank>2",
        "rank<3,tier",
        " tier = a ",
    ] {
        pair.expect(200, Ask::get(select(labels, ""))).await;
    }
    for labels in ["tier in", "tier in (a", "=a", "tier=a b", "rank>x", "a/b/c", "tier,", "tier=é"] {
        pair.expect(400, Ask::get(select(labels, ""))).await;
    }
    for fields in [
        ",metadata.name=list-1",
        ",metadata.name!=list-1",
        ",spec.lifecycleState==Archived",
        ",spec.group=other",
    ] {
        pair.expect(200, Ask::get(select("", fields))).await;
    }
    for fields in [",spec.revision=1", ",metadata.name"] {
        pair.expect(400, Ask::get(select("", fields))).await;
    }
    pair.expect(400, Ask::get(format!("{DEPLOYMENTS}?fieldSelector=spec.group%3Da"))).await;

    let all = || Ask::get(select("", ""));
    pair.expect(200, all().with("limit=3")).await;
    pair.expect(200, Ask::delete(format!("{SETS}/list-4"), "")).await;
    pair.expect(400, all().with("continue=$CONTINUE&resourceVersion=$VERSION")).await;
    assert_eq!(
        pair.expect(200, all().with("limit=3&continue=$CONTINUE")).await["items"][0]["metadata"]["name"],
        "list-4"
    );
    for (code, query) in [
        (200, "resourceVersion=$VERSION&resourceVersionMatch=Exact"),
        (400, "continue=nonsense"),
        (400, "limit=many"),
        (422, "resourceVersionMatch=Exact"),
        (422, "resourceVersion=0&resourceVersionMatch=Exact"),
        (422, "resourceVersion=1&resourceVersionMatch=Near"),
        (422, "sendInitialEvents=true"),
        (422, "watch=true&sendInitialEvents=true"),
        (422, "watch=true&resourceVersion=1&resourceVersionMatch=Exact"),
        (504, "resourceVersion=999999999&resourceVersionMatch=NotOlderThan"),
    ] {
        pair.expect(code, all().with(query)).await;
    }
    pair.expect(200, Ask::delete(select("tier", ""), "").with("dryRun=All")).await;
    pair.expect(200, Ask::delete(select("tier", ""), "")).await;
    assert_eq!(pair.expect(200, all()).await["items"].as_array().unwrap().len(), 1);
    pair.finish();
}
