//! Watches. Each is a position in the cache's history, which is its bounded queue: a watcher that
//! falls off the end is told so, and holds up nobody.

use objectset_openapi::v1::KindInfo;
use tokio::sync::watch::Receiver;

use crate::{Change, Error, Freshness, Result, Store, cache::Health};

/// The changes of one kind from a revision on, and those of any kind that [change the accounts](Change::changes_accounts) of a group.
pub struct Watch {
    store: Store,
    kind: &'static KindInfo,
    revision: i64,
    /// `None` if the revision is from a history that the store does not have.
    epoch: Option<u64>,
    changed: Receiver<()>,
}

impl Store {
    /// Follows the changes of a kind after `revision`. If the cache no longer has them all, the watch says so with
    /// [`Error::Expired`], and the caller must list again.
    pub async fn watch(&self, kind: &'static KindInfo, revision: i64) -> Result<Watch> {
        let is_ahead = self.shared.read_at(0, |cache| Ok(revision > cache.revision)).await?;
        let watch = self.shared.read(if is_ahead { Freshness::Latest } else { Freshness::Any }, |cache| {
            // A revision that even a current cache has not reached is from before a restore.
            let epoch = (revision <= cache.revision).then_some(cache.epoch);
            Ok(Watch { store: self.clone(), kind, revision, epoch, changed: self.shared.changed.subscribe() })
        });
        watch.await
    }
}

impl Watch {
    /// Every change up to this revision has been returned.
    pub fn revision(&self) -> i64 {
        self.revision
    }

    /// Waits for the changes of the next revision that has any. None is skipped or repeated: after a gap it fails with
    /// [`Error::Expired`]. Cancel safe.
    pub async fn next_changes(&mut self) -> Result<Vec<Change>> {
        loop {
            self.changed.mark_unchanged();
            let events = self.poll()?;
            if let Some(first) = events.first() {
                self.revision = first.revision;
                return Ok(events);
            }
            // The sender lives in the store, which this watch holds.
            let _ = self.changed.changed().await;
        }
    }

    fn poll(&mut self) -> Result<Vec<Change>> {
        let cache = self.store.shared.cache.read();
        if let Health::Unavailable(reason) = &cache.health {
            return Err(Error::Unavailable(reason.clone()));
        }
        if Some(cache.epoch) != self.epoch {
            return Err(Error::Expired(self.revision));
        }
        let mut events = cache
            .events_after(self.revision)?
            .filter(|event| event.kind == self.kind || event.changes_accounts())
            .peekable();
        let Some(revision) = events.peek().map(|first| first.revision) else {
            self.revision = cache.revision;
            return Ok(Vec::new());
        };
        Ok(events.take_while(|event| event.revision == revision).cloned().collect())
    }
}
