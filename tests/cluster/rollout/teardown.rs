//! Archiving and deletion.

use objectset_openapi::keys;
use serde_json::json;

use super::{
    app::{App, annotated, controlled_by, held, is_terminating, owners, path, with},
    references::{plain, reference},
};
use crate::harness::build;

#[tokio::test]
async fn archiving_and_deletion_go_in_reverse_and_wait_for_each_phase() {
    for (name, archive) in [("reverse-archive", true), ("reverse-delete", false)] {
        let app = App::new(name).await;
        let (first, second, third) =
            (app.config("first", ""), held(app.config("second", "")), app.config("third", ""));
        let set = app.set(1, &[&[&first], &[&second], &[&third]]);
        app.apply(&set).await;
        let ready = app.until_reason(1, "AllObjectsReady", "").await;
        assert_eq!(ready["metadata"]["finalizers"], json!([keys::TEARDOWN]));
        match archive {
            true => drop(app.patch(&set, json!({"spec": {"lifecycleState": "Archived"}})).await),
            false => app.delete(&set).await,
        }
        let waiting = app.until_reason(1, "Archiving", "example.com/hold").await;
        let detail = &waiting["status"]["phases"][1]["objectDetails"][0];
        assert_eq!([&detail["name"], &detail["diagnostics"][0]["reason"]], ["second", "Terminating"]);
        assert!(app.exists(&first).await && !app.exists(&third).await);

        app.lift_finalizers(&second).await;
        match archive {
            true => drop(app.until_reason(1, "Archived", "").await),
            false => app.until_gone(&set).await,
        }
        assert!(!app.exists(&first).await);
    }
}

#[tokio::test]
async fn the_operator_stays_until_its_custom_resources_are_finalized() {
    let app = App::new("operator").await;
    let (definition, operator) = (app.definition(), app.workload("a"));
    let (declared, users) = (held(app.widget("declared")), held(app.widget("users")));
    app.roll_out(&[&[&definition], &[&operator], &[&declared]]).await;
    app.apply(&users).await;
    app.give_data_up().await;
    app.delete(&app.itself()).await;
    for widget in [&declared, &users] {
        app.until(widget, "its deletion", is_terminating).await;
        app.until_reason(1, "Archiving", "CustomResourceDefinition widgets.operator.test").await;
        assert!(app.exists(&operator).await);
        app.lift_finalizers(widget).await;
    }
    app.until_revisions(&[]).await;
    assert!(!app.exists(&operator).await && !app.exists(&definition).await);
}

#[tokio::test]
async fn the_operator_stays_although_a_stuck_upgrade_controls_its_definition() {
    let app = App::new("split").await;
    let (definition, operator, widget) = (app.definition(), app.workload("a"), held(app.widget("users")));
    app.roll_out(&[&[&definition], &[&operator]]).await;
    app.apply(&widget).await;
    app.apply(&app.deployment(&[&[&definition], &[&app.gate("gate")]])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    app.give_data_up().await;
    app.delete(&app.itself()).await;
    app.until(&widget, "its deletion", is_terminating).await;
    app.until_reason(1, "Archiving", "CustomResourceDefinition widgets.split.test").await;
    assert!(app.exists(&operator).await);
    app.lift_finalizers(&widget).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&operator).await);
}

#[tokio::test]
async fn a_teardown_deletes_only_what_it_controls_and_may_delete() {
    let app = App::new("spare").await;
    let namespace = build::namespace("spare-home");
    let kept = with(build::config_map("spare-home", "kept", ""), annotated(keys::KEEP, "true"));
    let helm = with(app.config("helm", ""), annotated(keys::HELM_RESOURCE_POLICY, "keep"));
    let [marked_later, seized, doomed] =
        ["marked-later", "seized", "doomed"].map(|name| app.config(name, ""));
    app.roll_out(&[&[&namespace], &[&kept, &helm, &marked_later, &seized, &doomed]]).await;
    app.patch(&marked_later, annotated(keys::KEEP, "true")).await;
    let mut ours = app.get(&seized).await["metadata"]["ownerReferences"][0].take();
    ours["controller"] = json!(false);
    let mut seizure = controlled_by(&app.apply(&app.config("owner", "")).await);
    seizure["metadata"]["ownerReferences"].as_array_mut().unwrap().push(ours);
    app.patch(&seized, seizure).await;

    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&doomed).await);
    assert_eq!(owners(&app.get(&seized).await), ["*owner"]);
    for survivor in [&namespace, &kept, &helm, &marked_later] {
        let live = app.get(survivor).await;
        assert!(owners(&live).is_empty() && !is_terminating(&live), "{live}");
    }
}

