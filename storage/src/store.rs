//! The store's handle, and how a read waits until the cache is recent enough.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::{Mutex, RwLock};
use prometheus_client::registry::Registry;
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use tokio_util::task::AbortOnDropHandle;
use uuid::Uuid;

use crate::{
    ClientTls, Error, Guard, Limits, Pulse, Result, Stamp,
    cache::{Cache, Health},
    content_cache::ContentCache,
    etcd::Etcd,
    feed::{Feed, replaced},
    keys::Keys,
    maintenance,
    metrics::Metrics,
    record::Content,
    space::{self, Space},
};

/// How long a request waits for the cache to connect or to catch up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(3);

/// Where the store is, and how it is kept.
pub struct Config {
    /// The URLs of etcd's members.
    pub endpoints: Vec<String>,
    /// The certificates for etcd. A change of the value makes a new connection.
    pub tls: watch::Receiver<Option<ClientTls>>,
    /// Keys lie under `<prefix>/<group>/`.
    pub prefix: String,
    /// The API group that the kinds are served under.
    pub group: String,
    /// How often history is compacted and abandoned uploads are swept. `None` turns both off, and leaves
    /// defragmenting and etcd's alarm to someone else too.
    pub compaction_interval: Option<Duration>,
    /// How much memory the store may take.
    pub limits: Limits,
}

impl Config {
    /// The prefix of all keys, unless another is given.
    pub const DEFAULT_PREFIX: &str = "/objectset";

    /// Plain connections, the default group and limits, and no compaction.
    pub fn new(endpoints: Vec<String>) -> Self {
        Self {
            endpoints,
            tls: watch::channel(None).1,
            prefix: Self::DEFAULT_PREFIX.into(),
            group: objectset_openapi::DEFAULT_GROUP.into(),
            compaction_interval: None,
            limits: Limits::default(),
        }
    }
}

/// How recent an answer must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Freshness {
    /// It reflects every write that finished before the read began, on any replica.
    Latest,
    /// Whatever this replica holds.
    Any,
    /// The state at this revision, or a later one.
    AtLeast(i64),
    /// The state at this revision. It applies to lists; other reads take it as `AtLeast`.
    Exact(i64),
}

/// The objects in etcd. A clone shares the cache, and the last one to go stops it.
#[derive(Clone)]
pub struct Store {
    pub(crate) shared: Arc<Shared>,
    _tasks: Arc<[AbortOnDropHandle<()>; 3]>,
}

/// What the handles and the background tasks of a store share.
pub(crate) struct Shared {
    pub etcd: Arc<Etcd>,
    pub cache: RwLock<Cache>,
    pub contents: Mutex<ContentCache>,
    /// Large contents are read one at a time.
    pub large_reads: tokio::sync::Mutex<()>,
    pub limits: Limits,
    pub changed: watch::Sender<()>,
    pub last_change: watch::Sender<Option<Stamp>>,
    pub recheck: Notify,
    pub must_reload: AtomicBool,
    pub space: Space,
    /// The feed's.
    pub pulse: Pulse,
    /// The feed is busy with a change, which may be a large one.
    pub applying: AtomicBool,
    /// Content that this process is committing, so that the feed need not read it back.
    pub committing: Mutex<HashMap<Uuid, Content>>,
}

impl Shared {
    /// Changes the cache, and wakes whoever waits on it.
    pub fn change(&self, change: impl FnOnce(&mut Cache)) {
        change(&mut self.cache.write());
        self.changed.send_replace(());
    }

    /// Has the feed load the whole store anew.
    pub fn reload(&self) {
        self.must_reload.store(true, Ordering::Relaxed);
        self.recheck.notify_one();
    }

    /// Runs `read` on the cache once it serves `revision` or later. That revision need not exist.
    pub async fn read_at<T>(&self, revision: i64, read: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        self.read_within(CATCH_UP_TIMEOUT, revision, read).await
    }

    /// Like [`Self::read_at`], for a revision that etcd is known to have.
    pub async fn reach<T>(&self, revision: i64, read: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        match self.read_within(CATCH_UP_TIMEOUT + self.etcd.patience(), revision, read).await {
            Err(Error::FutureVersion { .. }) => Err(Error::Unavailable("the cache lags behind etcd".into())),
            outcome => outcome,
        }
    }

