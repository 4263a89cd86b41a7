//! Watches. Each is a position in the cache's history, which is its bounded queue: a watcher that
//! falls off the end is told so, and holds up nobody.

use objectset_openapi::v1::KindInfo;
use tokio::sync::watch::Receiver;

use crate::{Change, Error, Result, Store, cache::Health};

/// The changes of one kind, from a revision on.
pub struct Watch {
    store: Store,
    kind: &'static KindInfo,
    revision: i64,
    /// `None` if the revision is from a history that the store does not have.
    epoch: Option<u64>,
    changed: Receiver<()>,
}

impl Watch {
    pub(crate) fn new(store: Store, kind: &'static KindInfo, revision: i64, epoch: Option<u64>) -> Self {
        Self { changed: store.shared.changed.subscribe(), store, kind, revision, epoch }
    }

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
        let mut events =
            cache.events_after(self.revision)?.filter(|event| event.kind == self.kind).peekable();
        let Some(revision) = events.peek().map(|first| first.revision) else {
            self.revision = cache.revision;
            return Ok(Vec::new());
        };
        Ok(events.take_while(|event| event.revision == revision).cloned().collect())
    }
}