#[tokio::test]
async fn a_namespace_outlives_what_an_older_revision_has_in_it() {
    let app = App::new("residents").await;
    let [for_good, for_now] = ["residents-for-good", "residents-for-now"].map(build::namespace);
    let kept = with(build::config_map("residents-for-good", "kept", ""), annotated(keys::KEEP, "true"));
    let slow = held(build::config_map("residents-for-now", "slow", ""));
    app.apply(&app.set(1, &[&[&for_good, &for_now], &[&kept, &slow]])).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    let gate = app.gate("gate");
    app.apply(&app.set(2, &[&[&for_good, &for_now], &[&gate]])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    app.delete(&app.revision(1)).await;
    app.until_reason(1, "Archiving", "example.com/hold").await;
    app.delete(&app.revision(2)).await;
    app.until(&app.revision(2), "its last phase", |set| set["status"]["phases"][1]["status"] == "Archived")
        .await;
    assert!(!is_terminating(&app.get(&for_now).await));

    app.lift_finalizers(&slow).await;
    app.until_revisions(&[]).await;
    assert!(!is_terminating(&app.get(&for_good).await) && app.exists(&kept).await);
    app.until_gone(&for_now).await;
}

#[tokio::test]
async fn a_vanished_kind_or_secret_does_not_hang_a_teardown() {
    let app = App::new("vanished").await;
    let (definition, config) = (app.definition(), app.config("config", ""));
    let secret = plain(&app, "secret", &config);
    app.apply(&definition).await;
    app.apply(&secret).await;
    app.roll_out(&[&[&app.widget("widget"), &reference(&secret)]]).await;
    app.delete(&definition).await;
    app.until_gone(&definition).await;
    app.delete(&secret).await;
    app.until_reason(1, "PreconditionsNotMet", "does not exist").await;
    app.delete(&app.itself()).await;
    app.until_revisions(&[]).await;
    assert!(!app.exists(&config).await);
}

#[tokio::test]
async fn deleting_the_current_revision_by_hand_creates_no_object_again() {
    let app = App::new("by-hand").await;
    let (first, second) = (app.config("first", ""), app.config("second", ""));
    app.roll_out(&[&[&first], &[&second]]).await;
    let uids = [app.uid(&first).await, app.uid(&second).await];
    app.delete(&app.revision(1)).await;
    app.until_revisions(&[2]).await;
    app.until_reason(2, "AllObjectsReady", "").await;
    assert_eq!([app.uid(&first).await, app.uid(&second).await], uids);
    assert_eq!(owners(&app.get(&second).await), ["*by-hand-2"]);
}

#[tokio::test]
async fn deleting_a_stuck_revision_by_hand_downgrades_nothing() {
    let app = App::new("retry").await;
    let (config, gate) = (app.config("config", "2"), app.gate("gate"));
    app.roll_out(&[&[&app.config("config", "1")]]).await;
    app.apply(&app.deployment(&[&[&gate], &[&config], &[&app.gate("last")]])).await;
    app.open(&gate).await;
    app.until_text(&config, "2").await;
    // Revision 3 will stop short of the object, which leaves revision 1 time to do harm.
    app.patch(&gate, json!({"data": {"open": "false"}})).await;
    app.delete(&app.revision(2)).await;
    app.until_revisions(&[1, 3]).await;
    app.until_reason(3, "ObjectsNotReady", "data.open").await;
    assert_eq!(app.text(&config).await, "2");
}

#[tokio::test]
async fn nothing_is_deleted_while_a_sibling_has_an_unresolved_reference() {
    let app = App::new("heir").await;
    let (wanted, dropped) = (app.config("wanted", "1"), app.config("dropped", "1"));
    let secret = plain(&app, "secret", &app.config("wanted", "2"));
    app.apply(&app.set(1, &[&[&wanted, &dropped]])).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    let uid = app.uid(&wanted).await;
    app.apply(&app.set(2, &[&[&app.gate("gate")], &[&reference(&secret)]])).await;
    app.delete(&app.revision(1)).await;
    app.until_reason(1, "Archiving", "until the references of heir-2 are resolved").await;
    assert!(app.exists(&dropped).await);

    app.apply(&secret).await;
    app.until_revisions(&[2]).await;
    let handed_over = app.get(&wanted).await;
    assert_eq!((owners(&handed_over), &handed_over["data"]["text"]), (vec!["*heir-2".into()], &json!("1")));
    assert!(!app.exists(&dropped).await);
    app.open(&app.gate("gate")).await;
    assert_eq!(app.until_text(&wanted, "2").await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn an_orphaning_deletion_leaves_the_objects_and_a_foreground_one_takes_them() {
    let app = App::new("cascade").await;
    let config = app.config("config", "");
    app.apply(&app.set(1, &[&[&config]])).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    let uid = app.uid(&config).await;
    app.cluster.kubectl(&["delete", "cos/cascade-1", "--cascade=orphan"]).ok().await;
    assert!(owners(&app.get(&config).await).is_empty());

    app.roll_out(&[&[&config]]).await;
    assert_eq!(app.uid(&config).await, uid);
    app.cluster.kubectl(&["delete", "cod/cascade", "--cascade=foreground"]).ok().await;
    app.until_gone(&config).await;
}

#[tokio::test]
async fn a_create_that_arrives_after_the_teardown_is_deleted() {
    let app = App::new("late").await;
    let late = app.config("late", "");
    app.roll_out(&[&[&late]]).await;
    app.roll_out(&[&[&app.config("other", "")]]).await;
    let archived = app.until_reason(1, "Archived", "").await;
    let labelled = with(late.clone(), json!({"metadata": {"labels": {keys::OWNER_NAME: app.name}}}));
    let request = app.http.request("PATCH", &format!("{}?fieldManager={}", path(&late), keys::FIELD_MANAGER));
    request.json("application/apply-patch+yaml", &with(labelled, controlled_by(&archived))).ok().await;
    app.until_gone(&late).await;
}
