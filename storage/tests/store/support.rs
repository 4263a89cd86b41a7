//! A store on its own etcd, and the shortest ways to write to it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use etcd_client::{Client, GetOptions};
use futures::TryStreamExt;
use jiff::Timestamp;
use objectset_openapi::v1::{ClusterObjectSet, Kind, KindInfo};
use objectset_sandbox::Etcd;
use objectset_storage::{
    Config, Detail, Error, Freshness, HeadRange, Key, Object, Part, Preconditions, Propagation, Result,
    Store, Submission, TrustFirstStore, Write, json::Json,
};
use prometheus_client::registry::Registry;
use rand::{Rng, SeedableRng, distr::Alphanumeric, rngs::StdRng};
use serde_json::{Value, json};
use tempfile::TempDir;

pub const SETS: &KindInfo = ClusterObjectSet::INFO;
pub const ROOT: &str = "/objectset/olm.operatorframework.io";

pub struct Rig {
    pub store: Store,
    pub etcd: Etcd,
    _dir: TempDir,
}

impl Rig {
    pub async fn start() -> Self {
        let dir = tempfile::tempdir().unwrap();
        let etcd = Etcd::start(dir.path()).await.unwrap();
        Self { store: open(Config::new(etcd.endpoints())).await, etcd, _dir: dir }
    }

    /// Another replica's view of the same etcd.
    pub async fn replica(&self) -> Store {
        open(Config::new(self.etcd.endpoints())).await
    }

    /// A client that goes behind the store's back.
    pub async fn raw(&self) -> Client {
        Client::connect(self.etcd.endpoints(), None).await.unwrap()
    }

    /// The keys under a folder of the store, with the revision that last wrote each.
    pub async fn keys(&self, folder: &str) -> BTreeMap<String, i64> {
        let options = GetOptions::new().with_prefix().with_keys_only();
        let found = self.raw().await.get(format!("{ROOT}/{folder}"), Some(options)).await.unwrap();
        found.kvs().iter().map(|each| (each.key_str().unwrap().into(), each.mod_revision())).collect()
    }
}

/// The keys of the tests. A new store is sealed with key 0.
pub fn key(number: u8) -> Key {
    Key::derive(&[number; 32])
}

/// Moves a store to the key of this number.
pub async fn reseal(store: &Store, number: u8) -> Result<()> {
    store.reseal(&store.sealing().await?, &key(number)).await
}

pub async fn open(config: Config) -> Store {
    open_with(config, vec![key(0)]).await
}

pub async fn open_with(config: Config, keys: Vec<Key>) -> Store {
    let store = Store::open(config, TrustFirstStore(keys), &mut Registry::default()).await.unwrap();
    eventually("the store to open", async || store.problem().is_none()).await;
    store
}

/// The whole objects of a kind, read as a list request reads them, and the revision that they are of.
pub async fn list(store: &Store, kind: &'static KindInfo, freshness: Freshness) -> (Vec<Arc<Object>>, i64) {
    let page = store.heads(kind, freshness, &HeadRange::ALL).await.unwrap();
    (store.objects(page.objects, page.revision, Detail::Whole).try_collect().await.unwrap(), page.revision)
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(90), wait).await;
    waited.unwrap_or_else(|_| panic!("timed out waiting for {what}"));
}

/// Revision 1 of a group, with the phases `first` and `second`.
pub fn set(group: &str) -> Value {
    let phase = |name| {
        let manifest = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        json!({"name": name, "objects": [{"object": manifest}]})
    };
    json!({
        "apiVersion": "olm.operatorframework.io/v1",
        "kind": "ClusterObjectSet",
        "metadata": {"name": format!("{group}-1")},
        "spec": {
            "group": group,
            "revision": 1,
            "lifecycleState": "Active",
            "collisionProtection": "Prevent",
            "phases": [phase("first"), phase("second")],
        },
    })
}

/// A set with this many bytes of random text.
pub fn large_set(group: &str, bytes: usize) -> Value {
    let noise: String =
        StdRng::seed_from_u64(1).sample_iter(Alphanumeric).take(bytes).map(char::from).collect();
    let mut set = set(group);
    set["spec"]["phases"][0]["objects"][0]["object"]["data"] = json!({"noise": noise});
    set
}

pub fn value(json: &Json) -> Value {
    serde_json::from_slice(&json.to_vec()).unwrap()
}

pub fn submit(kind: &'static KindInfo, object: &Value) -> Submission {
    Submission::new(kind, &Json::encode(object).unwrap(), &Json::Null).unwrap().0
}

/// The fields that a refusal names.
#[track_caller]
pub fn invalid_fields(outcome: Result<Value>) -> Vec<String> {
    match outcome {
        Err(Error::Invalid(errors)) => errors.into_iter().map(|error| error.field).collect(),
        other => panic!("expected invalid fields, got {other:?}"),
    }
}

/// The verbs, on sets. None of them retries.
pub trait Verbs {
    async fn find(&self, name: &str) -> Option<Arc<Object>>;
    async fn put(&self, write: Result<Write>) -> Result<Value>;

    async fn read(&self, name: &str) -> Value {
        value(self.find(name).await.unwrap().json())
    }

    async fn create(&self, object: &Value) -> Result<Value> {
        self.put(Write::create(submit(SETS, object), Timestamp::now())).await
    }

    async fn plan(&self, name: &str, part: Part, edit: impl FnOnce(&mut Value)) -> Result<Write> {
        let old = self.find(name).await.unwrap();
        let mut new = value(old.json());
        edit(&mut new);
        Write::update(&old, submit(SETS, &new), part)
    }

    async fn update(&self, name: &str, part: Part, edit: impl FnOnce(&mut Value)) -> Result<Value> {
        self.put(self.plan(name, part, edit).await).await
    }

    async fn delete(&self, name: &str, propagation: Option<Propagation>) -> Result<Value> {
        let old = self.find(name).await.unwrap();
        self.put(Write::delete(&old, &Preconditions::default(), propagation, Timestamp::now())).await
    }
}

impl Verbs for Store {
    async fn find(&self, name: &str) -> Option<Arc<Object>> {
        self.get(SETS, name, Freshness::Latest).await.unwrap()
    }

    async fn put(&self, write: Result<Write>) -> Result<Value> {
        Ok(value(&self.commit(&write?).await?))
    }
}
