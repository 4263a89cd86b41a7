//! What a revision does about an object that exists already.

use futures::future::join_all;
use objectset_openapi::keys;
use serde_json::json;

use super::app::{App, condition, controlled_by, owners, verdict, with, with_template};
use crate::harness::build;

const SETTINGS: [&str; 3] = ["Prevent", "IfNoController", "None"];

#[tokio::test]
async fn an_object_is_taken_only_as_far_as_the_setting_allows() {
    let apps = ["taking-prevent", "taking-uncontrolled", "taking-any"];
    let takes = [[false, false], [true, false], [true, true]];
    let check = async |((name, setting), takes): ((&'static str, &str), [bool; 2])| {
        let app = App::new(name).await;
        let owner = app.apply(&app.config("owner", "")).await;
        for ((marks, taken), revision) in [json!({}), controlled_by(&owner)].into_iter().zip(takes).zip(1..) {
            let name = format!("c{revision}");
            let before = app.apply(&with(app.config(&name, "theirs"), marks)).await;
            let set = app.set(revision, &[&[&app.config(&name, "ours")]]);
            app.apply(&with(set, json!({"spec": {"collisionProtection": setting}}))).await;
            app.until_reason(revision, if taken { "AllObjectsReady" } else { "ObjectCollision" }, "").await;
            let after = app.get(&before).await;
            if taken {
                assert_eq!(
                    [&after["data"]["text"], &after["metadata"]["uid"]],
                    [&json!("ours"), &before["metadata"]["uid"]]
                );
                assert!(owners(&after).contains(&format!("*{}-{revision}", app.name)));
            } else {
                assert_eq!(after, before);
            }
        }
    };
    join_all(apps.into_iter().zip(SETTINGS).zip(takes).map(check)).await;
}

#[tokio::test]
async fn the_objects_of_the_group_itself_are_taken_whatever_the_setting() {
    let check = async |(name, setting): (&'static str, &str)| {
        let app = App::new(name).await;
        let protected = |set| with(set, json!({"spec": {"collisionProtection": setting}}));
        let labelled = json!({"metadata": {"labels": {keys::OWNER_NAME: name}}});
        let orphan = app.apply(&with(app.config("orphan", "old"), labelled)).await;
        let (created, gate) = (app.config("created", "1"), app.gate("gate"));
        app.apply(&protected(app.set(1, &[&[&created, &app.config("orphan", "1")]]))).await;
        app.until_reason(1, "AllObjectsReady", "").await;
        assert_eq!(
            (app.text(&orphan).await, app.uid(&orphan).await),
            (json!("1"), orphan["metadata"]["uid"].clone())
        );
        app.set_text(&created, "drifted").await;
        app.until_text(&created, "1").await;

        app.apply(&protected(app.set(2, &[&[&app.config("created", "2")], &[&gate]]))).await;
        let older = app.until_reason(1, "Superseded", "").await;
        assert_eq!(older["status"]["phases"][0]["status"], "Superseded");
        app.set_text(&orphan, "drifted").await;
        app.until_text(&orphan, "1").await;
        let taken = app.get(&created).await;
        assert_eq!(owners(&taken), [format!("{name}-1"), format!("*{name}-2")]);
        assert_eq!(taken["data"]["text"], "2");
    };
    join_all(
        ["siblings-prevent", "siblings-uncontrolled", "siblings-any"].into_iter().zip(SETTINGS).map(check),
    )
    .await;
}

#[tokio::test]
async fn the_setting_comes_from_the_object_else_the_phase_else_the_spec() {
    let app = App::new("precedence").await;
    let [by_spec, by_object, by_phase] = ["spec", "object", "phase"].map(|name| app.config(name, "ours"));
    for name in ["spec", "object", "phase"] {
        app.apply(&app.config(name, "theirs")).await;
    }
    let lenient = json!({"object": by_object, "collisionProtection": "IfNoController"});
    let mut set = app.set(1, &[&[&by_spec], &[&lenient], &[&by_phase]]);
    set["spec"]["collisionProtection"] = json!("None");
    (1..3).for_each(|phase| set["spec"]["phases"][phase]["collisionProtection"] = json!("Prevent"));
    app.apply(&set).await;
    app.until_reason(1, "ObjectCollision", r#"phase "p3""#).await;
    assert_eq!(
        [app.text(&by_spec).await, app.text(&by_object).await, app.text(&by_phase).await],
        ["ours", "ours", "theirs"]
    );
}

#[tokio::test]
async fn a_collision_is_written_once_and_ends_when_the_object_goes() {
    let app = App::new("collision").await;
    let [first, second, free] = ["first", "second", "free"].map(|name| app.config(name, "ours"));
    app.apply(&app.config("first", "theirs")).await;
    app.apply(&app.config("second", "theirs")).await;
    app.apply(&app.deployment(&[&[&first, &second, &free]])).await;
    let set = app.until_reason(1, "ObjectCollision", "2 object(s)").await;
    let message = condition(&set, "Ready")["message"].as_str().unwrap();
    assert!(message.starts_with(r#"Cannot take ownership of 2 object(s) in phase "p1""#), "{message}");
    assert!(message.contains("ClusterObjectDeployment") && message.contains("directly managed"), "{message}");
    let deployment = app.until_progress("RevisionObjectCollision", "collision-1").await;
    assert_eq!(verdict(&deployment, "Progressing"), "False RevisionObjectCollision");

    let version = set["metadata"]["resourceVersion"].as_str().unwrap();
    let watch =
        format!("clusterobjectsets?watch=true&fieldSelector=spec.group=collision&resourceVersion={version}");
    let mut changes = app.http.get(&app.cluster.path(&watch)).lines().await;
    app.delete(&first).await;
    // The retry that notices this has looked at the other object too, and has not reported it anew.
    let next = changes.next_json().await.unwrap();
    let message = condition(&next["object"], "Ready")["message"].as_str().unwrap();
    assert!(message.starts_with("Cannot take ownership of 1 object(s)"), "{message}");
    assert!(!app.exists(&free).await);

    let lenient = json!({"collisionProtection": "IfNoController"});
    app.install(&with_template(app.deployment(&[&[&first, &second, &free]]), lenient)).await;
}

#[tokio::test]
async fn a_namespace_keeps_its_labels_and_belongs_to_one_group() {
    const ENFORCE: &str = "pod-security.kubernetes.io/enforce";
    let (app, rival) = (App::new("secured").await, App::new("secured-rival").await);
    let namespace =
        with(build::namespace("secured-pods"), json!({"metadata": {"labels": {ENFORCE: "restricted"}}}));
    app.roll_out(&[&[&namespace]]).await;
    app.patch(&namespace, json!({"metadata": {"labels": {ENFORCE: null, "team": "a"}}})).await;
    let repaired =
        app.until(&namespace, "the label", |live| live["metadata"]["labels"][ENFORCE] == "restricted").await;
    assert_eq!(repaired["metadata"]["labels"]["team"], "a");

    rival.apply(&rival.deployment(&[&[&namespace]])).await;
    let set = rival.until_reason(1, "ObjectCollision", "").await;
    let diagnostics =
        json!([{"reason": "Collision", "messages": ["it is controlled by ClusterObjectSet secured-1"]}]);
    let detail = json!({"resource": "namespaces", "name": "secured-pods", "diagnostics": diagnostics});
    assert_eq!(set["status"]["phases"][0]["objectDetails"], json!([detail]));
}

#[tokio::test]
async fn two_groups_that_both_take_anything_slow_down_and_name_each_other() {
    let (left, right) = (App::new("tug-left").await, App::new("tug-right").await);
    for app in [&left, &right] {
        let set = app.set(1, &[&[&left.config("rope", app.name)]]);
        app.apply(&with(set, json!({"spec": {"collisionProtection": "None"}}))).await;
        left.until(&left.config("rope", ""), "the object", |_| true).await;
    }
    tokio::select! {
        _ = left.until_reason(1, "ObjectsNotReady", "taken by ClusterObjectSet tug-right-1 again and again") => {}
        _ = right.until_reason(1, "ObjectsNotReady", "taken by ClusterObjectSet tug-left-1 again and again") => {}
    }
    right.delete(&right.revision(1)).await;
}
