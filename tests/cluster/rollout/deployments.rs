//! Deployments make, adopt and prune revisions, and sum up their status.

use objectset_openapi::{keys, limits};
use serde_json::{Value, json};

use super::app::{App, annotated, condition, controlled_by, held, owners, path, verdict, with};
use crate::harness::{build, eventually};

fn keeping(limit: i32, deployment: Value) -> Value {
    with(deployment, json!({"spec": {"revisionHistoryLimit": limit}}))
}

#[tokio::test]
async fn an_upgrade_keeps_shared_objects_and_a_deletion_removes_everything() {
    let app = App::new("upgrade").await;
    let (namespace, web) = (build::namespace("upgrade-extra"), app.workload("a"));
    let (shared, dropped) = (app.config("shared", "one"), app.config("dropped", "one"));
    let deployment = app.roll_out(&[&[&namespace], &[&shared, &dropped], &[&web]]).await;
    assert_eq!(verdict(&deployment, "Available"), "True Available");
    assert_eq!(verdict(&deployment, "Progressing"), "False NewClusterObjectSetProgressed");
    assert_eq!(verdict(&deployment, "Ready"), "True RevisionReady");
    let (first, uid) = (app.get(&app.revision(1)).await, app.uid(&shared).await);
    assert_eq!(owners(&first), ["*upgrade"]);

    app.cluster.apply(&app.deployment(&[&[&namespace], &[&app.config("shared", "two")], &[&web]])).await;
    app.cluster.kubectl(&["wait", "--for=condition=Ready", "--timeout=90s", "cod/upgrade"]).ok().await;
    assert_eq!(app.text(&shared).await, "two");
    let archived = app.until_reason(1, "Archived", "").await;
    assert_eq!(archived["spec"]["lifecycleState"], "Archived");
    assert!(first["status"]["completedAt"].is_string());
    assert_eq!(archived["status"]["completedAt"], first["status"]["completedAt"]);
    assert_eq!(app.uid(&shared).await, uid);
    assert_eq!(owners(&app.get(&shared).await), ["*upgrade-2"]);
    assert!(!app.exists(&dropped).await);

    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&shared).await && !app.exists(&web).await);
    app.until_gone(&namespace).await;
}

#[tokio::test]
async fn going_back_to_an_earlier_template_makes_a_new_revision() {
    for (name, limit, left) in
        [("back-ten", 10, &[1, 2, 3][..]), ("back-zero", 0, &[3]), ("back-one", 1, &[2, 3])]
    {
        let app = App::new(name).await;
        let mut uids = Vec::new();
        for (text, number) in [("a", 1), ("b", 2), ("a", 3)] {
            let config = app.config("config", text);
            let deployment = app.install(&keeping(limit, app.deployment(&[&[&config]]))).await;
            assert_eq!(
                (&deployment["status"]["revision"], app.text(&config).await),
                (&json!(number), json!(text))
            );
            uids.push(app.uid(&config).await);
        }
        app.until_revisions(left).await;
        assert!(uids.iter().all(|uid| *uid == uids[0]));
    }
}

#[tokio::test]
async fn going_back_works_while_the_upgrade_is_stuck() {
    let app = App::new("back-stuck").await;
    let (a, b, gate) = (app.config("config", "a"), app.config("config", "b"), app.gate("gate"));
    app.roll_out(&[&[&a]]).await;
    let uid = app.uid(&a).await;
    app.apply(&app.deployment(&[&[&b], &[&gate]])).await;
    app.until_reason(1, "Superseded", "").await;
    let stuck = app.until_progress("NewClusterObjectSetProgressing", "ConfigMap back-stuck/gate").await;
    assert_eq!(verdict(&stuck, "Progressing"), "True NewClusterObjectSetProgressing");
    assert_eq!(verdict(&stuck, "Available"), "True Available");
    assert_eq!(verdict(&stuck, "Ready"), "False RevisionNotReady");

    assert_eq!(app.roll_out(&[&[&a]]).await["status"]["revision"], 3);
    app.until_reason(1, "Archived", "").await;
    assert!(app.until_reason(2, "Archived", "").await["status"]["completedAt"].is_null());
    assert_eq!((app.uid(&a).await, app.text(&a).await), (uid, json!("a")));
    assert!(!app.exists(&gate).await);
}

#[tokio::test]
async fn only_a_change_of_the_template_makes_a_revision_and_numbers_never_repeat() {
    let app = App::new("numbers").await;
    app.roll_out(&[&[&app.config("config", "a")]]).await;
    // As a mutating webhook might have done.
    app.patch(&app.revision(1), json!({"spec": {"progressDeadlineMinutes": 30}})).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    app.patch(&app.itself(), keeping(7, annotated(keys::BUNDLE_NAME, "other"))).await;
    assert_eq!(app.until_ready().await["status"]["revision"], 1);

    let status = format!("{}/status", path(&app.itself()));
    app.http.merge_patch(&status, &json!({"status": {"revision": 41}})).ok().await;
    app.roll_out(&[&[&app.config("config", "b")]]).await;
    assert_eq!(app.revisions().await, [1, 42]);
}

#[tokio::test]
async fn no_revision_follows_the_highest_number() {
    let app = App::new("highest").await;
    let (a, b) = (app.config("config", "a"), app.config("config", "b"));
    app.apply(&app.set(limits::REVISION, &[&[&a]])).await;
    app.roll_out(&[&[&a]]).await;
    app.apply(&app.deployment(&[&[&b]])).await;
    let refused = app.until_progress("RevisionInvalidSpecification", "9999999999").await;
    assert_eq!(condition(&refused, "Progressing")["status"], "False");
    app.roll_out(&[&[&a]]).await;
    assert_eq!(app.revisions().await, [limits::REVISION]);
}

