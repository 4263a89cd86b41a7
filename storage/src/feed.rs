//! The one etcd watch that keeps the cache current, and the reconnecting around it.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    sync::{Arc, atomic::Ordering},
    time::Duration,
};

use etcd_client::{EventType, GetOptions, KeyValue};
use futures::{StreamExt, TryStreamExt};
use objectset_openapi::v1::{KINDS, KindInfo};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval, sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Damage, Detail, Error, Guard, Head, Inspector, Object, Result, Sealing, Stamp,
    cache::{Entry, Health, Objects},
    etcd::describe,
    load::{CONTENTS_PER_REQUEST, Loaded, Prefetched},
    store::Shared,
};

const HEARTBEAT: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_millis(500);
/// A fresh cache starts up to this many revisions in the past and catches up, so that the watches of a
/// replica that has just stopped can resume here. Compaction may rule out the larger distances.
const REPLAY_DISTANCES: [i64; 4] = [256, 32, 4, 0];
const CONCURRENT_LOADS: usize = 4;
/// How long the guard may take over one verdict, for which it may list the whole cluster.
const GUARD_TIMEOUT: Duration = Duration::from_secs(600);

/// How long etcd may take to come up beside a server that starts, before that is an error.
const COLD_START: Duration = Duration::from_secs(180);

/// The task that fills the cache.
pub(crate) struct Feed<G> {
    shared: Arc<Shared>,
    guard: G,
    /// The furthest stamp that has been served.
    seen: Option<Stamp>,
    /// What the log last said of the store, so that it says each thing once.
    logged: Option<Condition>,
}

/// What there is to say of the store.
#[derive(PartialEq)]
enum Condition {
    Awaited,
    Unreachable,
    Unusable(String),
    Available,
}

impl<G: Guard> Feed<G> {
    pub async fn run(shared: Arc<Shared>, guard: G) {
        let (inspector, started) = (Inspector(shared.etcd.clone()), Instant::now());
        let mut feed = Self { shared, guard, seen: None, logged: None };
        loop {
            // With etcd down there is nothing to ask the guard about.
            let (condition, error) = match feed.shared.pulse.beating(inspector.stamp()).await {
                Err(error) if feed.seen.is_none() && started.elapsed() < COLD_START => {
                    (Condition::Awaited, error)
                }
                Err(error) => (Condition::Unreachable, error),
                Ok(found) => {
                    let Err(error) = feed.follow(&inspector, found).await;
                    (Condition::Unusable(error.to_string()), error)
                }
            };
            if let Error::Expired(_) = error {
                feed.shared.change(|cache| cache.stamp = None);
            }
            if feed.shared.cache.read().health == Health::Serving {
                tracing::info!(%error, "reconnecting to etcd");
                feed.set_health(Health::Connecting);
            } else if matches!(error, Error::Expired(_)) {
                sleep(RETRY_DELAY).await;
            } else {
                feed.log(condition, &error.to_string());
                feed.set_health(Health::Unavailable(error.to_string()));
                sleep(RETRY_DELAY).await;
            }
        }
    }

    fn log(&mut self, condition: Condition, reason: &str) {
        match &condition {
            same if self.logged.as_ref() == Some(same) => {}
            Condition::Awaited => tracing::info!(reason, "the store is unavailable until etcd comes up"),
            Condition::Unreachable | Condition::Unusable(_) => {
                tracing::error!(reason, "the store is unavailable")
            }
            Condition::Available => tracing::info!("the store is available"),
        }
        self.logged = Some(condition);
    }

    fn set_health(&self, health: Health) {
        self.shared.etcd.metrics.available.set((health == Health::Serving).into());
        if self.shared.cache.read().health != health {
            self.shared.change(|cache| cache.health = health);
        }
    }

