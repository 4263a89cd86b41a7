//! Input past the limits gets a `Status` that names the limit, and stores nothing.

use serde_json::json;

use super::greeting;
use crate::reference::still;

#[tokio::test]
async fn malformed_oversized_and_deep_bodies_are_refused() {
    let cluster = still().await;
    let collection = cluster.path("clusterobjectdeployments");
    let with_text = |raw: &str| greeting("refused", "TEXT").to_string().replace("\"TEXT\"", raw).into_bytes();
    let nested = |depth: usize| with_text(&("[".repeat(depth) + &"]".repeat(depth)));
    let mut not_utf8 = with_text("\"?\"");
    not_utf8.iter_mut().filter(|byte| **byte == b'?').for_each(|byte| *byte = 0xff);
    let (json, yaml) = ("application/json", "application/yaml");
    for (media_type, body, code, cause) in [
        (json, with_text("\"cut"), 400, "line 1 column"),
        (json, not_utf8.clone(), 400, "unicode"),
        (yaml, [b"# YAML\n", &not_utf8[..]].concat(), 400, "utf-8"),
        (json, with_text("\"\\ud800\""), 400, "cannot read the body"),
        (json, nested(129), 400, "128 levels"),
        (json, nested(1_000_000), 400, "128 levels"),
        (yaml, [b"# YAML\n", &nested(10_000)[..]].concat(), 400, "128"),
        (yaml, b"a: 1\n---\nb: 2\n".to_vec(), 400, "one YAML document"),
        (json, with_text(&format!("\"{}\"", "a".repeat(32 << 20))), 413, "32 MiB"),
    ] {
        let response = cluster.http().request("POST", &collection).body(media_type, body).send().await;
        let status = response.json();
        assert_eq!((response.code, &status["kind"]), (code, &json!("Status")), "{response:?}");
        assert!(status["message"].as_str().unwrap().contains(cause), "{response:?} does not say {cause:?}");
    }
    assert_eq!(cluster.get(&format!("{collection}/refused")).await, None);
}

#[tokio::test]
async fn a_patch_cannot_grow_an_object_past_the_limits() {
    let cluster = still().await;
    let (http, collection) = (cluster.http(), cluster.path("clusterobjectdeployments"));
    let created = http.post(&collection, &greeting("grown", &"a".repeat(100_000))).ok().await;
    let data = "/spec/template/spec/phases/0/objects/0/object/data";
    let doubling = (0..40).map(|step| json!({"op": "copy", "from": data, "path": format!("{data}/{step}")}));
    let deep = (0..100).fold(json!({}), |inner, _| json!({"a": inner}));
    let deepening = ["/a".to_owned(), "/a".repeat(100)]
        .map(|at| json!({"op": "add", "path": format!("{data}{at}"), "value": deep}));
    let path = format!("{collection}/grown");
    for (patch, code, cause) in [(doubling.collect(), 413, "32 MiB"), (deepening.to_vec(), 400, "128 levels")]
    {
        let response = http.request("PATCH", &path).json("application/json-patch+json", &patch).send().await;
        assert!(response.code == code && response.text().contains(cause), "{response:?}");
    }
    assert!(cluster.get(&path).await == Some(created));
}
