use std::{cell::Cell, fs, time::Duration};

use futures::future::join_all;
use objectset_openapi::{DEFAULT_GROUP, keys};
use objectset_sandbox::{Authority, Identity};
use serde_json::json;
use tokio::time::sleep;

use super::{
    installation::{Installation, NAMESPACE},
    *,
};
use crate::harness::{eventually, project_path, shared};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_cold_start_rolls_out_and_a_reinstall_loses_nothing() {
    let cluster = Cluster::bare().await;
    let installation = Installation::start(&cluster, "deploy", DEFAULT_GROUP, &[]).await;
    await_store(&cluster).await;
    cluster.control_plane.start_controllers().await.unwrap();
    let (first, second) = (application("app", &["a"], "1"), application("app", &["a", "b"], "2"));
    roll_out(&cluster, &first).await;
    roll_out(&cluster, &second).await;
    let pods = format!("/api/v1/namespaces/{NAMESPACE}/pods");
    cluster
        .wait_for(&pods, "five pods to pass admission", |pods| pods["items"].as_array().unwrap().len() == 5)
        .await;
    let before = installed(&cluster).await;

    cluster.kubectl(&["delete", "-k", &project_path("deploy"), "--wait=false"]).ok().await;
    drop(installation);
    cluster.wait_until_gone(&format!("/api/v1/namespaces/{NAMESPACE}")).await;
    let _installation = Installation::start(&cluster, "deploy", DEFAULT_GROUP, &[]).await;
    await_store(&cluster).await;
    roll_out(&cluster, &second).await;
    assert_eq!(installed(&cluster).await, before);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "slow tier"]
async fn no_write_fails_while_authorities_rotate_and_replicas_restart() {
    let cluster = Cluster::bare().await;
    let flags = ["--certificate-lifetime=24s", "--shutdown-delay-duration=1s"];
    let installation = Installation::start(&cluster, "deploy", DEFAULT_GROUP, &flags).await;
    await_store(&cluster).await;
    let done = Cell::new(false);
    let disturb = async {
        let (first_bundle, first_etcd) = (installation.ca_bundle().await, etcd_certificate(&cluster).await);
        rotate_front_proxy(&cluster, &installation).await;
        eventually("the first authority to retire", async || {
            assert_every_replica_is_trusted(&installation).await;
            installation.ca_bundle().await.iter().all(|authority| !first_bundle.contains(authority))
        })
        .await;
        // From here on, new connections need etcd to present its second certificate.
        let expiry = x509_parser::pem::parse_x509_pem(&first_etcd)
            .unwrap()
            .1
            .parse_x509()
            .unwrap()
            .validity()
            .not_after;
        eventually("etcd's first certificate to expire", async || {
            x509_parser::time::ASN1Time::now() > expiry
        })
        .await;
        restart_in_turn(&installation).await;
        done.set(true);
    };
    let (acknowledged, ()) =
        tokio::join!(join_all((0..3).map(|writer| write_until(&cluster, writer, &done))), disturb);

    let stored = cluster.http().get(&cluster.path("clusterobjectdeployments")).ok().await;
    for (writer, count) in acknowledged.into_iter().enumerate() {
        let labels = stored["items"][writer]["metadata"]["annotations"].as_object().unwrap();
        assert!(count > 20 && (0..count).all(|write| labels.contains_key(&format!("write-{write}"))));
    }
}

#[tokio::test]
async fn the_overlays_are_accepted_by_kube_apiserver() {
    let cluster = shared().await;
    for (overlay, has_etcd) in
        [("external-etcd", false), ("openshift", true), ("single-member", true), ("with-backups", true)]
    {
        let rendered =
            cluster.kubectl(&["kustomize", &project_path(&format!("deploy/overlays/{overlay}"))]).ok().await;
        assert_eq!(rendered.contains("kind: StatefulSet"), has_etcd);
        // A dry run makes no namespace to put things in.
        let rendered = rendered.replace(&format!("namespace: {NAMESPACE}"), "namespace: default");
        cluster
            .kubectl(&["apply", "--dry-run=server", "--validate=strict", "-f", "-"])
            .stdin(rendered)
            .ok()
            .await;
    }
}

