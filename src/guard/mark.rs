//! Keeps the mark, the store's write counter as the cluster records it, past every change of what is wanted.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, bail};
use kube::Client;
use objectset_storage::{Stamp, Store};
use parking_lot::Mutex;

use super::record::Record;

/// How long changes are gathered before one write records them all.
const BATCH_DELAY: Duration = Duration::from_millis(200);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// Raises the write counter that the cluster records for the store, so that an etcd which has lost an install,
/// an upgrade or an uninstall is refused.
#[derive(Clone)]
pub struct Mark(Arc<Shared>);

struct Shared {
    record: Record,
    store: Store,
    recorded: Mutex<Option<Stamp>>,
    /// Those who queue here find that the write ahead of them has covered them too.
    writing: tokio::sync::Mutex<()>,
}

impl Mark {
    /// Starts a task that raises the mark shortly after any change, also one that no controller acts on yet.
    pub fn start(client: Client, group: &str, store: Store) -> Self {
        let mut changes = store.last_change();
        changes.mark_changed();
        let record = Record::new(client, group);
        let mark =
            Self(Arc::new(Shared { record, store, recorded: Mutex::new(None), writing: Default::default() }));
        let background = mark.clone();
        tokio::spawn(async move {
            while changes.changed().await.is_ok() {
                tokio::time::sleep(BATCH_DELAY).await;
                while let Err(error) = background.secure().await {
                    tracing::warn!(error = format!("{error:#}"), "cannot raise the store's mark; retrying");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        });
        mark
    }

    /// Raises the mark past every change that this process knows of, so that no store which lacks one is accepted.
    /// Await it before acting on a change. It makes no request unless there has been one.
    pub async fn secure(&self) -> Result<()> {
        let Shared { record, store, recorded, writing } = &*self.0;
        let last_change = || store.last_change().borrow().clone();
        let Some(needed) = last_change().filter(|needed| !self.covers(needed)) else { return Ok(()) };
        let _turn = writing.lock().await;
        if self.covers(&needed) {
            return Ok(());
        }
        let latest = last_change().unwrap_or(needed);
        if !record.raise(&latest).await? {
            store.recheck();
            bail!("{record} is about another store");
        }
        *recorded.lock() = Some(latest);
        Ok(())
    }

    fn covers(&self, stamp: &Stamp) -> bool {
        self.0.recorded.lock().as_ref().is_some_and(|recorded| recorded.continues(stamp))
    }
}
