//! An outage of our etcd stops nobody else. Argo CD's part is in `under_argo`.

use super::*;
use crate::harness::Cluster;

/// Waits until kube-apiserver's discovery offers to list our kinds, or no longer does.
pub async fn until_listable(cluster: &Cluster, is_listable: bool) {
    let listable =
        async || cluster.kubectl(&["api-resources", "--verbs=list,watch", "--cached=false"]).run().await;
    eventually("discovery", async || listable().await.stdout.contains("clusterobjectsets") == is_listable)
        .await;
}

#[tokio::test]
async fn without_our_etcd_a_new_garbage_collector_starts_at_once_and_namespaces_are_deleted() {
    let (app, lease) = App::alone("blackout").await;
    let config = app.config("installed", "");
    app.roll_out(&[&[&config]]).await;
    let (etcd, manager) = (&lease.etcd.members[0].process, &lease.control_plane.controller_manager);
    etcd.kill();
    until_listable(&lease, false).await;
    manager.kill();
    let earlier = manager.log().len();
    manager.start().unwrap();

    let owner = app.apply(&app.config("owner", "")).await;
    let dependent =
        app.apply(&with(app.config("dependent", ""), crate::rollout::app::controlled_by(&owner))).await;
    app.delete(&owner).await;
    app.until_gone(&dependent).await;
    // This is what it logs if it has waited for a kind in vain.
    let log = manager.log().split_off(earlier).to_lowercase();
    assert!(log.contains("all resource monitors have synced") && !log.contains("timed out waiting"), "{log}");
    app.apply(&build::namespace("blackout-passing")).await;
    lease.kubectl(&["delete", "namespace", "blackout-passing"]).ok().await;
    assert_says(&lease.kubectl(&["get", "cod"]).fails().await, &["ServiceUnavailable", "etcd"]);
    assert!(app.exists(&config).await);

    // Another process takes back what this one has announced.
    lease.replicas[0].process.kill();
    etcd.start().unwrap();
    lease.restart_server(true).await;
    until_listable(&lease, true).await;
    app.uninstall().await;
    app.until_gone(&config).await;
}
