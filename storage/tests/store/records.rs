//! What lies in etcd: heads, content in chunks, and what becomes of damage and leftovers.

use std::time::Duration;

use objectset_openapi::keys::LAST_APPLIED;
use objectset_storage::{
    Config, Error, Freshness, HeadRange,
    Part::{Main, Status},
};
use serde_json::json;

use crate::support::{ROOT, Rig, SETS, Verbs, eventually, large_set, open, set};

#[tokio::test]
async fn content_past_etcds_request_limit_reads_back_and_goes_with_its_object() {
    let rig = Rig::start().await;
    let given = large_set("a", 5_000_000);
    rig.store.create(&given).await.unwrap();
    assert_eq!(rig.keys("content/").await.len(), 4);
    assert!(rig.keys("uploads/").await.is_empty());
    assert!(rig.replica().await.read("a-1").await["spec"] == given["spec"]);

    rig.store.delete("a-1", None).await.unwrap();
    let keys = rig.keys("").await.into_keys().filter(|key| !key.contains("/receipts/"));
    assert_eq!(keys.collect::<Vec<_>>(), ["marker", "sealing"].map(|key| format!("{ROOT}/index/{key}")));
}

#[tokio::test]
async fn only_a_change_of_content_writes_content() {
    let rig = Rig::start().await;
    rig.store.create(&large_set("a", 100_000)).await.unwrap();
    let content = rig.keys("content/").await;
    rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await.unwrap();
    rig.store.update("a-1", Main, |set| set["metadata"]["labels"] = json!({"a": "b"})).await.unwrap();
    assert_eq!(rig.keys("content/").await, content);

    let annotate =
        rig.store.update("a-1", Main, |set| set["metadata"]["annotations"][LAST_APPLIED] = "{}".into());
    let annotated = annotate.await.unwrap();
    let replaced = rig.keys("content/").await;
    assert!(replaced.len() == 1 && replaced != content);
    assert!(rig.replica().await.read("a-1").await == annotated);
}

#[tokio::test]
async fn the_chunks_of_a_write_that_never_committed_are_swept() {
    let rig = Rig::start().await;
    let kept = rig.store.create(&large_set("a", 3_000_000)).await.unwrap();
    let content = rig.keys("content/").await;
    assert!(matches!(rig.store.create(&large_set("a", 3_000_001)).await, Err(Error::Overtaken)));
    assert_eq!(rig.keys("uploads/").await.len(), 1);

    let compaction_interval = Some(Duration::from_millis(100));
    let _sweeper = open(Config { compaction_interval, ..Config::new(rig.etcd.endpoints()) }).await;
    eventually("the sweep", async || rig.keys("uploads/").await.is_empty()).await;
    assert_eq!(rig.keys("content/").await, content);
    assert!(rig.replica().await.read("a-1").await == kept);
}

#[tokio::test]
async fn a_damaged_record_is_an_error_that_names_its_key() {
    let rig = Rig::start().await;
    let mut raw = rig.raw().await;
    let mut chunk_of = async |group: &str| {
        let before = rig.keys("content/").await;
        rig.store.create(&set(group)).await.unwrap();
        let key = rig.keys("content/").await.into_keys().find(|key| !before.contains_key(key)).unwrap();
        let bytes = raw.get(&*key, None).await.unwrap().kvs()[0].value().to_vec();
        (key, bytes)
    };
    let (flipped, mut bytes) = chunk_of("flipped").await;
    let (swapped, _) = chunk_of("swapped").await;
    let (missing, _) = chunk_of("missing").await;
    let (_, intact) = chunk_of("intact").await;
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    raw.put(&*flipped, bytes, None).await.unwrap();
    raw.put(&*swapped, intact, None).await.unwrap();
    raw.delete(&*missing, None).await.unwrap();
    let future = format!("{ROOT}/index/clusterobjectsets/future-1");
    raw.put(&*future, [3, 0, 0], None).await.unwrap();
    // A replica starts a little in the past. This leaves it none in which the records were whole.
    let now = rig.store.create(&set("later")).await.unwrap()["metadata"]["resourceVersion"].take();
    raw.compact(now.as_str().unwrap().parse().unwrap(), None).await.unwrap();

    let replica = rig.replica().await;
    for (name, key) in
        [("flipped-1", flipped), ("swapped-1", swapped), ("missing-1", missing), ("future-1", future)]
    {
        let error = replica.get(SETS, name, Freshness::Latest).await.unwrap_err();
        assert!(matches!(error, Error::Damaged { .. }), "{error}");
        assert!(error.to_string().contains(key.trim_end_matches("0000")), "{error}");
    }
    let listed = replica.heads(SETS, Freshness::Latest, &HeadRange::ALL).await.unwrap().objects;
    let damaged = listed.iter().filter(|head| head.placeholder().is_some()).map(|head| head.name());
    assert_eq!(Vec::from_iter(damaged), ["flipped-1", "future-1", "missing-1", "swapped-1"]);
    assert!(replica.find("intact-1").await.is_some());
}
