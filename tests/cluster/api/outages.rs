//! What clients see while etcd is away, and after kube-apiserver has been.

use super::{greeting, text_of};
use crate::harness::{build, eventually, lease};

#[tokio::test]
async fn without_etcd_requests_get_503_and_discovery_still_answers() {
    let cluster = lease().await;

    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    http.post(&collection, &greeting("kept", "text")).ok().await;
    let (etcd, kept) = (&cluster.etcd.members[0].process, format!("{collection}/kept"));

    // One that hangs is worse than one that is gone: no connection is refused.
    for hangs in [false, true] {
        if hangs {
            etcd.pause()
        } else {
            etcd.kill()
        }
        let absent = format!("{collection}/absent");
        for request in [
            http.get(&kept),
            http.get(&absent),
            http.get(&collection),
            http.post(&collection, &greeting("kept", "")),
        ] {
            let response = request.send().await;
            assert!(response.code == 503 && response.text().contains("etcd"), "{response:?}");
        }
        assert!(
            cluster.kubectl(&["api-resources", "--cached=false"]).ok().await.contains("clusterobjectsets")
        );
        if hangs {
            etcd.resume()
        } else {
            etcd.start().unwrap()
        }
        cluster.wait_for(&kept, "service to resume", |object| text_of(object) == "text").await;
    }
}

#[tokio::test]
async fn a_restarted_kube_apiserver_serves_our_openapi_and_deletes_namespaces() {
    let cluster = lease().await;
    cluster.control_plane.restart_apiserver().await.unwrap();
    let http = cluster.http();
    for (path, accept) in [
        ("/openapi/v2", "application/json"),
        ("/openapi/v2", "application/com.github.proto-openapi.spec.v2@v1.0+protobuf"),
        ("/openapi/v3/apis/olm.operatorframework.io/v1", "application/json"),
    ] {
        eventually(&format!("our kinds in {path} as {accept}"), async || {
            let response = http.get(path).header("accept", accept).send().await;
            response.code == 200
                && ["ClusterObjectSet", "ClusterObjectDeployment"]
                    .iter()
                    .all(|kind| response.text().contains(kind))
        })
        .await;
    }
    assert!(http.get("/openapi/v3").send().await.text().contains("apis/olm.operatorframework.io/v1"));

    http.post("/api/v1/namespaces", &build::namespace("passing")).ok().await;
    cluster.kubectl(&["delete", "namespace", "passing", "--timeout=60s"]).ok().await;
}
