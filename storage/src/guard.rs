//! Telling the right store from an empty, foreign or older one.
//!
//! Controllers that act on the wrong store would undo upgrades and uninstalls. The store serves nothing until a
//! [`Guard`] has admitted it.

use std::{collections::HashSet, sync::Arc};

use etcd_client::{Compare, CompareOp, GetOptions, KeyValue, Txn, TxnOp};
use futures::{FutureExt, TryStreamExt, future::BoxFuture};
use objectset_openapi::v1::KINDS;
use uuid::Uuid;

use crate::{Error, Key, Result, Sealing, etcd::Etcd};

/// Which store this is, and how far it has come.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The random UUID that the store was given at its first use, or at its last recovery.
    pub identity: String,
    /// The write counter, which rises by one with every write.
    /// Unlike etcd's revision, a restore cannot bump it.
    pub counter: i64,
}

impl Stamp {
    /// Reads the stamp from the marker key: its value is the identity, and its version the counter.
    pub(crate) fn of(marker: &KeyValue) -> Self {
        Self { identity: String::from_utf8_lossy(marker.value()).into(), counter: marker.version() }
    }

    /// Whether this is the same store as `earlier`, with all of its writes.
    pub fn continues(&self, earlier: &Self) -> bool {
        self.identity == earlier.identity && self.counter >= earlier.counter
    }
}

/// Decides whether what etcd holds may be served.
pub trait Guard: Send + Sync + 'static {
    /// Returns the stamp of the store to serve, or the reason for refusing it that clients are given. It is
    /// called before every connection to etcd, and again and again while it refuses. `seen` is the furthest
    /// stamp that this process has served.
    ///
    /// It must [bring](Inspector::add_keys) the keys, and refuse a store that [needs](Inspector::sealing) another.
    fn admit<'a>(
        &'a self,
        etcd: &'a Inspector,
        seen: Option<&'a Stamp>,
    ) -> BoxFuture<'a, Result<Stamp, String>>;
}

/// A [`Guard`] that admits whichever store it finds first, and afterwards only that one. It has these keys,
/// and seals a new store with the last.
pub struct TrustFirstStore(pub Vec<Key>);

impl Guard for TrustFirstStore {
    fn admit<'a>(
        &'a self,
        etcd: &'a Inspector,
        seen: Option<&'a Stamp>,
    ) -> BoxFuture<'a, Result<Stamp, String>> {
        async move {
            etcd.add_keys(&self.0);
            if let Some(key) = etcd.sealing().await.map_err(|error| error.to_string())?.missing_from(&self.0)
            {
                return Err(format!("the key {key} is missing"));
            }
            let Some(seen) = seen else {
                let key = self.0.last().ok_or("there is no key")?;
                return etcd.initialize(key).await.map_err(|error| error.to_string());
            };
            let found = etcd.stamp().await.map_err(|error| error.to_string())?;
            let intact = found.filter(|found| found.continues(seen));
            intact.ok_or_else(|| "etcd has lost writes that it held before".into())
        }
        .boxed()
    }
}

/// A [`Guard`]'s access to a store that is not trusted yet.
#[derive(Clone)]
pub struct Inspector(pub(crate) Arc<Etcd>);

impl Inspector {
    /// Reads the store's current stamp. `None` for a store that has never been used.
    pub async fn stamp(&self) -> Result<Option<Stamp>> {
        Ok(self.0.marker(0).await?.as_ref().map(Stamp::of))
    }

    /// Reads which keys the store uses.
    pub async fn sealing(&self) -> Result<Sealing> {
        self.0.sealing(0).await
    }

    /// Makes keys available for opening and sealing records.
    pub fn add_keys(&self, keys: &[Key]) {
        self.0.keyring.add(keys);
    }

    /// Reads the stamp of a store that is in use, and has no records.
    pub async fn stamp_if_empty(&self) -> Result<Option<Stamp>> {
        let mut stamp = self.stamp().await?;
        for kind in KINDS {
            let heads = self
                .0
                .get(&self.0.keys.heads(kind), GetOptions::new().with_prefix().with_count_only(), 0)
                .await?;
            stamp.take_if(|_| heads.count() > 0);
        }
        Ok(stamp)
    }

    /// Has a store that was `empty` use another key, unless it has been written to since.
    pub async fn replace_key(&self, empty: &Stamp, key: &Key) -> Result<()> {
        let keys = &self.0.keys;
        let is_unchanged = Compare::version(keys.marker(), CompareOp::Equal, empty.counter);
        let puts = [
            TxnOp::put(keys.sealing(), Sealing::only(key).encode(), None),
            TxnOp::put(keys.marker(), &*empty.identity, None),
        ];
        self.0.txn(Txn::new().when([is_unchanged]).and_then(puts)).await.map(drop)
    }

    /// Reads the UID of every stored object. One head that cannot be read fails it, as [`Error::Damaged`].
    pub async fn uids(&self) -> Result<HashSet<String>> {
        let mut uids = HashSet::new();
        for kind in KINDS {
            let mut heads = std::pin::pin!(self.0.heads(kind, "", 0));
            while let Some((head, _)) = heads.try_next().await? {
                let (_, json, _) = self.0.decode_head(kind, &head).map_err(|problem| Error::Damaged {
                    key: String::from_utf8_lossy(head.key()).into(),
                    problem,
                })?;
                uids.insert(json["metadata"]["uid"].text().into());
            }
        }
        Ok(uids)
    }

    /// Gives the store an identity and its first key, unless it has an identity, and returns its stamp. Replicas may
    /// race to do so.
    pub async fn initialize(&self, key: &Key) -> Result<Stamp> {
        if let Some(stamp) = self.stamp().await? {
            return Ok(stamp);
        }
        self.put_identity(vec![Compare::version(self.0.keys.marker(), CompareOp::Equal, 0)], Some(key)).await
    }

    /// Gives the store a new identity, which makes every replica stop and consult its guard. A store that has no
    /// records may be given its `first_key` anew.
    pub async fn renew(&self, first_key: Option<&Key>) -> Result<Stamp> {
        self.put_identity(Vec::new(), first_key).await
    }

    async fn put_identity(&self, conditions: Vec<Compare>, first_key: Option<&Key>) -> Result<Stamp> {
        let mut puts = vec![TxnOp::put(self.0.keys.marker(), Uuid::new_v4().to_string(), None)];
        if let Some(key) = first_key {
            self.add_keys(std::slice::from_ref(key));
            puts.push(TxnOp::put(self.0.keys.sealing(), Sealing::only(key).encode(), None));
        }
        self.0.txn(Txn::new().when(conditions).and_then(puts)).await?;
        self.stamp().await?.ok_or_else(|| Error::Unavailable("etcd lost the store's identity".into()))
    }
}

impl Etcd {
    /// Reads the marker key at `revision` or, with 0, now.
    pub(crate) async fn marker(&self, revision: i64) -> Result<Option<KeyValue>> {
        Ok(self.get(&self.keys.marker(), GetOptions::new(), revision).await?.take_kvs().pop())
    }
}
