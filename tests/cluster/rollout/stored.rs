//! A store and a cluster as the server of store format 1 left them, in the middle of an upgrade.

use std::collections::BTreeMap;

use objectset_openapi::keys;
use serde::Deserialize;
use serde_json::{Value, json};

use super::app::{App, is_anchored, path};
use crate::{
    harness::{Private, options},
    operations::recovery::{RECORD, replace_data},
};

/// Revision 1 is complete. Revision 2 drops an object, and waits at a gate before it changes another.
#[derive(Deserialize)]
struct Fixture {
    /// Every key of the store, with its value in hexadecimal.
    etcd: BTreeMap<String, String>,
    /// The installed objects and a referenced Secret, without what the cluster assigns.
    objects: Vec<Value>,
}

#[tokio::test]
async fn a_stored_rollout_that_is_half_done_goes_on() {
    let fixture: Fixture =
        serde_json::from_str(include_str!("../../fixtures/half-done-rollout.json")).unwrap();
    let sandbox = Private::start(options()).await;
    let (app, cluster) = (App::on(sandbox.0, "half").await, sandbox.0);
    cluster.replicas[0].process.kill();
    replace_data(cluster, None).await;
    app.http.delete(RECORD).ok().await;
    let mut etcd = etcd_client::Client::connect(cluster.etcd.endpoints(), None).await.unwrap();
    for (key, value) in fixture.etcd {
        etcd.put(key, hex::decode(value).unwrap(), None).await.unwrap();
    }
    let mut lasting = Vec::new();
    for object in &fixture.objects {
        app.http.post(path(object).rsplit_once('/').unwrap().0, object).ok().await;
        // A create makes every field its caller's.
        let managers = json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}});
        lasting.push(app.patch(object, managers).await);
    }
    let (config, dropped) = (app.config("config", ""), app.config("dropped", ""));
    lasting.retain(|object| path(object) != path(&dropped));
    app.until(&app.workload(""), "its pod", |live| live["status"]["readyReplicas"] == 1).await;
    app.until(&app.job(), "its end", |live| live["status"]["succeeded"] == 1).await;
    let pods = app.uids("pods,replicasets").await;

    cluster.restart_server(true).await;
    for revision in [1, 2] {
        let has_inventory = |set: &Value| set["metadata"]["annotations"][keys::INVENTORY].is_string();
        app.until(&app.revision(revision), "its inventory", has_inventory).await;
    }
    assert_eq!(app.text(&config).await, "1");
    app.open(&app.gate("gate")).await;
    app.until_ready().await;
    app.until_reason(1, "Archived", "").await;
    app.assert_intact(&Vec::from_iter(&lasting)).await;
    assert_eq!((app.revisions().await, app.uids("pods,replicasets").await), (vec![1, 2], pods));
    assert!(
        app.text(&config).await == "2" && is_anchored(&app.get(&config).await) && !app.exists(&dropped).await
    );
}
