//! When a holder goes, and when it stays.

use objectset_openapi::keys;
use serde_json::json;

use super::keep;
use crate::{
    harness::{build, eventually},
    rollout::{
        app::{App, annotated, held, is_terminating, owners, path, with},
        references::{plain, reference},
    },
};

#[tokio::test]
async fn an_upgrade_releases_the_holders_that_are_in_use_and_deletes_the_rest() {
    let app = App::new("in-use").await;
    let [used, unused, given_up] = ["in-use-used", "in-use-unused", "in-use-given-up"].map(build::namespace);
    let given_up = keep(given_up, "false");
    let (claim, scratch) =
        (build::volume_claim(app.name, "data"), keep(build::volume_claim(app.name, "scratch"), "false"));
    // Its ReplicaSet and its pod outlast it for a moment.
    let workload = build::workload("in-use-unused", "web", "a", true);
    let (definition, widget, config) = (app.definition(), app.widget("ours"), app.config("config", ""));
    app.roll_out(&[&[&used, &unused, &given_up, &definition], &[&claim, &scratch, &workload, &widget]]).await;
    app.apply(&build::config_map("in-use-given-up", "users", "")).await;
    let users = app.apply(&build::config_map("in-use-used", "users", "")).await;
    let before = [app.get(&used).await, app.get(&claim).await, users];

    app.roll_out(&[&[&config]]).await;
    app.until_reason(
        1,
        "Archived",
        "It has released 2 object(s): Namespace in-use-used: it is in use by ConfigMap",
    )
    .await;
    app.assert_intact(&before.each_ref()).await;
    for gone in [&unused, &given_up, &scratch, &definition] {
        assert!(!app.exists(gone).await, "{gone}");
    }
    let released = app.get(&claim).await;
    assert!(owners(&released).is_empty() && released["metadata"]["labels"][keys::OWNER_NAME] == app.name);
    app.until_event(&app.revision(1), "Deleted").await;
    let status = app.cluster.kubectl(&["cod", "status", app.name]).ok().await;
    assert!(
        status.contains("in-use-1 released persistentvolumeclaims/data in in-use: it may hold data"),
        "{status}"
    );
    let log = app.cluster.replicas[0].process.log();
    assert!(log.contains("Deleted Deployment in-use-unused/web: nothing declares it any more."));
}

#[tokio::test]
async fn giving_all_data_up_spares_what_a_manifest_keeps_while_it_is_in_use() {
    let check = async |name: &'static str, in_manifests: bool| {
        let app = App::new(name).await;
        let mark = |manifest| if in_manifests { keep(manifest, "in-use") } else { manifest };
        let (home, empty) = (format!("{name}-home"), mark(build::namespace(&format!("{name}-empty"))));
        let (namespace, claim, definition) =
            (build::namespace(&home), mark(build::volume_claim(&home, "data")), mark(app.definition()));
        app.roll_out(&[&[&namespace, &empty, &definition], &[&claim]]).await;
        let before =
            [app.get(&namespace).await, app.get(&claim).await, app.apply(&app.widget("users")).await];
        if !in_manifests {
            app.patch(&app.revision(1), annotated(keys::KEEP, "in-use")).await;
            app.patch(&claim, annotated(keys::KEEP, "in-use")).await;
        }
        app.give_data_up().await;
        app.uninstall().await;
        assert!(!app.exists(&empty).await);
        match in_manifests {
            true => app.assert_intact(&before.each_ref()).await,
            false => assert!(!app.exists(&namespace).await && !app.exists(&definition).await),
        }
    };
    tokio::join!(check("marked", true), check("marked-live", false));
}

#[tokio::test]
async fn a_stuck_upgrade_that_asks_to_keep_an_object_is_obeyed() {
    let app = App::new("late-wish").await;
    let (namespace, claim) =
        (build::namespace("late-wish-home"), build::volume_claim("late-wish-home", "data"));
    let given_up = keep(build::volume_claim(app.name, "scratch"), "false");
    app.roll_out(&[&[&namespace], &[&claim, &given_up]]).await;
    let before = [app.get(&namespace).await, app.get(&claim).await, app.get(&given_up).await];
    let wanted = [keep(claim, "true"), keep(given_up, "in-use")];
    app.apply(&app.deployment(&[&[&namespace, &app.gate("gate")], &wanted.each_ref()])).await;
    app.until_reason(2, "ObjectsNotReady", "data.open").await;
    app.uninstall().await;
    app.assert_intact(&before.each_ref()).await;
}