    async fn read_within<T>(
        &self,
        lag: Duration,
        revision: i64,
        read: impl FnOnce(&Cache) -> Result<T>,
    ) -> Result<T> {
        let (mut changed, started) = (self.changed.subscribe(), Instant::now());
        loop {
            let (patience, late) = {
                let cache = self.cache.read();
                match &cache.health {
                    Health::Serving if cache.revision >= revision => return read(&cache),
                    Health::Serving => {
                        (lag, Error::FutureVersion { asked: revision, current: cache.revision })
                    }
                    Health::Connecting => (
                        CATCH_UP_TIMEOUT + self.etcd.patience(),
                        Error::Unavailable("the server is still connecting to etcd".into()),
                    ),
                    Health::Unavailable(reason) => return Err(Error::Unavailable(reason.clone())),
                }
            };
            if tokio::time::timeout_at(started + patience, changed.changed()).await.is_err() {
                return Err(late);
            }
        }
    }

    /// The stamp of the store that is being served.
    pub async fn stamp(&self) -> Result<Stamp> {
        self.read_at(0, |cache| cache.stamp.clone().ok_or_else(replaced)).await
    }

    pub async fn catch_up(&self) -> Result<()> {
        self.read(Freshness::Latest, |_| Ok(())).await
    }

    pub async fn read<T>(&self, freshness: Freshness, read: impl FnOnce(&Cache) -> Result<T>) -> Result<T> {
        match freshness {
            Freshness::Any => self.read_at(0, read).await,
            Freshness::AtLeast(revision) | Freshness::Exact(revision) => self.read_at(revision, read).await,
            // Every write touches the marker, so a cache that has reached it is current.
            Freshness::Latest => {
                let served = self.stamp().await?;
                let marker = self.etcd.marker(0).await?.filter(|marker| Stamp::of(marker).continues(&served));
                self.reach(marker.ok_or_else(replaced)?.mod_revision(), read).await
            }
        }
    }
}

impl Store {
    /// Opens the store. Fails only on a wrong configuration. The store connects in the background, and answers
    /// [`Error::Unavailable`] until etcd is there and the guard has admitted it.
    pub async fn open(config: Config, guard: impl Guard, metrics: &mut Registry) -> Result<Self> {
        let limits = config.limits;
        let keys = Keys::new(&config.prefix, &config.group);
        let etcd = Etcd::new(config.endpoints, config.tls, keys, Metrics::new(metrics)).await?;
        etcd.metrics.quota.set(limits.quota.try_into().unwrap_or(i64::MAX));
        let shared = Arc::new(Shared {
            contents: Mutex::new(ContentCache::new(limits.content_cache)),
            large_reads: tokio::sync::Mutex::new(()),
            limits,
            must_reload: AtomicBool::new(false),
            etcd: Arc::new(etcd),
            cache: RwLock::default(),
            changed: watch::Sender::new(()),
            last_change: watch::Sender::new(None),
            recheck: Notify::new(),
            space: Space::new(config.compaction_interval.is_some()),
            pulse: Pulse::default(),
            applying: AtomicBool::new(false),
            committing: Mutex::default(),
        });
        let tasks = [
            tokio::spawn(Feed::run(shared.clone(), guard)),
            tokio::spawn(maintenance::run(shared.clone(), config.compaction_interval)),
            tokio::spawn(space::keep(shared.clone())),
        ];
        Ok(Self { shared, _tasks: Arc::new(tasks.map(AbortOnDropHandle::new)) })
    }

    /// Why the store cannot serve right now, if it cannot.
    pub fn problem(&self) -> Option<String> {
        match &self.shared.cache.read().health {
            Health::Serving => None,
            Health::Connecting => Some("connecting to etcd".into()),
            Health::Unavailable(reason) => Some(reason.clone()),
        }
    }

    /// How long the feed of the cache has stood still. One that waits for etcd to return is not still.
    pub fn feed_silence(&self) -> Duration {
        self.shared.pulse.silence()
    }

    /// Waits until the cache holds every write that has finished, on any replica.
    pub async fn catch_up(&self) -> Result<()> {
        self.shared.catch_up().await
    }

    /// A stamp at or after every creation, deletion and change of a spec that this replica has seen.
    pub fn last_change(&self) -> watch::Receiver<Option<Stamp>> {
        self.shared.last_change.subscribe()
    }

    /// Makes the store reconnect and consult its guard again. It returns before the verdict.
    pub fn recheck(&self) {
        self.shared.recheck.notify_one();
    }
}
