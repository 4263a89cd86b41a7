//! Bringing every record under one key, while the store serves: the migration from format 1, and a key's rotation.
//!
//! Each value is sealed anew in its place, and keeps its `resourceVersion`. So clients notice nothing, and the work can
//! stop anywhere and be taken up by any replica.

use std::time::Duration;

use etcd_client::{CompactionOptions, Compare, CompareOp, GetOptions, KeyValue};
use objectset_openapi::v1::KINDS;
use tokio::time::sleep;

use crate::{
    Error, Freshness, Key, Result, Sealing, Store,
    commit::TRANSACTION_BYTES,
    defragmentation::{self, Urgency},
    etcd::Etcd,
    keys::end_of,
    seal::seal,
    store::Shared,
    transaction::Transaction,
};

const NAMES_PER_REQUEST: i64 = 2_048;
/// Each may have 1 MiB.
const VALUES_PER_REQUEST: usize = 32;
/// How long the other replicas, and reads in progress, get before the old history goes.
const HISTORY_GRACE: Duration = Duration::from_secs(5);
/// A member whose data has not shrunk for this long has finished compacting.
const SETTLING_TIME: Duration = Duration::from_millis(250);

impl Store {
    /// Gives the store the keys that exist now. If one that it uses is not among them, it consults its guard.
    pub fn offer_keys(&self, keys: &[Key]) {
        self.shared.etcd.keyring.add(keys);
        if self.problem().is_none() && self.shared.cache.read().sealing.missing_from(keys).is_some() {
            self.recheck();
        }
    }

    /// Which keys the store uses now.
    pub async fn sealing(&self) -> Result<Sealing> {
        self.shared.read(Freshness::Latest, |cache| Ok(cache.sealing.clone())).await
    }

    /// Whether the store is of format 1, or has a record that a release which knows no other has written.
    pub async fn has_clear_records(&self) -> Result<bool> {
        let found = self.shared.read_at(0, |cache| {
            let mut entries = KINDS.iter().flat_map(|kind| cache.after(kind, ""));
            Ok(cache.sealing.key.is_none() || entries.any(|entry| entry.head().is_clear))
        });
        found.await
    }

    /// Whether [`Self::reseal`] has nothing to do for this key.
    pub async fn is_sealed_with(&self, key: &Key) -> Result<bool> {
        let Sealing { key: current, earlier, .. } = self.sealing().await?;
        Ok(current == Some(key.id()) && earlier.is_empty() && !self.has_clear_records().await?)
    }

    /// Seals every record with `key`, and erases their history unless someone else compacts etcd. Once that has succeeded,
    /// no other key is needed. Every replica must be able to get `key`, and to read format 2.
    ///
    /// It fails with [`Error::Overtaken`] if the store's [`Sealing`] is no longer `from`, and can always be run again.
    pub async fn reseal(&self, from: &Sealing, key: &Key) -> Result<()> {
        let shared = &*self.shared;
        shared.etcd.keyring.add(std::slice::from_ref(key));
        let mut earlier = from.earlier.clone();
        for used in [Some(from.key), self.has_clear_records().await?.then_some(None)].into_iter().flatten() {
            earlier.extend((!earlier.contains(&used)).then_some(used));
        }
        earlier.retain(|each| *each != Some(key.id()));
        let mut sealing = Sealing { earlier, revision: from.revision, ..Sealing::only(key) };
        if sealing != *from {
            sealing.revision = write(shared, from, Some(&sealing)).await?;
        }
        let pass = Pass { shared, key, sealing };
        let heads = KINDS.iter().map(|kind| shared.etcd.keys.heads(kind));
        for prefix in Vec::from_iter(heads.chain([shared.etcd.keys.contents()])) {
            pass.reseal_all(&prefix).await?;
        }
        if shared.space.is_ours() {
            // Lists are served at the last write, so there must be one that the compaction leaves readable.
            erase_history(&shared.etcd, write(shared, &pass.sealing, None).await?).await?;
        }
        write(shared, &pass.sealing, Some(&Sealing::only(key))).await.map(drop)
    }
}