#[tokio::test]
async fn a_foreground_deletion_waits_for_a_teardown_in_order() {
    let app = App::new("foreground").await;
    let (first, slow, kept) =
        (app.config("first", ""), held(app.config("slow", "")), keep(app.config("kept", ""), "true"));
    app.roll_out(&[&[&first], &[&slow, &kept]]).await;
    let before = [app.get(&kept).await, app.get(&first).await];
    let deletion = app.cluster.kubectl(&["delete", "cod", app.name, "--cascade=foreground"]).ok();
    let meanwhile = async {
        let set = app.until_reason(1, "Archiving", "example.com/hold").await;
        assert_eq!(set["metadata"]["finalizers"], json!([keys::TEARDOWN]));
        assert!(is_terminating(&app.get(&app.itself()).await));
        app.assert_intact(&before.each_ref()).await;
        app.lift_finalizers(&slow).await;
    };
    tokio::join!(deletion, meanwhile);
    assert!(!app.exists(&first).await && app.revisions().await.is_empty());
    app.assert_intact(&[&before[0]]).await;
}

#[tokio::test]
async fn an_orphaning_is_remembered_when_the_collector_is_done_before_the_controller_starts() {
    let (app, _lease) = App::alone("remembered").await;
    let config = app.config("config", "");
    app.apply(&app.set(1, &[&[&config]])).await;
    app.until_reason(1, "AllObjectsReady", "").await;
    let before = app.get(&config).await;
    app.cluster.restart_server(false).await;
    app.delete_with(&app.revision(1), "Orphan").await;
    app.until(&app.revision(1), "the collector", |set| {
        set["metadata"]["finalizers"] == json!([keys::TEARDOWN])
    })
    .await;
    // As if the collector had missed the object.
    app.patch(&config, json!({"metadata": {"ownerReferences": before["metadata"]["ownerReferences"]}})).await;
    app.cluster.restart_server(true).await;
    app.until_revisions(&[]).await;
    app.assert_intact(&[&before]).await;
}

#[tokio::test]
async fn a_dead_api_counts_as_a_use_unless_the_data_is_given_up() {
    let (app, _lease) = App::alone("dead-api").await;
    let [dropped, last] = ["dead-api-dropped", "dead-api-last"].map(build::namespace);
    let service = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "metadata": {"name": "v1.dead.test"}, "spec": {
        "group": "dead.test", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "insecureSkipTLSVerify": true, "service": {"namespace": app.name, "name": "absent"},
    }});
    let secret = plain(&app, "secret", &app.config("config", ""));
    app.apply(&secret).await;
    app.roll_out(&[&[&dropped, &last, &reference(&secret)]]).await;
    app.apply(&service).await;
    eventually("discovery to notice", async || {
        let discovery = app
            .http
            .get("/apis")
            .header("Accept", "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList");
        discovery.send().await.text().contains("dead.test")
    })
    .await;
    let before = app.get(&dropped).await;
    app.roll_out(&[&[&last]]).await;
    app.until_reason(1, "Archived", "it is in use by whatever dead.test/v1 serves").await;
    // As a stored revision is if it was archived with a kind of the dead API.
    let notes = json!({keys::INVENTORY: null, keys::KINDS: "dead.test/v1/Thing,v1/ConfigMap"});
    app.patch(&app.revision(1), json!({"metadata": {"annotations": notes}})).await;
    app.assert_intact(&[&before]).await;
    app.give_data_up().await;
    app.uninstall().await;
    assert!(is_terminating(&app.get(&last).await));
    app.delete(&service).await;
}

#[tokio::test]
async fn a_value_that_means_nothing_is_refused() {
    let app = App::new("misspelt").await;
    let config = keep(app.config("config", ""), "yes");
    let in_template = json!({"spec": {"template": annotated(keys::KEEP, "inuse")}});
    for deployment in [app.deployment(&[&[&config]]), with(app.deployment(&[&[]]), in_template)] {
        let refusal = app
            .http
            .post(path(&deployment).trim_end_matches(app.name).trim_end_matches('/'), &deployment)
            .send()
            .await;
        let message = refusal.json()["message"].take();
        let names_the_values =
            message.as_str().unwrap().contains(r#"/keep: supported values: "true", "false", "in-use""#);
        assert!(refusal.code == 422 && names_the_values, "{refusal:?}");
    }
    let error = app
        .cluster
        .kubectl(&["cod", "apply", app.name, "--pack=all", "-f", "-"])
        .stdin(config.to_string())
        .fails()
        .await;
    assert!(error.contains("standard input, document 1") && error.contains(r#"cannot be "yes""#), "{error}");

    let secret = plain(&app, "secret", &config);
    app.apply(&secret).await;
    app.apply(&app.deployment(&[&[&reference(&secret)]])).await;
    app.until_reason(1, "InvalidSpecification", "/keep has an unsupported value").await;
}
