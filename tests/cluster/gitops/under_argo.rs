//! Real Argo CD, with the settings of the guide.

use std::time::Instant;

use super::{argo::Argo, outage::until_listable, *};
use crate::plugin::offline;

/// An app whose Namespace only Git brings.
fn unborn(argo: &Argo, name: &'static str) -> App {
    App { cluster: argo.cluster(), http: argo.cluster().http(), name }
}

/// What to commit for the deployment `name` in the app's Namespace. Its manifests have what exports and charts leave behind.
async fn render(app: &App, name: &str, flags: &str, workload: Value, password: &str) -> String {
    let leftovers =
        json!({"metadata": {"creationTimestamp": null, "annotations": {}, "labels": null}, "status": {}});
    let pod = json!({"spec": {"template": {"metadata": {"creationTimestamp": null}}}});
    let objects = [
        &with(with(workload, pod), leftovers),
        &app.secret("login", json!({"stringData": {"password": password}})),
        &app.config("settings", "ours"),
        &build::volume_claim(app.name, "data"),
    ];
    let args = ["render", name, "-n", app.name, "--create-namespace", "--on-failure=rollback", "-f", "-"];
    offline(&Vec::from_iter(args.into_iter().chain(flags.split_whitespace())))
        .stdin(list(&objects))
        .ok()
        .await
}

async fn packed_secrets(app: &App) -> Vec<Value> {
    let path =
        format!("/api/v1/namespaces/objectset-data/secrets?labelSelector={}={}", keys::OWNER_NAME, app.name);
    let typed = |it: &Value| with(it.clone(), json!({"apiVersion": "v1", "kind": "Secret"}));
    items(&app.http.get(&path).ok().await["items"]).iter().map(typed).collect()
}

async fn image(app: &App) -> Value {
    app.get(&app.workload("")).await["spec"]["template"]["spec"]["containers"][0]["image"].take()
}

#[tokio::test]
#[ignore = "slow tier"]
async fn two_applications_go_through_their_lives() {
    let Some(argo) = Argo::start().await else { return };
    let (shop, blog) = (unborn(&argo, "shop"), unborn(&argo, "blog"));
    let commit = async |app: &App, name, flags, workload, password| {
        argo.commit(app.name, &render(app, name, flags, workload, password).await).await
    };
    for app in [&shop, &blog] {
        commit(app, app.name, "", app.workload("1"), "one").await;
        argo.settles(app.name, "Healthy").await;
        app.until_ready().await;
    }
    let claim = |app: &App| build::volume_claim(app.name, "data");
    let data = [shop.get(&claim(&shop)).await, blog.get(&claim(&blog)).await];

    println!("an upgrade, which is Progressing until its pods are ready");
    commit(&shop, "shop", "", crate::failures::unready(shop.workload("2")), "two").await;
    shop.until_reason(2, "ObjectsNotReady", "Deployment shop/web").await;
    argo.settles("shop", "Progressing").await;
    shop.finish_pods().await;
    argo.settles("shop", "Healthy").await;
    assert_eq!((image(&shop).await, packed_secrets(&shop).await.len()), (json!("2"), 2));

    println!("an upgrade that is rolled back");
    commit(&blog, "blog", "", overdue(blog.workload("bad")), "two").await;
    blog.until_progress("RolledBack", "").await;
    argo.settles("blog", "Degraded").await;
    assert_eq!((image(&blog).await, blog.revisions().await), (json!("1"), vec![1, 2, 3]));

    println!("an approved upgrade");
    commit(&shop, "shop", "--approval=manual", shop.workload("3"), "two").await;
    argo.settles("shop", "Suspended").await;
    assert_eq!(image(&shop).await, "2");
    shop.cod("approve", "").ok().await;
    argo.settles("shop", "Healthy").await;
    assert_eq!(image(&shop).await, "3");

    println!("a pause with an emergency edit, and a sync meanwhile");
    shop.cod("pause", "").ok().await;
    shop.edit("settings", "emergency").await;
    commit(&shop, "shop", "--approval=automatic", shop.workload("3"), "two").await;
    argo.settles("shop", "Suspended").await;
    shop.until_reason(3, "ObjectsNotReady", "it was changed").await;
    assert_eq!(shop.text(&shop.config("settings", "")).await, "emergency");
    shop.cod("resume", "").ok().await;
    argo.settles("shop", "Healthy").await;

    println!("a rename: first as by somebody who has not read the guide");
    let (running, store) = (shop.get(&shop.workload("")).await, shop.neighbour("store"));
    commit(&shop, "store", "", shop.workload("3"), "two").await;
    store.until_progress("RevisionObjectCollision", "controlled by ClusterObjectSet shop-3").await;
    argo.cluster()
        .wait_for("/apis/argoproj.io/v1alpha1/namespaces/argocd/applications/shop", "Degraded", |it| {
            it["status"]["health"]["status"] == "Degraded"
        })
        .await;
    shop.until_ready().await;
    commit(&shop, "store", "--collision-protection=None", shop.workload("3"), "two").await;
    shop.until_gone(&shop.itself()).await;
    argo.settles("shop", "Healthy").await;
    commit(&shop, "store", "", shop.workload("3"), "two").await;
    argo.settles("shop", "Healthy").await;
    store.until_ready().await;
    shop.assert_intact(&[&running]).await;

    println!("the removal of one application");
    let others = packed_secrets(&blog).await;
    argo.delete("shop").await;
    shop.until_gone(&running).await;
    for gone in [&shop, &store] {
        eventually("its packed Secrets to go", async || packed_secrets(gone).await.is_empty()).await;
    }
    assert_eq!(others.len(), 2);
    blog.assert_intact(&Vec::from_iter(data.iter().chain(&others))).await;
    commit(&blog, "blog", "", blog.workload("2"), "one").await;
    argo.settles("blog", "Healthy").await;
}

#[tokio::test]
#[ignore = "slow tier"]
async fn a_restart_without_our_etcd_syncs_the_rest_and_finds_our_kinds_again() {
    let Some(argo) = Argo::start().await else { return };
    let (cluster, shop) = (argo.cluster(), unborn(&argo, "shop"));
    argo.commit("shop", &render(&shop, "shop", "", shop.workload("1"), "one").await).await;
    argo.settles("shop", "Healthy").await;
    let installed = [shop.get(&shop.workload("")).await, packed_secrets(&shop).await.remove(0)];

    let etcd = &cluster.etcd.members[0].process;
    etcd.kill();
    until_listable(cluster, false).await;
    argo.controller.kill();
    argo.controller.start().unwrap();
    let unrelated = build::config_map("default", "unrelated", "synced");
    argo.commit("unrelated", &unrelated.to_string()).await;
    argo.settles("unrelated", "Healthy").await;
    assert_eq!(shop.text(&unrelated).await, "synced");

    etcd.start().unwrap();
    let returned = Instant::now();
    eventually("the store", async || shop.cod("pause", "").run().await.code == Some(0)).await;
    // Only a watch of our kinds can tell it of this.
    argo.until("shop", "Synced", "Suspended").await;
    println!("Argo CD saw our kinds {:.1?} after etcd was started", returned.elapsed());
    shop.assert_intact(&installed.each_ref()).await;
}
