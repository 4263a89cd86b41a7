use super::{upload::Upload, *};
use crate::{harness::shared, spare::SpareReplica};

#[tokio::test]
async fn sigterm_ends_watches_and_finishes_the_requests_that_have_begun() {
    let cluster = shared().await;
    let replica = SpareReplica::serving(cluster, &[]).await;
    let deployments = cluster.path("clusterobjectdeployments");
    let query = "watch=true&allowWatchBookmarks=true&fieldSelector=metadata.name=none";
    let mut watch = replica.request("GET", &format!("{deployments}?{query}")).lines().await;
    let body = application("drained", &["a"], "1").to_string();
    let admin = cluster.admin_at(&replica.direct);
    let mut upload = Upload::begin(&admin, &deployments, body.len()).await;

    let finish = async {
        assert_eq!(watch.next_json().await.unwrap()["type"], "BOOKMARK");
        assert_eq!(watch.next_line().await, None);
        upload.send(body.as_bytes()).await.unwrap();
        upload.response().await
    };
    let (status, response) = tokio::join!(replica.process.stop(), finish);
    assert!(response.starts_with("HTTP/1.1 201"), "{response}");
    assert!(status.unwrap().success());
    assert!(!replica.process.log().contains("did not drain"));
    assert!(cluster.get(&format!("{deployments}/drained")).await.is_some());
}

#[tokio::test]
async fn sigterm_fails_readiness_before_service_ends_and_a_second_one_aborts() {
    let cluster = shared().await;
    let replica = SpareReplica::serving(cluster, &["--shutdown-delay-duration=1h"]).await;
    let observe = async {
        let report = replica.wait_for("/readyz", 503).await;
        assert!(report.contains("[-]shutdown failed"), "{report}");
        assert_eq!(replica.request("GET", "/livez").send().await.code, 200);
        replica.request("GET", &cluster.path("clusterobjectsets?limit=1")).ok().await;
        replica.process.stop().await
    };
    let (_, status) = tokio::join!(replica.process.stop(), observe);
    assert_eq!(status.unwrap().code(), Some(1));
    assert!(replica.process.log().contains("aborted by a second signal"));
}
