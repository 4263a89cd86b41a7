//! Records are sealed, and move to a new key while the store serves.

use std::{cell::Cell, time::Duration};

use etcd_client::GetOptions;
use futures::future::join_all;
use objectset_storage::{
    Config, Error, Freshness, HeadRange,
    Part::{Main, Status},
    Store, TrustFirstStore,
};
use prometheus_client::registry::Registry;
use rand::{Rng, SeedableRng, rngs::StdRng};
use serde_json::json;
use tokio::time::timeout;

use crate::support::{ROOT, Rig, SETS, Verbs, eventually, key, large_set, list, open_with, reseal, set};

#[tokio::test]
async fn a_record_that_is_copied_to_another_key_is_damaged() {
    let rig = Rig::start().await;
    let mut raw = rig.raw().await;
    rig.store.create(&set("a")).await.unwrap();
    let head = |name| format!("{ROOT}/index/clusterobjectsets/{name}");
    let value = raw.get(head("a-1"), None).await.unwrap().kvs()[0].value().to_vec();
    raw.put(head("b-1"), value, None).await.unwrap();
    rig.store.create(&set("later")).await.unwrap();
    let error = rig.store.get(SETS, "b-1", Freshness::Latest).await.unwrap_err();
    assert!(
        matches!(error, Error::Damaged { .. }) && error.to_string().contains("another etcd key"),
        "{error}"
    );

    // It holds no rotation up, and stays what it is.
    reseal(&rig.store, 1).await.unwrap();
    assert!(matches!(rig.store.get(SETS, "b-1", Freshness::Latest).await, Err(Error::Damaged { .. })));
    assert!(rig.store.find("a-1").await.is_some());
}

#[tokio::test]
async fn a_store_whose_key_is_missing_is_unavailable_and_not_empty() {
    let rig = Rig::start().await;
    rig.store.create(&set("a")).await.unwrap();
    let (config, guard) = (Config::new(rig.etcd.endpoints()), TrustFirstStore(vec![key(9)]));
    let stranger = Store::open(config, guard, &mut Registry::default()).await.unwrap();
    eventually("the refusal", async || stranger.problem().is_some_and(|why| why.contains("is missing")))
        .await;
    let listed = stranger.heads(SETS, Freshness::Latest, &HeadRange::ALL).await;
    assert!(matches!(listed, Err(Error::Unavailable(_))));
}

#[tokio::test]
async fn a_rotation_changes_no_version_and_a_write_that_was_planned_before_it_holds() {
    let rig = Rig::start().await;
    let created = [
        rig.store.create(&set("a")).await.unwrap(),
        rig.store.create(&large_set("b", 5_000_000)).await.unwrap(),
    ];
    let planned = rig.store.plan("a-1", Status, |set| set["status"]["totalObjects"] = 2.into()).await;
    let revision = list(&rig.store, SETS, Freshness::Latest).await.1;
    let mut watch = rig.store.watch(SETS, revision).await.unwrap();

    reseal(&rig.store, 1).await.unwrap();
    let replica = open_with(Config::new(rig.etcd.endpoints()), vec![key(1)]).await;
    assert!([replica.read("a-1").await, replica.read("b-1").await] == created);
    let written = rig.store.put(planned).await.unwrap();
    let first_event = watch.next_changes().await.unwrap()[0].revision;
    assert_eq!(written["metadata"]["resourceVersion"], first_event.to_string());
    // Its history needs the key that is gone.
    let past = replica.heads(SETS, Freshness::Exact(revision), &HeadRange::ALL).await;
    assert!(matches!(past, Err(Error::Expired(_))), "{past:?}");
}

#[tokio::test]
async fn rotations_that_stop_anywhere_lose_no_write_and_leave_nothing_under_an_old_key() {
    const ROTATIONS: u8 = 12;
    let rig = Rig::start().await;
    for number in 0..100 {
        rig.store.create(&set(&format!("idle{number}"))).await.unwrap();
    }
    let writer = open_with(Config::new(rig.etcd.endpoints()), (0..=ROTATIONS).map(key).collect()).await;
    let is_over = Cell::new(false);
    let write = async |group: &str| {
        let (name, mut count) = (format!("{group}-1"), 0);
        rig.store.create(&set(group)).await.unwrap();
        while !is_over.get() {
            // This annotation is content, so each write has new chunks.
            let note = json!({objectset_openapi::keys::LAST_APPLIED: (count + 1).to_string()});
            match writer.update(&name, Main, |set| set["metadata"]["annotations"] = note).await {
                Err(Error::Overtaken) => {}
                outcome => count += outcome.map(|_| 1).unwrap(),
            }
        }
        (name, count)
    };
    let rotate = async {
        let mut random = StdRng::seed_from_u64(1);
        eventually("the writers", async || {
            rig.store.find("y-1").await.is_some() && rig.store.find("x-1").await.is_some()
        })
        .await;
        for number in 1..ROTATIONS {
            timeout(Duration::from_millis(random.random_range(1..60)), reseal(&rig.store, number)).await.ok();
        }
        eventually("the last rotation", async || reseal(&rig.store, ROTATIONS).await.is_ok()).await;
        is_over.set(true);
    };
    let (written, ()) = tokio::join!(join_all(["x", "y"].map(write)), rotate);

    let replica = open_with(Config::new(rig.etcd.endpoints()), vec![key(ROTATIONS)]).await;
    assert!(replica.is_sealed_with(&key(ROTATIONS)).await.unwrap());
    let (objects, _) = list(&replica, SETS, Freshness::Latest).await;
    assert_eq!(objects.iter().filter(|object| object.damage_warning().is_none()).count(), 102);
    for (name, count) in written {
        let stored = replica.read(&name).await;
        assert_eq!(
            stored["metadata"]["annotations"][objectset_openapi::keys::LAST_APPLIED],
            count.to_string()
        );
    }
    let chunks =
        rig.raw().await.get(format!("{ROOT}/content/"), Some(GetOptions::new().with_prefix())).await.unwrap();
    assert!(
        chunks.kvs().iter().all(|chunk| hex::encode(&chunk.value()[1..9]) == key(ROTATIONS).id().to_string())
    );
}
