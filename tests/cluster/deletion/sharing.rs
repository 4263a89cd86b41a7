//! Objects that several groups declare.

use objectset_openapi::keys;
use serde_json::json;

use super::{keep, shared};
use crate::{
    harness::build,
    rollout::app::{App, annotated, owners},
};

#[tokio::test]
async fn the_first_group_controls_a_shared_object_and_the_last_one_out_deletes_it() {
    let first = App::new("share-first").await;
    let (second, third) = (first.neighbour("share-second"), first.neighbour("share-third"));
    let namespace = shared(build::namespace("share-common"));
    let config = |text| shared(build::config_map("share-common", "config", text));
    for (app, text) in [(&first, "1"), (&second, "2"), (&third, "3")] {
        app.roll_out(&[&[&namespace, &config(text)]]).await;
    }
    let before = [first.get(&config("")).await, first.get(&namespace).await];
    assert_eq!(
        (owners(&before[0]), &before[0]["data"]["text"]),
        (vec!["*share-first-1".into()], &json!("1"))
    );

    third.uninstall().await;
    assert_eq!(first.get(&config("")).await, before[0]);
    first.uninstall().await;
    let live = second.until_text(&config(""), "2").await;
    assert_eq!(
        (owners(&live), &live["metadata"]["labels"][keys::OWNER_NAME]),
        (vec!["*share-second-1".into()], &json!(second.name))
    );
    second.assert_intact(&before.each_ref()).await;
    second.uninstall().await;
    assert!(!second.exists(&namespace).await);
}

#[tokio::test]
async fn a_group_that_shares_an_object_follows_its_probes() {
    let first = App::new("follow-first").await;
    let (second, gate) = (first.neighbour("follow-second"), shared(first.gate("gate")));
    first.apply(&first.deployment(&[&[&gate]])).await;
    first.until_reason(1, "ObjectsNotReady", "data.open").await;
    second.apply(&second.deployment(&[&[&gate], &[&first.config("later", "")]])).await;
    second.until_reason(1, "ObjectsNotReady", "data.open").await;
    first.open(&gate).await;
    second.until_ready().await;
    first.patch(&gate, json!({"data": {"open": "false"}})).await;
    second.until_reason(1, "ObjectsNotReady", "data.open").await;
}

#[tokio::test]
async fn an_object_that_only_one_side_shares_collides_and_moves_over_when_its_group_drops_it() {
    let first = App::new("move-first").await;
    let (second, config) = (first.neighbour("move-second"), first.config("config", ""));
    first.roll_out(&[&[&config]]).await;
    let before = first.get(&config).await;
    second.apply(&second.deployment(&[&[&shared(config.clone())]])).await;
    second.until_reason(1, "ObjectCollision", "move-first-1").await;
    first.roll_out(&[&[&first.config("other", "")]]).await;
    first.until_reason(1, "Archived", "move-second declares it").await;
    second.until_ready().await;
    second.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn groups_that_are_deleted_together_leave_nothing_that_they_shared() {
    let first = App::new("together-first").await;
    let second = first.neighbour("together-second");
    let configs: Vec<_> = first.configs(20, "").into_iter().map(shared).collect();
    for app in [&first, &second] {
        app.roll_out(&[&Vec::from_iter(&configs)]).await;
    }
    first.cluster.kubectl(&["delete", "cod", first.name, second.name, "--cascade=foreground"]).ok().await;
    for config in &configs {
        assert!(!first.exists(config).await, "{config}");
    }
}

#[tokio::test]
async fn a_claim_that_moves_to_another_group_keeps_no_secret_behind() {
    let first = App::new("mover-first").await;
    let (claim, secret) = (shared(build::volume_claim(first.name, "data")), first.secret("login", json!({})));
    first.roll_out(&[&[&claim, &secret]]).await;
    first.neighbour("mover-second").roll_out(&[&[&claim]]).await;
    let before = first.get(&claim).await;
    first.uninstall().await;
    first.assert_intact(&[&before]).await;
    assert!(!first.exists(&secret).await);
}

#[tokio::test]
async fn a_wish_to_keep_an_object_outlasts_its_move_to_another_group() {
    let first = App::new("wish-first").await;
    let (second, config) = (first.neighbour("wish-second"), first.config("config", ""));
    first.roll_out(&[&[&keep(config.clone(), "true")]]).await;
    let before = first.get(&config).await;
    second.apply(&second.deployment(&[&[&config]])).await;
    second.until_reason(1, "ObjectCollision", "wish-first-1").await;
    first.uninstall().await;
    second.until_ready().await;
    second.uninstall().await;
    first.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn any_group_that_shares_an_object_can_ask_to_keep_it() {
    for (names, together) in [(["sharer-a", "sharer-b"], false), (["sharer-c", "sharer-d"], true)] {
        let first = App::new(names[0]).await;
        let (second, config) = (first.neighbour(names[1]), shared(first.config("config", "")));
        first.roll_out(&[&[&config]]).await;
        second.roll_out(&[&[&keep(config.clone(), "true")]]).await;
        let before = first.get(&config).await;
        if !together {
            second.uninstall().await;
        }
        let deletion =
            ["delete", "cod", second.name, first.name, "--cascade=foreground", "--ignore-not-found"];
        first.cluster.kubectl(&deletion).ok().await;
        first.assert_intact(&[&before]).await;
    }
}

#[tokio::test]
async fn a_claim_that_its_revision_spared_saves_the_namespace_of_another_group() {
    let host = App::new("spared-host").await;
    let (guest, namespace) = (host.neighbour("spared-guest"), build::namespace("spared-home"));
    let claim = build::volume_claim("spared-home", "data");
    host.roll_out(&[&[&namespace]]).await;
    guest.roll_out(&[&[&claim]]).await;
    guest.patch(&guest.revision(1), annotated(keys::KEEP, "in-use")).await;
    let before = [host.get(&namespace).await, host.get(&claim).await];
    guest.uninstall().await;
    host.uninstall().await;
    host.assert_intact(&before.each_ref()).await;
}
