//! Gets, lists and watches, within a replica and across two.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use etcd_client::CompactionOptions;
use futures::future::BoxFuture;
use objectset_storage::{
    Config, Error, Freshness, Guard, HeadRange, Inspector, Page, Part::Status, Stamp, Store, TrustFirstStore,
};
use prometheus_client::registry::Registry;

use crate::support::{Rig, SETS, Verbs, eventually, key, open, set};

/// A guard that keeps its replica away from etcd while it is set.
#[derive(Clone, Default)]
struct Door(Arc<AtomicBool>);

impl Guard for Door {
    fn admit<'a>(
        &'a self,
        etcd: &'a Inspector,
        seen: Option<&'a Stamp>,
    ) -> BoxFuture<'a, Result<Stamp, String>> {
        match self.0.load(Ordering::SeqCst) {
            true => Box::pin(async { Err("shut".into()) }),
            false => Box::pin(async move { TrustFirstStore(vec![key(0)]).admit(etcd, seen).await }),
        }
    }
}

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
    let first = rig
        .store
        .heads(SETS, Freshness::Latest, &HeadRange { limit: Some(1), ..HeadRange::ALL })
        .await
        .unwrap();
    assert_eq!((names(&first), first.remaining), (vec!["a-1"], 2));

    rig.store.delete("b-1", None).await.unwrap();
    rig.store.create(&set("d")).await.unwrap();
    let rest = HeadRange { after: "a-1", ..HeadRange::ALL };
    let second = async || rig.store.heads(SETS, Freshness::Exact(first.revision), &rest).await;
    assert_eq!(names(&second().await.unwrap()), ["b-1", "c-1"]);

    let compaction_interval = Some(Duration::from_millis(100));
    let _compactor = open(Config { compaction_interval, ..Config::new(rig.etcd.endpoints()) }).await;
    eventually("compaction", async || matches!(second().await, Err(Error::Expired(_)))).await;
    assert_eq!(names(&rig.store.heads(SETS, Freshness::Latest, &rest).await.unwrap()), ["c-1", "d-1"]);
}

#[tokio::test]
async fn a_version_from_the_future_is_refused() {
    let rig = Rig::start().await;
    let outcome = rig.store.heads(SETS, Freshness::AtLeast(1_000_000), &HeadRange::ALL).await;
    assert!(matches!(outcome, Err(Error::FutureVersion { asked: 1_000_000, .. })), "{outcome:?}");
    // Its client has been away during a restore, and must list again.
    let mut watch = rig.store.watch(SETS, 1_000_000).await.unwrap();
    assert!(matches!(watch.next_changes().await, Err(Error::Expired(_))));
}

#[tokio::test]
async fn a_replica_starts_although_another_user_of_etcd_has_compacted_it() {
    let (rig, mut revision) = (Rig::start().await, 0);
    let mut raw = rig.raw().await;
    rig.store.create(&set("a")).await.unwrap();
    for _ in 0..10 {
        revision = raw.put("/other", "", None).await.unwrap().header().unwrap().revision();
    }
    raw.compact(revision - 5, None).await.unwrap();
    let created = rig.store.create(&set("b")).await.unwrap();
    assert_eq!(rig.replica().await.read("b-1").await, created);
}

#[tokio::test]
async fn a_deletion_at_the_point_of_compaction_reaches_a_replica_that_was_away() {
    let rig = Rig::start().await;
    rig.store.create(&set("a")).await.unwrap();
    let door = Door::default();
    let config = Config::new(rig.etcd.endpoints());
    let away = Store::open(config, door.clone(), &mut Registry::default()).await.unwrap();
    eventually("the replica", async || away.problem().is_none()).await;
    door.0.store(true, Ordering::SeqCst);
    away.recheck();
    eventually("the replica to leave", async || away.problem().is_some_and(|why| why.contains("shut"))).await;

    rig.store.delete("a-1", None).await.unwrap();
    let revision = rig.store.heads(SETS, Freshness::Latest, &HeadRange::ALL).await.unwrap().revision;
    rig.raw().await.compact(revision, Some(CompactionOptions::new().with_physical())).await.unwrap();
    door.0.store(false, Ordering::SeqCst);
    eventually("the replica to return", async || away.problem().is_none()).await;
    assert!(away.find("a-1").await.is_none());
}

#[tokio::test]
async fn a_watch_resumes_on_a_replica_that_started_later() {
    let rig = Rig::start().await;
    let start = rig.store.heads(SETS, Freshness::Latest, &HeadRange::ALL).await.unwrap().revision;
    rig.store.create(&set("a")).await.unwrap();
    rig.store.update("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await.unwrap();
    rig.store.delete("a-1", None).await.unwrap();

    let mut watch = rig.replica().await.watch(SETS, start).await.unwrap();
    for (step, sides) in (1..).zip([(false, true), (true, true), (true, false)]) {
        let event = watch.next_changes().await.unwrap().remove(0);
        assert_eq!((event.revision, (event.old.is_some(), event.new.is_some())), (start + step, sides));
    }
}
