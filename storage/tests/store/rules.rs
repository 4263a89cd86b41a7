//! One test for each rule that no caller can get round.

use jiff::Timestamp;
use objectset_storage::{
    Error,
    Part::{Main, Status},
    Preconditions, Propagation, Write,
};
use serde_json::{Value, json};

use crate::support::{Rig, SETS, Verbs, invalid_fields, set};

const NOON: &str = "2026-01-02T12:00:00Z";

type Edit = fn(&mut Value);

async fn with_one_set() -> (Rig, Value) {
    let rig = Rig::start().await;
    let created = rig.store.create(&set("a")).await.unwrap();
    (rig, created)
}

#[tokio::test]
async fn what_a_revision_is_never_changes() {
    let (rig, created) = with_one_set().await;
    let edits: [(_, Edit); 6] = [
        ("spec.group", |spec| spec["group"] = "b".into()),
        ("spec.revision", |spec| spec["revision"] = 2.into()),
        ("spec.collisionProtection", |spec| spec["collisionProtection"] = "None".into()),
        ("spec.phases", |spec| spec["phases"].as_array_mut().unwrap().reverse()),
        ("spec.phases", |spec| spec["phases"].as_array_mut().unwrap().truncate(1)),
        ("spec.phases", |spec| spec["phases"][1]["objects"][0]["object"]["data"] = json!({})),
    ];
    for (field, edit) in edits {
        let refused = invalid_fields(rig.store.update("a-1", Main, |set| edit(&mut set["spec"])).await);
        assert!(refused.iter().any(|each| each == field), "{field} is not among {refused:?}");
    }
    assert_eq!(rig.store.read("a-1").await, created);
}

#[tokio::test]
async fn archiving_is_final() {
    let (rig, _) = with_one_set().await;
    let enter = |state: &'static str| move |set: &mut Value| set["spec"]["lifecycleState"] = state.into();
    rig.store.update("a-1", Main, enter("Archived")).await.unwrap();
    assert_eq!(invalid_fields(rig.store.update("a-1", Main, enter("Active")).await), ["spec.lifecycleState"]);
}

#[tokio::test]
async fn completion_and_digests_are_written_once() {
    let (rig, _) = with_one_set().await;
    let digests =
        json!([{"name": "first", "digest": "sha256:01"}, {"name": "second", "digest": "sha256:02"}]);
    let status = json!({"completedAt": NOON, "observedPhases": digests});
    rig.store.update("a-1", Status, |set| set["status"] = status.clone()).await.unwrap();

    let edits: [(&[_], Edit); 6] = [
        (&["status.completedAt"], |status| status["completedAt"] = "2026-01-02T12:00:01Z".into()),
        (&["status.completedAt"], |status| status["completedAt"] = Value::Null),
        (&["status.observedPhases"], |status| status["observedPhases"][0]["digest"] = "sha256:ff".into()),
        (&["status.observedPhases"], |status| status["observedPhases"].as_array_mut().unwrap().reverse()),
        (&["status.observedPhases"], |status| status["observedPhases"] = json!([])),
        (&["status.completedAt", "status.observedPhases"], |status| *status = Value::Null),
    ];
    for (fields, edit) in edits {
        assert_eq!(
            invalid_fields(rig.store.update("a-1", Status, |set| edit(&mut set["status"])).await),
            fields
        );
    }
    assert_eq!(rig.store.read("a-1").await["status"], status);
}

#[tokio::test]
async fn a_revision_number_is_used_once() {
    let (rig, _) = with_one_set().await;
    let mut twin = set("a");
    assert!(matches!(rig.store.create(&twin).await, Err(Error::Overtaken)));
    twin["metadata"]["name"] = "twin".into();
    assert_eq!(invalid_fields(rig.store.create(&twin).await), ["metadata.name"]);
}

#[tokio::test]
async fn status_and_the_rest_are_written_apart() {
    let rig = Rig::start().await;
    let edit = |count: i64| {
        move |set: &mut Value| {
            set["status"] = json!({"totalObjects": count});
            set["spec"]["progressDeadlineMinutes"] = count.into();
            set["metadata"]["labels"] = json!({"count": count.to_string()});
        }
    };
    let parts = |set: Value| {
        json!([set["status"], set["spec"]["progressDeadlineMinutes"], set["metadata"]["labels"]["count"]])
    };
    let mut given = set("a");
    edit(1)(&mut given);
    assert_eq!(parts(rig.store.create(&given).await.unwrap()), json!([{"observedGeneration": 0}, 1, "1"]));
    let updated = rig.store.update("a-1", Status, edit(2)).await.unwrap();
    assert_eq!(parts(updated), json!([{"totalObjects": 2}, 1, "1"]));
    let updated = rig.store.update("a-1", Main, edit(3)).await.unwrap();
    assert_eq!(parts(updated), json!([{"totalObjects": 2}, 3, "3"]));
}

