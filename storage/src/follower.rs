//! Every change of every kind, in one order, for a reader that must also hear of damage.

use std::sync::Arc;

use objectset_openapi::v1::KINDS;
use tokio::sync::watch::Receiver;

use crate::{
    Change, Damage, Head, Store,
    cache::{Cache, Entry, Health},
};

/// A position in the store's history. Unlike a [`Watch`](crate::Watch) it never ends: after a gap it
/// starts again from a snapshot.
pub struct Follower {
    store: Store,
    /// The cache's epoch and revision that the reader has reached.
    position: Option<(u64, i64)>,
    /// The reader has been told that the store is unavailable.
    told_unavailable: bool,
    changed: Receiver<()>,
}

/// What a [`Follower`] reports.
pub enum Update {
    /// All that is stored: at the start, and after any gap.
    Snapshot {
        /// The heads of every kind.
        heads: Vec<Arc<Head>>,
        /// The etcd revision that they reflect.
        revision: i64,
        /// The records that cannot be read.
        damaged: Vec<Arc<Damage>>,
    },
    /// The changes since the last update, oldest first.
    Changes(Vec<Change>),
    /// The store cannot be reached or trusted. Nothing is known until the next snapshot.
    Unavailable,
}

impl Store {
    /// Follows the whole store. No change is reported before a first [`Update::Snapshot`].
    pub fn follow(&self) -> Follower {
        let changed = self.shared.changed.subscribe();
        Follower { store: self.clone(), position: None, told_unavailable: false, changed }
    }
}

impl Follower {
    /// Waits until [`Self::try_next`] has an update. Cancel safe.
    pub async fn next(&mut self) -> Update {
        loop {
            self.changed.mark_unchanged();
            if let Some(update) = self.try_next() {
                return update;
            }
            // The sender lives in the store, which this holds.
            let _ = self.changed.changed().await;
        }
    }

    /// The update that brings the reader level with this replica's cache, unless it is level already.
    pub fn try_next(&mut self) -> Option<Update> {
        let cache = self.store.shared.cache.read();
        let position = self.position.filter(|(epoch, _)| *epoch == cache.epoch);
        let events = position.and_then(|(_, revision)| cache.events_after(revision).ok());
        let update = match (&cache.health, events) {
            (Health::Serving | Health::Connecting, Some(events)) => {
                Update::Changes(events.cloned().collect())
            }
            (Health::Serving, None) => snapshot(&cache),
            (Health::Connecting | Health::Unavailable(_), _) => {
                self.position = None;
                return (!std::mem::replace(&mut self.told_unavailable, true)).then_some(Update::Unavailable);
            }
        };
        (self.position, self.told_unavailable) = (Some((cache.epoch, cache.revision)), false);
        (!matches!(&update, Update::Changes(events) if events.is_empty())).then_some(update)
    }
}

fn snapshot(cache: &Cache) -> Update {
    let (mut heads, mut damaged) = (Vec::new(), Vec::new());
    for entry in KINDS.iter().flat_map(|kind| cache.after(kind, "")) {
        match entry {
            Entry::Intact(head) => heads.push(head.clone()),
            Entry::Damaged(damage) => damaged.push(damage.clone()),
        }
    }
    Update::Snapshot { heads, revision: cache.revision, damaged }
}
