//! When etcd is away, full or not the same, the store says so. It never says "not found".

use etcd_client::DeleteOptions;
use objectset_storage::{Error, Freshness, HeadRange, Part::Status};

use crate::support::{ROOT, Rig, SETS, Verbs, eventually, large_set, set};

#[tokio::test]
async fn service_stops_with_etcd_and_resumes_with_it() {
    let rig = Rig::start().await;
    let created = rig.store.create(&set("a")).await.unwrap();
    let etcd = &rig.etcd.members[0].process;
    etcd.kill();
    for name in ["a-1", "absent-1"] {
        assert!(matches!(rig.store.get(SETS, name, Freshness::Latest).await, Err(Error::Unavailable(_))));
    }
    assert!(matches!(rig.store.create(&set("b")).await, Err(Error::Unavailable(_))));

    etcd.start().unwrap();
    eventually("service", async || rig.store.get(SETS, "a-1", Freshness::Latest).await.is_ok()).await;
    assert_eq!(rig.store.read("a-1").await, created);
}

#[tokio::test]
async fn a_wiped_store_is_not_served_as_an_empty_one() {
    let rig = Rig::start().await;
    rig.store.create(&set("a")).await.unwrap();
    let late = rig.store.plan("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await;
    let mut watch = rig.store.watch(SETS, rig.store.find("a-1").await.unwrap().revision()).await.unwrap();
    rig.raw().await.delete(ROOT, Some(DeleteOptions::new().with_prefix())).await.unwrap();

    assert!(rig.store.put(late).await.is_err());
    assert!(rig.store.create(&set("b")).await.is_err());
    assert!(matches!(watch.next_changes().await, Err(Error::Unavailable(_))));
    assert!(matches!(rig.store.get(SETS, "a-1", Freshness::Latest).await, Err(Error::Unavailable(_))));
    assert!(matches!(
        rig.store.heads(SETS, Freshness::Any, &HeadRange::ALL).await,
        Err(Error::Unavailable(_))
    ));
    assert!(rig.keys("").await.is_empty());
}

#[tokio::test]
async fn a_full_etcd_refuses_writes_and_goes_on_serving_reads() {
    let rig = Rig::start().await;
    let created = rig.store.create(&set("a")).await.unwrap();
    let etcd = &rig.etcd.members[0].process;
    etcd.stop().await;
    etcd.edit_args(|args| args.push("--quota-backend-bytes=1000000".into()));
    etcd.start().unwrap();
    let fill = async || rig.store.create(&large_set("b", 3_000_000)).await;
    eventually("etcd to be full", async || matches!(fill().await, Err(Error::Full))).await;
    assert_eq!(rig.store.read("a-1").await, created);
    assert!(rig.store.find("b-1").await.is_none());
}