    async fn follow(&mut self, inspector: &Inspector, found: Option<Stamp>) -> Result<Infallible> {
        let shared = self.shared.clone();
        let etcd = &shared.etcd;
        let must_reload = shared.must_reload.swap(false, Ordering::Relaxed);
        if must_reload || !continues(found.as_ref(), shared.cache.read().stamp.as_ref()) {
            shared.change(|cache| cache.stamp = None);
        }
        let admitted = self.consult_guard(inspector).await?;
        let (marker, now) = self.current_marker(&admitted).await?;
        let target = Stamp::of(&marker);
        let is_loaded = continues(Some(&target), shared.cache.read().stamp.as_ref());
        let held = if is_loaded {
            shared.cache.read().revision
        } else {
            self.load(&marker, now, must_reload).await?
        };
        // An idle store's last write may lie below the compaction point.
        let from = if held >= marker.mod_revision() { now } else { held };
        // Starting one early: older etcd drops the deletions of a first revision that it has compacted to.
        let mut stream = etcd.watch_index(from).await?;
        // In a task of its own, since this one does not poll it while it applies a change.
        let mut checks = AbortOnDropHandle::new(tokio::spawn(check_watch(shared.clone())));
        let mut idle = interval(HEARTBEAT);
        loop {
            shared.pulse.beat();
            self.publish(&target);
            let message = tokio::select! {
                biased;
                message = stream.message() => message.map_err(|error| broken(&describe(&error)))?,
                error = &mut checks => return Err(error.unwrap_or_else(|error| broken(&error.to_string()))),
                _ = idle.tick() => continue,
                () = shared.recheck.notified() => return Err(broken("the store must be checked again")),
            };
            let message = message.ok_or_else(|| broken("etcd closed it"))?;
            if message.canceled() {
                let compacted = message.compact_revision() > 0;
                return Err(if compacted { Error::Expired(from) } else { broken(message.cancel_reason()) });
            }
            let revision_of = |event: &etcd_client::Event| event.kv().map(KeyValue::mod_revision);
            for transaction in message.events().chunk_by(|a, b| revision_of(a) == revision_of(b)) {
                if revision_of(&transaction[0]) > Some(from) {
                    shared.applying.store(true, Ordering::Relaxed);
                    let applied = self.apply(transaction, &target).await;
                    shared.applying.store(false, Ordering::Relaxed);
                    shared.pulse.beat();
                    applied?;
                }
            }
        }
    }

    async fn consult_guard(&self, inspector: &Inspector) -> Result<Stamp> {
        let admission = timeout(GUARD_TIMEOUT, self.guard.admit(inspector, self.seen.as_ref()));
        let verdict = self.shared.pulse.beating(admission).await;
        let unanswered = |_| Err("the store's guard does not answer".into());
        verdict.unwrap_or_else(unanswered).map_err(Error::Unavailable)
    }

    /// The marker, and etcd's current revision.
    async fn current_marker(&self, admitted: &Stamp) -> Result<(KeyValue, i64)> {
        let etcd = &self.shared.etcd;
        let mut found = etcd.get(&etcd.keys.marker(), GetOptions::new(), 0).await?;
        let now = found.header().map_or(0, |header| header.revision());
        let marker = found.take_kvs().pop().filter(|marker| Stamp::of(marker).continues(admitted));
        Ok((marker.ok_or_else(replaced)?, now))
    }

    /// Starts serving once the cache has reached `target`.
    fn publish(&mut self, target: &Stamp) {
        let stamp = self.shared.cache.read().stamp.clone();
        if continues(stamp.as_ref(), Some(target)) {
            self.seen = stamp;
            self.log(Condition::Available, "");
            self.set_health(Health::Serving);
        }
        let (cache, metrics) = (self.shared.cache.read(), &self.shared.etcd.metrics);
        for kind in KINDS {
            let label = [("resource", kind.plural)];
            metrics.objects.get_or_create(&label).set(cache.count(kind) as i64);
            metrics.damaged.get_or_create(&label).set(cache.count_damaged(kind) as i64);
        }
        metrics.weight.set(cache.weights.total as i64);
        metrics.cached_bytes.set(self.shared.contents.lock().bytes() as i64);
    }

