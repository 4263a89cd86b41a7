//! What a release has stored, every later one opens. A fixture never changes: a new format gets a new one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use etcd_client::{Client, GetOptions};
use objectset_openapi::v1::KINDS;
use objectset_sandbox::Etcd;
use objectset_storage::{Config, Freshness, Key, Store, json::Json};
use serde::Deserialize;
use tempfile::TempDir;

use crate::support::{ROOT, Verbs, eventually, key, list, open, open_with, reseal, set};

/// The store of a sandbox after two rollouts, with the content of `hello-2` cut into two small chunks.
const FORMAT_1: &str = include_str!("../fixtures/format-1.json");
/// The same store, migrated and then written to.
const FORMAT_2: &str = include_str!("../fixtures/format-2.json");

#[derive(Deserialize)]
struct Fixture {
    /// What its key is derived from, if it has one.
    secret: Option<String>,
    /// Every key of a store, with its value in hexadecimal.
    etcd: BTreeMap<String, String>,
    /// What the store held, without resource versions.
    objects: Vec<objectset_openapi::RawJson>,
}

struct Loaded {
    fixture: Fixture,
    client: Client,
    etcd: Etcd,
    _dir: TempDir,
}

impl Loaded {
    async fn from(text: &str) -> Self {
        let (fixture, dir): (Fixture, _) =
            (serde_json::from_str(text).unwrap(), tempfile::tempdir().unwrap());
        let etcd = Etcd::start(dir.path()).await.unwrap();
        let mut client = Client::connect(etcd.endpoints(), None).await.unwrap();
        // The marker last, so that the store has no past in which it was not whole.
        let (marker, rest): (Vec<_>, _) = fixture.etcd.iter().partition(|(key, _)| key.ends_with("/marker"));
        for (key, value) in rest.into_iter().chain(marker) {
            client.put(&**key, hex::decode(value).unwrap(), None).await.unwrap();
        }
        Self { fixture, client, etcd, _dir: dir }
    }

    async fn assert_whole(&self, store: &Store) {
        let mut found = BTreeSet::new();
        for kind in KINDS {
            for object in list(store, kind, Freshness::Latest).await.0 {
                let mut object = object.json().clone();
                object.set(&["metadata", "resourceVersion"], Json::Null);
                found.insert(object.to_string());
            }
        }
        assert!(found.len() >= 4);
        assert_eq!(found, self.fixture.objects.iter().map(|object| object.as_str().to_owned()).collect());
    }

    /// The first byte of every head and chunk.
    async fn formats(&mut self) -> BTreeSet<u8> {
        let all = self.client.get(ROOT, Some(GetOptions::new().with_prefix())).await.unwrap();
        let is_record = |key: &str| key.contains("/content/") || key.contains("/index/cluster");
        all.kvs().iter().filter(|it| is_record(it.key_str().unwrap())).map(|it| it.value()[0]).collect()
    }
}

#[tokio::test]
async fn format_2_opens_whole() {
    let mut loaded = Loaded::from(FORMAT_2).await;
    let key = Key::derive(loaded.fixture.secret.as_ref().unwrap().as_bytes());
    loaded.assert_whole(&open_with(Config::new(loaded.etcd.endpoints()), vec![key]).await).await;
    assert_eq!(loaded.formats().await, [2].into());
}

#[tokio::test]
async fn format_1_opens_whole_stays_so_until_it_is_migrated_and_then_leaves_no_trace() {
    let mut loaded = Loaded::from(FORMAT_1).await;
    let compaction_interval = Some(Duration::from_secs(300));
    let store = open(Config { compaction_interval, ..Config::new(loaded.etcd.endpoints()) }).await;
    loaded.assert_whole(&store).await;
    // A replica of the last release may be running.
    store.create(&set("meanwhile")).await.unwrap();
    assert_eq!(loaded.formats().await, [1].into());
    let revision = store.find("meanwhile-1").await.unwrap().revision();
    store.delete("meanwhile-1", None).await.unwrap();

    reseal(&store, 0).await.unwrap();
    assert_eq!(loaded.formats().await, [2].into());
    loaded.assert_whole(&open(Config::new(loaded.etcd.endpoints())).await).await;
    let past = loaded.client.get(ROOT, Some(GetOptions::new().with_prefix().with_revision(revision))).await;
    assert!(past.unwrap_err().to_string().contains("compacted"));
    let file = std::fs::read(loaded.etcd.members[0].data_dir.join("member/snap/db")).unwrap();
    assert!(!file.windows(5).any(|bytes| bytes == b"\x01\x28\xb5\x2f\xfd"), "a clear zstd frame is left");

    // What that release writes after all is read, and is sealed in its turn.
    let (place, value) = loaded.fixture.etcd.iter().find(|(key, _)| key.ends_with("/hello-1")).unwrap();
    loaded.client.put(&**place, hex::decode(value).unwrap(), None).await.unwrap();
    eventually("the clear record", async || !store.is_sealed_with(&key(0)).await.unwrap()).await;
    loaded.assert_whole(&store).await;
    let store = open(Config::new(loaded.etcd.endpoints())).await;
    reseal(&store, 0).await.unwrap();
    assert_eq!(loaded.formats().await, [2].into());
}