/// Counts as a write, and replaces the store's note if there is a `new` one. Returns the revision.
async fn write(shared: &Shared, old: &Sealing, new: Option<&Sealing>) -> Result<i64> {
    let stamp = shared.stamp().await?;
    let mut change = Transaction::new(shared, &stamp, old);
    new.into_iter().for_each(|new| change.put(shared.etcd.keys.sealing(), new.encode()));
    change.touch_marker();
    let revision = change.run().await?;
    shared.reach(revision, |_| Ok(revision)).await
}

/// Leaves nothing from before `revision` in any member's database.
async fn erase_history(etcd: &Etcd, revision: i64) -> Result<()> {
    sleep(HISTORY_GRACE).await;
    // A compaction costs readers their place, so it is made only if the rest can follow.
    let mut used = defragmentation::used_bytes(etcd).await?;
    etcd.compact(revision, CompactionOptions::new().with_physical()).await?;
    // That has waited for one member, and the others compact at their own pace.
    loop {
        sleep(SETTLING_TIME).await;
        let before = std::mem::replace(&mut used, defragmentation::used_bytes(etcd).await?);
        if used.iter().zip(before).all(|(now, before)| *now >= before) {
            return defragmentation::run(etcd, Urgency::Erasure).await;
        }
    }
}

/// One pass over the values, during which nothing is written under another key.
struct Pass<'a> {
    shared: &'a Shared,
    key: &'a Key,
    sealing: Sealing,
}

impl Pass<'_> {
    async fn reseal_all(&self, prefix: &str) -> Result<()> {
        let etcd = &self.shared.etcd;
        let names =
            GetOptions::new().with_range(end_of(prefix)).with_keys_only().with_limit(NAMES_PER_REQUEST);
        let mut start = prefix.to_owned();
        loop {
            let page = etcd.get(&start, names.clone(), 0).await?;
            for last in Vec::from_iter(page.kvs().chunks(VALUES_PER_REQUEST).filter_map(<[_]>::last)) {
                let end = format!("{}\0", String::from_utf8_lossy(last.key()));
                self.reseal_range(&start, &end).await?;
                start = end;
            }
            if !page.more() {
                return Ok(());
            }
        }
    }

    /// Goes on until the range is done. A write that comes between has sealed its own record, so that ends.
    async fn reseal_range(&self, start: &str, end: &str) -> Result<()> {
        let etcd = &self.shared.etcd;
        loop {
            let values = etcd.get(start, GetOptions::new().with_range(end), 0).await?.take_kvs();
            match self.reseal_values(&values).await {
                Err(Error::Overtaken) if etcd.sealing(0).await? == self.sealing => {
                    self.shared.catch_up().await?
                }
                Err(Error::Full) if self.shared.space.reclaim().await => self.reseal_values(&values).await?,
                outcome => return outcome,
            }
        }
    }

    /// A value that cannot be opened stays as it is: it is damaged under any key.
    async fn reseal_values(&self, values: &[KeyValue]) -> Result<()> {
        let (shared, stamp) = (self.shared, self.shared.stamp().await?);
        let due = values.iter().filter_map(|stored| {
            let opened = shared.etcd.open(stored).ok().filter(|opened| opened.key != Some(self.key.id()))?;
            Some((stored.key_str().ok()?, stored, opened))
        });
        let mut due = Vec::from_iter(due).into_iter().peekable();
        while due.peek().is_some() {
            let (mut batch, mut bytes) = (Transaction::new(shared, &stamp, &self.sealing), 0);
            while let Some((place, stored, opened)) =
                due.next_if(|(_, stored, _)| bytes == 0 || bytes + stored.value().len() <= TRANSACTION_BYTES)
            {
                bytes += stored.value().len();
                batch.conditions.push(Compare::mod_revision(place, CompareOp::Equal, stored.mod_revision()));
                let first_written = Some(opened.revision(stored));
                batch.put(place.into(), seal(Some(self.key), stored.key(), &opened.payload, first_written));
            }
            // The last tenth of the room is for the clients' writes.
            if !shared.space.has_room_for(bytes + shared.etcd.metrics.usable_bytes.get() as usize / 10) {
                return Err(Error::Full);
            }
            batch.touch_marker();
            // Not ahead of the feed, on which every request depends.
            shared.reach(batch.run().await?, |_| Ok(())).await?;
        }
        Ok(())
    }
}
