//! Gets, lists and watches, within a replica and across two.

use std::time::Duration;

use objectset_storage::{Config, Error, Freshness, Page, Part::Status, Range};

use crate::support::{Rig, SETS, Verbs, eventually, open, set};

fn names(page: &Page) -> Vec<&str> {
    page.objects.iter().map(|object| object.name()).collect()
}

#[tokio::test]
async fn a_read_on_one_replica_sees_every_finished_write_of_another() {
    let rig = Rig::start().await;
    let other = rig.replica().await;
    rig.store.create(&set("a")).await.unwrap();
    for count in 1..=50 {
        let written = rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = count.into());
        assert_eq!(written.await.unwrap(), other.read("a-1").await);
    }
}

#[tokio::test]
async fn pages_come_from_one_snapshot_until_it_is_compacted() {
    let rig = Rig::start().await;
    for group in ["a", "b", "c"] {
        rig.store.create(&set(group)).await.unwrap();
    }
    let first =
        rig.store.list(SETS, Freshness::Latest, &Range { limit: Some(1), ..Range::ALL }).await.unwrap();
    assert_eq!((names(&first), first.remaining), (vec!["a-1"], 2));

    rig.store.delete("b-1", None).await.unwrap();
    rig.store.create(&set("d")).await.unwrap();
    let rest = Range { after: "a-1", ..Range::ALL };
    let second = async || rig.store.list(SETS, Freshness::Exact(first.revision), &rest).await;
    assert_eq!(names(&second().await.unwrap()), ["b-1", "c-1"]);

    let compaction_interval = Some(Duration::from_millis(100));
    let _compactor = open(Config { compaction_interval, ..Config::new(rig.etcd.endpoints()) }).await;
    eventually("compaction", async || matches!(second().await, Err(Error::Expired(_)))).await;
    assert_eq!(names(&rig.store.list(SETS, Freshness::Latest, &rest).await.unwrap()), ["c-1", "d-1"]);
}

#[tokio::test]
async fn a_version_from_the_future_is_refused() {
    let rig = Rig::start().await;
    let outcome = rig.store.list(SETS, Freshness::AtLeast(1_000_000), &Range::ALL).await;
    assert!(matches!(outcome, Err(Error::FutureVersion { asked: 1_000_000, .. })), "{outcome:?}");
}

#[tokio::test]
async fn a_watch_resumes_on_a_replica_that_started_later() {
    let rig = Rig::start().await;
    let start = rig.store.list(SETS, Freshness::Latest, &Range::ALL).await.unwrap().revision;
    rig.store.create(&set("a")).await.unwrap();
    rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await.unwrap();
    rig.store.delete("a-1", None).await.unwrap();

    let mut watch = rig.replica().await.watch(SETS, start).await.unwrap();
    for (step, sides) in (1..).zip([(false, true), (true, true), (true, false)]) {
        let event = watch.next().await.unwrap().remove(0);
        assert_eq!((event.revision, (event.old.is_some(), event.new.is_some())), (start + step, sides));
    }
}
