//! Keeps etcd within its quota, so that there is always room to delete.
//!
//! A deletion takes small writes, which etcd refuses once it is full. So new content may fill only nine
//! tenths of the quota. etcd says what that is from 3.6 on. An older one shows it by raising its alarm.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use etcd_client::{AlarmAction, AlarmOptions, AlarmType, Client, CompactionOptions, StatusResponse};
use tokio::{
    sync::{Notify, watch},
    time::{Instant, timeout},
};

use crate::{
    Result,
    defragmentation::{self, Urgency},
    etcd::{READ_TIMEOUT, WRITE_TIMEOUT},
    store::Shared,
};

const POLL_INTERVAL: Duration = Duration::from_secs(2);
/// How long a write waits for space to be reclaimed.
const RECLAIM_TIMEOUT: Duration = Duration::from_secs(20);
/// Reclaiming blocks each member in turn, so it rests this many times as long as it took.
const REST_FACTOR: u32 = 10;
const UNKNOWN: i64 = i64::MAX;

/// What writes know of etcd's space.
pub(crate) struct Space {
    /// The bytes that new content may still take.
    room: AtomicI64,
    wanted: Notify,
    /// Rises when a look at etcd starts and when it ends. `None` if etcd is someone else's to look after.
    looks: Option<watch::Sender<u64>>,
}

impl Space {
    pub fn new(is_ours: bool) -> Self {
        Self { room: UNKNOWN.into(), wanted: Notify::new(), looks: is_ours.then(|| watch::Sender::new(0)) }
    }

    /// Whether compacting and defragmenting are our job.
    pub fn is_ours(&self) -> bool {
        self.looks.is_some()
    }

    pub fn has_room_for(&self, bytes: usize) -> bool {
        self.room.load(Relaxed) >= bytes as i64
    }

    /// Counts a write, until the next look shows what it took.
    pub fn take(&self, bytes: usize) {
        self.room.fetch_sub(bytes as i64, Relaxed);
    }

    /// Asks for the space that history and fragmentation take. Returns whether it is worth trying again.
    pub async fn reclaim(&self) -> bool {
        let Some(looks) = &self.looks else { return false };
        // One that has started may have missed the reason for asking.
        let (awaited, mut looks) = (looks.borrow().next_multiple_of(2) + 2, looks.subscribe());
        self.wanted.notify_one();
        timeout(RECLAIM_TIMEOUT, looks.wait_for(|count| *count >= awaited)).await.is_ok()
    }
}

/// The task that watches etcd's size.
struct Keeper {
    shared: Arc<Shared>,
    /// The connection on which etcd was last seen without its alarm.
    calm_turn: Option<usize>,
    /// The size at which the alarm came, and on which connection. A new quota takes a restart of etcd.
    overflow: Option<(usize, i64)>,
    /// The last write before space was last reclaimed.
    reclaimed_at: i64,
    rests_until: Instant,
}

/// Looks after etcd's space for ever, unless that is someone else's job.
pub(crate) async fn keep(shared: Arc<Shared>) {
    let Some(looks) = shared.space.looks.clone() else { return };
    let mut keeper =
        Keeper { shared, calm_turn: None, overflow: None, reclaimed_at: 0, rests_until: Instant::now() };
    let mut is_wanted = false;
    loop {
        looks.send_modify(|count| *count += 1);
        if let Err(error) = keeper.look(is_wanted).await {
            tracing::debug!(%error, "cannot look after etcd's space");
        }
        looks.send_modify(|count| *count += 1);
        is_wanted = timeout(POLL_INTERVAL, keeper.shared.space.wanted.notified()).await.is_ok();
    }
}

impl Keeper {
    async fn look(&mut self, is_wanted: bool) -> Result<()> {
        let shared = self.shared.clone();
        let written = shared.read_at(0, |cache| Ok(cache.revision)).await?;
        let (turn, mut status) = (shared.etcd.turn(), self.status().await?);
        let is_alarmed = status.errors().iter().any(|error| error.contains("NOSPACE"));
        if is_alarmed && self.calm_turn == Some(turn) {
            self.overflow = Some((turn, status.db_size()));
        }
        let may_help = written != self.reclaimed_at && Instant::now() >= self.rests_until;
        if is_alarmed || (is_wanted && may_help) {
            let started = Instant::now();
            let outcome = self.reclaim(written, is_alarmed).await;
            self.rests_until = Instant::now() + started.elapsed() * REST_FACTOR;
            outcome.inspect_err(|error| tracing::warn!(%error, "cannot reclaim etcd's space"))?;
            (self.reclaimed_at, status) = (written, self.status().await?);
        }
        self.calm_turn = Some(turn);

        let learned = self.overflow.filter(|(then, _)| *then == turn).map(|(_, size)| size);
        let limit = Some(status.db_size_quota()).filter(|quota| *quota > 0).or(learned).map(|it| it / 10 * 9);
        let (used, metrics) = (status.raft_used_db_size(), &shared.etcd.metrics);
        shared.space.room.store(limit.map_or(UNKNOWN, |limit| limit - used), Relaxed);
        metrics.used_bytes.set(used);
        metrics.usable_bytes.set(limit.unwrap_or(0));
        Ok(())
    }

    async fn status(&self) -> Result<StatusResponse> {
        let status = |mut client: Client| async move { client.status().await };
        self.shared.etcd.call("status", READ_TIMEOUT, 0, status).await
    }

    /// Discards all history before the write `written`, gives its space back, and clears the alarm.
    async fn reclaim(&self, written: i64, is_alarmed: bool) -> Result<()> {
        let etcd = &self.shared.etcd;
        tracing::warn!("etcd is short of space; compacting and defragmenting it");
        etcd.compact(written, CompactionOptions::new().with_physical()).await?;
        defragmentation::run(etcd, if is_alarmed { Urgency::Alarm } else { Urgency::Shortage }).await?;
        let disarm = |mut client: Client| async move {
            let raised = client.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            for alarm in raised.alarms().iter().filter(|alarm| alarm.alarm() == AlarmType::Nospace) {
                let mut options = AlarmOptions::new();
                options.with_member(alarm.member_id());
                client.alarm(AlarmAction::Deactivate, AlarmType::Nospace, Some(options)).await?;
            }
            Ok(())
        };
        etcd.call("alarm", WRITE_TIMEOUT, 0, disarm).await
    }
}
