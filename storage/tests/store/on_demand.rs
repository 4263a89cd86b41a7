//! A replica that keeps only the object which it has used last, and reads all others from etcd.

use etcd_client::DeleteOptions;
use objectset_storage::{Config, Detail, Error, Freshness, HeadRange, Limits, Part, Store};

use crate::support::{ROOT, Rig, SETS, Verbs, eventually, large_set, list, open, set, value};

async fn forgetful(rig: &Rig) -> Store {
    let limits = Limits { content_cache: 0, ..Limits::default() };
    open(Config { limits, ..Config::new(rig.etcd.endpoints()) }).await
}

#[tokio::test]
async fn reads_writes_and_watches_see_whole_objects_even_after_their_deletion() {
    let rig = Rig::start().await;
    let store = forgetful(&rig).await;
    let mut written = Vec::new();
    for (index, bytes) in (10..50).zip([10, 3_000, 20, 2_000_000].into_iter().chain(100..)) {
        written.push(store.create(&large_set(&format!("a{index}"), bytes)).await.unwrap());
    }
    let list = async |freshness| {
        let (objects, revision) = list(&store, SETS, freshness).await;
        (Vec::from_iter(objects.iter().map(|each| value(each.json()))), revision)
    };
    let (listed, revision) = list(Freshness::Latest).await;
    assert!(listed == written);

    let mut watch = store.watch(SETS, revision).await.unwrap();
    let updated =
        store.update("a11-1", Part::Status, |set| set["status"]["totalObjects"] = 2.into()).await.unwrap();
    assert!(updated["spec"] == written[1]["spec"]);
    for name in ["a11-1", "a13-1"] {
        store.delete(name, None).await.unwrap();
    }
    store.read("a10-1").await;
    for expected in [[Some(&written[1]), Some(&updated)], [Some(&updated), None], [Some(&written[3]), None]] {
        let change = watch.next_changes().await.unwrap().remove(0);
        let whole = async |head: Option<_>, revision| {
            Some(value(store.object(&head?, revision, Detail::Whole).await.unwrap().json()))
        };
        let seen = [whole(change.old, change.revision - 1).await, whole(change.new, change.revision).await];
        assert!(seen.each_ref().map(Option::as_ref) == expected);
    }
    assert!(list(Freshness::Exact(revision)).await.0 == written);
}

#[tokio::test]
async fn content_that_is_lost_behind_its_back_is_damage_and_never_a_missing_object() {
    let rig = Rig::start().await;
    let store = forgetful(&rig).await;
    store.create(&set("a")).await.unwrap();
    rig.raw()
        .await
        .delete(format!("{ROOT}/content/"), Some(DeleteOptions::new().with_prefix()))
        .await
        .unwrap();
    store.create(&set("b")).await.unwrap();

    assert!(matches!(store.get(SETS, "a-1", Freshness::Latest).await, Err(Error::Damaged { .. })));
    eventually("a placeholder", async || {
        let page = store.heads(SETS, Freshness::Latest, &HeadRange::ALL).await;
        page.is_ok_and(|page| page.objects.iter().map(|head| head.placeholder().is_some()).eq([true, false]))
    })
    .await;
}