/// Adds annotations one by one, with no retries, and returns how many.
async fn write_until(cluster: &Cluster, writer: usize, done: &Cell<bool>) -> usize {
    let mut deployment = application(&format!("writer-{writer}"), &["a"], "1");
    deployment["metadata"]["annotations"] = json!({keys::PAUSED: "true"});
    apply(cluster, &deployment).await;
    let (http, path) = (cluster.http(), cluster.path(&format!("clusterobjectdeployments/writer-{writer}")));
    let mut count = 0;
    while !done.get() {
        http.merge_patch(&path, &json!({"metadata": {"annotations": {format!("write-{count}"): ""}}}))
            .ok()
            .await;
        count += 1;
        sleep(Duration::from_millis(50)).await;
    }
    count
}

async fn restart_in_turn(installation: &Installation<'_>) {
    for replica in &installation.replicas {
        installation.service.set_ready(replica.port.number(), false);
        assert!(replica.process.stop().await.unwrap().success());
        replica.process.start().unwrap();
        installation.await_readiness(replica).await;
    }
}

async fn assert_every_replica_is_trusted(installation: &Installation<'_>) {
    for replica in &installation.replicas {
        let client =
            installation.direct(replica.port.number(), &installation.ca_bundle().await, None).unwrap();
        client.request_text(http::Request::get("/livez").body(Vec::new()).unwrap()).await.unwrap();
    }
}

async fn etcd_certificate(cluster: &Cluster) -> Vec<u8> {
    let secrets = kube::Api::<k8s_openapi::api::core::v1::Secret>::namespaced(cluster.client(), NAMESPACE);
    secrets.get("objectset-etcd-tls").await.unwrap().data.unwrap().remove("tls.crt").unwrap().0
}

/// Trusts a second authority, moves kube-apiserver to a certificate from it, and distrusts the first.
async fn rotate_front_proxy(cluster: &Cluster, installation: &Installation<'_>) {
    let plane = &cluster.control_plane;
    let old = plane.front_proxy_ca.issue_client("front-proxy-client.old", None).unwrap();
    fs::copy(&plane.front_proxy.certificate, &old.certificate).unwrap();
    fs::copy(&plane.front_proxy.key, &old.key).unwrap();
    let authority = Authority::open(&plane.dir, "next-front-proxy-ca").unwrap();
    let new = authority.issue_client("front-proxy-client", None).unwrap();

    let trusted = &plane.front_proxy_ca.files.certificate;
    fs::write(trusted, [plane.front_proxy_ca.pem(), authority.pem()].concat()).unwrap();
    await_verdict(cluster, installation, &new, true).await;

    let connections = installation.service.connections();
    fs::copy(&new.key, &plane.front_proxy.key).unwrap();
    fs::copy(&new.certificate, &plane.front_proxy.certificate).unwrap();
    eventually("kube-apiserver to connect anew", async || installation.service.connections() > connections)
        .await;

    fs::write(trusted, authority.pem()).unwrap();
    // kube-apiserver only ever adds to the published bundle.
    let published = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";
    eventually("the old authority to be withdrawn", async || {
        let patch = json!({"data": {"requestheader-client-ca-file": authority.pem()}});
        cluster.http().merge_patch(published, &patch).ok().await;
        sleep(Duration::from_millis(500)).await;
        cluster.get(published).await.unwrap()["data"]["requestheader-client-ca-file"] == authority.pem()
    })
    .await;
    await_verdict(cluster, installation, &old, false).await;
}

async fn await_verdict(cluster: &Cluster, installation: &Installation<'_>, proxy: &Identity, believed: bool) {
    for replica in &installation.replicas {
        eventually("a replica to follow the front proxy's authority", async || {
            let roots = installation.ca_bundle().await;
            let client = installation.direct(replica.port.number(), &roots, Some(proxy.clone())).unwrap();
            let request =
                http::Request::get(cluster.path("clusterobjectsets")).header("X-Remote-User", "admin");
            let request = request.header("X-Remote-Group", "system:masters").body(Vec::new().into()).unwrap();
            client.send(request).await.unwrap().status() == if believed { 200 } else { 401 }
        })
        .await;
    }
}
