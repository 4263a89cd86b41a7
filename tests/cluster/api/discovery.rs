//! The documents that the aggregator fetches and caches.

use crate::{harness::Http, reference::still};

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[tokio::test]
async fn documents_have_their_exact_type_and_a_tag_that_spares_the_next_download() {
    let cluster = still().await;
    let http = Http::new(&cluster.admin_at(&cluster.replicas[0].direct));
    for (path, content_type, content) in [
        ("/apis", AGGREGATED, "APIGroupDiscoveryList"),
        ("/apis", "application/json", "APIGroupList"),
        ("/version", "application/json", "gitVersion"),
        ("/openapi/v2", "application/json", "swagger"),
        ("/openapi/v3/apis/olm.operatorframework.io/v1?hash=STALE", "application/json", "ClusterObjectSet"),
    ] {
        let request = || http.get(path).header("accept", content_type);
        let response = request().send().await;
        assert!(response.code == 200 && response.text().contains(content), "{path}: {response:?}");
        assert_eq!(response.header_values("content-type"), [content_type]);
        let again = request().header("if-none-match", &response.header_values("etag")[0]).send().await;
        assert_eq!((again.code, again.body.len()), (304, 0), "{path}");
    }
}