#[tokio::test]
async fn generation_follows_the_spec_and_identity_is_fixed() {
    let (rig, created) = with_one_set().await;
    let forged = rig.store.update("a-1", Main, |set| {
        set["metadata"]["labels"] = json!({"a": "b"});
        set["metadata"]["generation"] = 7.into();
        set["metadata"]["creationTimestamp"] = NOON.into();
        set["metadata"]["uid"] = Value::Null;
    });
    let forged = forged.await.unwrap();
    for field in ["generation", "creationTimestamp", "uid"] {
        assert_eq!(forged["metadata"][field], created["metadata"][field], "{field}");
    }
    let other_uid = rig.store.update("a-1", Main, |set| set["metadata"]["uid"] = "other".into());
    assert_eq!(invalid_fields(other_uid.await), ["metadata.uid"]);

    let generation = |set: Value| set["metadata"]["generation"].clone();
    let status = rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = 2.into());
    assert_eq!(generation(status.await.unwrap()), 1);
    let spec = rig.store.update("a-1", Main, |set| set["spec"]["progressDeadlineMinutes"] = 5.into());
    assert_eq!(generation(spec.await.unwrap()), 2);
    assert_eq!(generation(rig.store.delete("a-1", Some(Propagation::Foreground)).await.unwrap()), 3);
    assert_eq!(generation(rig.store.delete("a-1", None).await.unwrap()), 3);
}

#[tokio::test]
async fn a_stale_version_or_another_uid_is_a_conflict() {
    let (rig, created) = with_one_set().await;
    rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await.unwrap();
    let stale = created["metadata"]["resourceVersion"].as_str().unwrap();
    for part in [Main, Status] {
        let outcome = rig.store.update("a-1", part, |set| set["metadata"]["resourceVersion"] = stale.into());
        assert!(matches!(outcome.await, Err(Error::Conflict(_))));
    }
    let current = rig.store.find("a-1").await.unwrap();
    for (uid, resource_version) in [(Some("other".into()), None), (None, Some(stale.into()))] {
        let outcome =
            Write::delete(&current, &Preconditions { uid, resource_version }, None, Timestamp::now());
        assert!(matches!(outcome, Err(Error::Conflict(_))));
    }
}

#[tokio::test]
async fn a_write_that_changes_nothing_leaves_no_trace() {
    let (rig, created) = with_one_set().await;
    let mut watch = rig.store.watch(SETS, rig.store.find("a-1").await.unwrap().revision()).await.unwrap();
    let respell = |set: &mut Value| {
        set["metadata"]["labels"] = json!({});
        set["spec"]["phases"][0]["objects"][0]["object"]["metadata"]["creationTimestamp"] = Value::Null;
    };
    for part in [Main, Status] {
        assert_eq!(rig.store.update("a-1", part, respell).await.unwrap(), created);
    }
    rig.store.create(&set("b")).await.unwrap();
    assert_eq!(watch.next_changes().await.unwrap()[0].new.as_ref().unwrap().name(), "b-1");
}

#[tokio::test]
async fn finalizers_hold_a_deletion_until_the_last_one_goes() {
    let (rig, _) = with_one_set().await;
    let hold = |names: &'static [&str]| move |set: &mut Value| set["metadata"]["finalizers"] = json!(names);
    rig.store.update("a-1", Main, hold(&["test/a", "test/b"])).await.unwrap();
    let deleted_at = rig.store.delete("a-1", None).await.unwrap()["metadata"]["deletionTimestamp"].take();
    assert!(deleted_at.is_string());

    let added = rig.store.update("a-1", Main, hold(&["test/a", "test/c"]));
    assert_eq!(invalid_fields(added.await), ["metadata.finalizers"]);
    let revived = rig.store.update("a-1", Main, |set| set["metadata"]["deletionTimestamp"] = Value::Null);
    assert_eq!(revived.await.unwrap()["metadata"]["deletionTimestamp"], deleted_at);

    rig.store.update("a-1", Main, hold(&["test/b"])).await.unwrap();
    rig.store.update("a-1", Status, hold(&[])).await.unwrap();
    assert!(rig.store.find("a-1").await.is_some());
    rig.store.update("a-1", Main, hold(&[])).await.unwrap();
    assert!(rig.store.find("a-1").await.is_none());
}

#[tokio::test]
async fn mistakes_in_the_content_are_all_reported_at_once() {
    let rig = Rig::start().await;
    let mut faulty = set("a");
    let twice = faulty["spec"]["phases"][0]["objects"][0].clone();
    let manifest =
        |metadata| json!({"object": {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}});
    faulty["spec"]["phases"][1]["objects"] = json!([
        twice,
        manifest(json!({})),
        manifest(json!({"name": "x", "uid": "1", "resourceVersion": "1"}))
    ]);
    faulty["spec"]["progressionProbes"] = json!([{
        "selector": {"type": "Label", "label": {"matchExpressions": [{"key": "a", "operator": "In"}]}},
        "assertions": [{"type": "CEL", "cel": {"rule": "self.(", "message": "m"}}],
    }]);
    let refusal = rig.store.create(&faulty).await;
    assert!(refusal.as_ref().unwrap_err().to_string().contains("spec.phases[0].objects[0]"), "{refusal:?}");
    let mut fields = invalid_fields(refusal);
    fields.sort();
    assert_eq!(
        fields,
        [
            "spec.phases[1].objects[0].object",
            "spec.phases[1].objects[1].object.metadata.name",
            "spec.phases[1].objects[2].object.metadata.resourceVersion",
            "spec.phases[1].objects[2].object.metadata.uid",
            "spec.progressionProbes[0].assertions[0].cel.rule",
            "spec.progressionProbes[0].selector.label.matchExpressions[0].values",
        ]
    );
    assert!(rig.keys("content/").await.is_empty());
}