#[tokio::test]
async fn a_revision_gets_the_template_metadata_and_the_bundle_annotations() {
    let app = App::new("inherit").await;
    let bundle = Value::from_iter(keys::BUNDLE_ANNOTATIONS.map(|key| (key, "x")));
    let template = json!({"labels": {"a": "b", keys::TEMPLATE_HASH: "theirs"}, "annotations": {"c": "d"}});
    let metadata = json!({"labels": {"own": "x"}, "annotations": with(bundle.clone(), json!({"own": "x"}))});
    let more = json!({"metadata": metadata, "spec": {"template": {"metadata": template}}});
    app.cluster.apply(&with(app.deployment(&[&[]]), more)).await;
    app.until_ready().await;

    let metadata = app.get(&app.revision(1)).await["metadata"].take();
    let hash = &metadata["labels"][keys::TEMPLATE_HASH];
    assert!(hash.is_string() && hash != "theirs");
    assert_eq!(metadata["labels"], json!({"a": "b", keys::TEMPLATE_HASH: hash}));
    assert_eq!(metadata["annotations"], with(bundle, json!({"c": "d"})));
}

#[tokio::test]
async fn an_orphaned_revision_is_adopted_and_rolled_out_again_only_if_it_differs() {
    let app = App::new("adopt").await;
    let (a, b) = (app.config("config", "a"), app.config("config", "b"));
    let mislabelled = json!({"metadata": {"labels": {keys::TEMPLATE_HASH: "wrong"}}});
    app.apply(&with(app.set(4, &[&[&a]]), mislabelled)).await;
    app.roll_out(&[&[&a]]).await;
    let adopted = app.get(&app.revision(4)).await;
    assert_eq!((owners(&adopted), app.revisions().await), (vec!["*adopt".into()], vec![4]));
    assert_ne!(adopted["metadata"]["labels"][keys::TEMPLATE_HASH], "wrong");

    app.delete_with(&app.itself(), "Orphan").await;
    app.until_gone(&app.itself()).await;
    app.roll_out(&[&[&b]]).await;
    assert_eq!(owners(&app.until_reason(4, "Archived", "").await), ["*adopt"]);
    assert_eq!(app.revisions().await, [4, 5]);
}

#[tokio::test]
async fn a_revision_of_another_owner_is_left_alone_and_blocks_nothing() {
    let app = App::new("tolerate").await;
    let (theirs, owner) = (app.config("theirs", "x"), app.get(&build::namespace(app.name)).await);
    app.apply(&with(app.set(1, &[&[&theirs]]), controlled_by(&owner))).await;
    let before = app.until_reason(1, "AllObjectsReady", "").await;
    for text in ["a", "b"] {
        app.install(&keeping(0, app.deployment(&[&[&app.config("ours", text)]]))).await;
    }
    app.until_revisions(&[1, 3]).await;
    assert_eq!(app.get(&app.revision(1)).await, before);
    assert!(app.exists(&theirs).await);
}

#[tokio::test]
async fn a_deployment_that_is_being_deleted_creates_and_adopts_nothing() {
    let app = App::new("leaving").await;
    let b = app.config("config", "b");
    app.install(&held(app.deployment(&[&[&app.config("config", "a")]]))).await;
    app.delete(&app.itself()).await;
    app.apply(&held(app.deployment(&[&[&b]]))).await;
    app.delete(&app.revision(1)).await;
    let deployment = app.until_condition(&app.itself(), "Available", "NoActiveRevision", "").await;
    assert_eq!(condition(&deployment, "Available")["status"], "False");

    app.apply(&app.set(7, &[&[&b]])).await;
    assert!(owners(&app.until_reason(7, "AllObjectsReady", "").await).is_empty());
    app.until_revisions(&[7]).await;
}

#[tokio::test]
async fn a_revision_is_pruned_only_after_its_teardown_and_a_failed_prune_blocks_nothing() {
    let app = App::new("prune").await;
    let install = async |config: &Value| app.install(&keeping(0, app.deployment(&[&[config]]))).await;
    let slow = held(app.config("slow", ""));
    install(&slow).await;
    install(&app.config("config", "a")).await;
    let archiving = app.until_reason(1, "Archiving", "example.com/hold").await;
    assert!(archiving["metadata"]["deletionTimestamp"].is_null());

    let group = app.cluster.api_group.as_str();
    let rule = json!({"apiGroups": [group], "apiVersions": ["*"], "operations": ["DELETE"], "resources": ["*"], "resourceNames": ["prune-1"]});
    let admission = |kind: &str, spec: Value| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": app.name}, "spec": spec});
    let policy =
        json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    let binding = admission(
        "ValidatingAdmissionPolicyBinding",
        json!({"policyName": app.name, "validationActions": ["Deny"]}),
    );
    app.apply(&admission("ValidatingAdmissionPolicy", policy)).await;
    app.apply(&binding).await;
    let dry_run = format!("{}?dryRun=All", path(&app.revision(1)));
    eventually("the policy", async || app.http.delete(&dry_run).send().await.code == 422).await;
    app.lift_finalizers(&slow).await;
    install(&app.config("config", "b")).await;
    app.until_revisions(&[1, 3]).await;

    app.delete(&binding).await;
    app.until_revisions(&[3]).await;
}