    /// Fills the cache afresh. Returns the revision of etcd that the cache then reflects.
    /// Damage that was done after the last write shows only in the present.
    async fn load(&self, marker: &KeyValue, now: i64, seeks_damage: bool) -> Result<i64> {
        let etcd = &self.shared.etcd;
        self.shared.change(|cache| cache.replace(Objects::new(), 0, None, Sealing::default()));
        self.shared.contents.lock().clear();
        for distance in REPLAY_DISTANCES.into_iter().filter(|distance| !seeks_damage || *distance == 0) {
            let past = (marker.mod_revision() - distance).max(marker.create_revision());
            let at = if distance == 0 { now } else { past };
            let then = match etcd.marker(at).await {
                Ok(Some(then)) if then.value() == marker.value() => then,
                Ok(_) | Err(Error::Expired(_)) => continue,
                Err(error) => return Err(error),
            };
            let sealing = etcd.sealing(at).await?;
            match sealing.is_opened_by(&etcd.keyring) {
                true => {}
                false if distance > 0 => continue,
                // The key has changed since the guard's look.
                false => return Err(Error::Expired(at)),
            }
            let mut objects = Objects::new();
            for kind in KINDS {
                objects.insert(kind.plural, self.load_kind(kind, at).await?);
            }
            self.shared.last_change.send_replace(Some(Stamp::of(marker)));
            self.shared
                .change(|cache| cache.replace(objects, then.mod_revision(), Some(Stamp::of(&then)), sealing));
            return Ok(at);
        }
        Err(replaced())
    }

    /// Reads and checks every content, and keeps those that are active while there is room.
    async fn load_kind(&self, kind: &'static KindInfo, revision: i64) -> Result<BTreeMap<String, Entry>> {
        let (shared, entries) = (&self.shared, &Mutex::new(BTreeMap::new()));
        let take = |Loaded { name, entry, object }| {
            log_damage(&entry);
            let (head, mut contents) = (entry.head(), shared.contents.lock());
            let is_wanted = !head.is_archived() && contents.has_room_for(head.size(Detail::Whole));
            object.filter(|_| is_wanted).map(|object| contents.insert(object));
            entries.lock().insert(name, entry);
            shared.pulse.beat();
        };
        let heads = shared.etcd.heads(kind, "", revision).map_ok(|(head, _)| head);
        let batches = heads.try_chunks(CONTENTS_PER_REQUEST).map_err(|failure| failure.1).boxed();
        let load = |batch: Vec<KeyValue>| async move { shared.load_all(kind, &batch, revision, take).await };
        batches.try_for_each_concurrent(CONCURRENT_LOADS, load).await?;
        Ok(std::mem::take(&mut entries.lock()))
    }

    /// Applies the events of one etcd transaction at once.
    async fn apply(&self, events: &[etcd_client::Event], target: &Stamp) -> Result<()> {
        let keys = &self.shared.etcd.keys;
        let (mut changes, mut stamp, mut revision) = (Vec::new(), None, 0);
        let mut sealing = None;
        for (event_type, record) in events.iter().filter_map(|event| Some((event.event_type(), event.kv()?)))
        {
            revision = record.mod_revision();
            if record.key() == keys.marker().as_bytes() {
                // A wipe deletes the heads along with the marker. That must not reach watchers as deletions.
                if event_type == EventType::Delete || record.value() != target.identity.as_bytes() {
                    return Err(replaced());
                }
                stamp = Some(Stamp::of(record));
            } else if record.key() == keys.sealing().as_bytes() {
                let is_there = event_type == EventType::Put;
                sealing = Some(if is_there { Sealing::decode(record) } else { Ok(Sealing::default()) });
            } else if let Some((kind, name)) = keys.parse_head(record.key()) {
                changes.push((kind, name, (event_type == EventType::Put).then_some(record)));
            }
        }
        let sealing = sealing.map(|note| self.require_keys(note, revision)).transpose()?;
        let (mut loaded, mut changes_spec) = (Vec::new(), false);
        for (kind, name, head) in changes {
            let old = self.shared.cache.read().get(kind, name).cloned();
            let entry = match head {
                Some(head) => Some(self.entry(kind, head, old.as_ref(), revision).await?),
                None => None,
            };
            let [old, new] = [&old, &entry].map(|entry| entry.as_ref().map(Entry::head));
            changes_spec |= old.map(|head| head.generation) != new.map(|head| head.generation);
            let stays = |old: &&Arc<Head>| new.is_some_and(|new| new.content == old.content);
            let unwanted = [old.filter(|old| !stays(old)), new.filter(|new| new.is_archived())];
            unwanted.into_iter().flatten().for_each(|head| self.shared.contents.lock().fade(head.content.id));
            loaded.push((kind, name, entry));
        }
        // Before the change can be seen, so that whoever sees it can also cover it.
        if let Some(stamp) = stamp.as_ref().filter(|_| changes_spec) {
            self.shared.last_change.send_if_modified(|last| {
                let later = !continues(last.as_ref(), Some(stamp));
                later.then(|| *last = Some(stamp.clone())).is_some()
            });
        }
        self.shared.change(|cache| {
            loaded.into_iter().for_each(|(kind, name, entry)| cache.apply(kind, name, entry, revision));
            cache.revision = revision;
            sealing.into_iter().for_each(|sealing| cache.sealing = sealing);
            cache.stamp = stamp.or(cache.stamp.take());
        });
        Ok(())
    }

    /// Passes a new note on if its keys are at hand. Otherwise the guard, which brings them, must be consulted again.
    fn require_keys(&self, note: Result<Sealing>, revision: i64) -> Result<Sealing> {
        match note {
            Ok(note) if note.is_opened_by(&self.shared.etcd.keyring) => Ok(note),
            _ if self.shared.cache.read().health == Health::Serving => Err(broken("the store has a new key")),
            // The guard has just been consulted, so this is the past, and its key has been retired.
            _ => {
                self.shared.must_reload.store(true, Ordering::Relaxed);
                Err(Error::Expired(revision))
            }
        }
    }

    /// The cache's entry for a head that follows `old`, with its content as of `revision`.
    async fn entry(
        &self,
        kind: &'static KindInfo,
        head: &KeyValue,
        old: Option<&Entry>,
        revision: i64,
    ) -> Result<Entry> {
        let Loaded { mut entry, object, .. } = self.shared.load(kind, head, revision).await?;
        log_damage(&entry);
        object.map(|object| self.shared.contents.lock().insert(object));
        if let (Entry::Damaged(damage), Some(old)) = (&mut entry, old)
            && let Some(Damage { last_intact, .. }) = Arc::get_mut(damage)
        {
            *last_intact = self.last_intact(old, revision - 1).await;
        }
        Ok(entry)
    }

    async fn last_intact(&self, entry: &Entry, revision: i64) -> Option<Arc<Object>> {
        match entry {
            Entry::Intact(head) => {
                self.shared.object(head, revision, Detail::Whole, &mut Prefetched::new()).await.ok()
            }
            Entry::Damaged(damage) => damage.last_intact.clone(),
        }
    }
}

fn log_damage(entry: &Entry) {
    if let Entry::Damaged(damage) = entry {
        tracing::error!(key = ?damage.key, problem = damage.problem, "a record is damaged");
    }
}

/// Ends when etcd stops answering, requests move to another member, or the watch stands still while the store
/// moves on.
async fn check_watch(shared: Arc<Shared>) -> Error {
    const PATIENCE: u32 = 2;
    let mut ticks = interval(HEARTBEAT);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut last_held, mut stalled, turn) = (0, 0, shared.etcd.turn());
    loop {
        ticks.tick().await;
        shared.cache.write().trim();
        shared.contents.lock().trim();
        let before = shared.cache.read().stamp.clone();
        let marker = match shared.etcd.marker(0).await {
            Ok(Some(marker)) if continues(Some(&Stamp::of(&marker)), before.as_ref()) => marker,
            Ok(_) => return replaced(),
            Err(error) => return error,
        };
        if shared.etcd.turn() != turn {
            return broken("the connection has changed");
        }
        let held = shared.cache.read().revision;
        let stands_still = held == last_held && !shared.applying.load(Ordering::Relaxed);
        stalled = if held < marker.mod_revision() && stands_still { stalled + 1 } else { 0 };
        last_held = held;
        if stalled >= PATIENCE {
            return broken("it has stalled");
        }
    }
}

fn continues(later: Option<&Stamp>, earlier: Option<&Stamp>) -> bool {
    later.zip(earlier).is_some_and(|(later, earlier)| later.continues(earlier))
}

fn broken(why: &str) -> Error {
    Error::Unavailable(format!("the watch of etcd ended: {why}"))
}

pub(crate) fn replaced() -> Error {
    Error::Unavailable("etcd no longer holds the store that this server was using".into())
}
