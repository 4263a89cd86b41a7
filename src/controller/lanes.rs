//! Has requests wait for a place within the [limits](objectset_rollout::limits) on what is in flight.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use objectset_rollout::{
    GroupName,
    limits::{
        BULK_REQUESTS, BYTES, BYTES_OF_GROUP, LARGE_BYTES, LONGEST_COURTESY, QUEUE, QUIET, REQUESTS,
        REQUESTS_OF_GROUP,
    },
};
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

/// The places for requests: many for ordinary groups, and few for those that are rolling out thousands of objects.
pub struct Lanes {
    ordinary: Semaphore,
    /// Has one further holder for each request that waits for an ordinary place.
    queue: Arc<()>,
    bulk: Semaphore,
    bytes: Semaphore,
    last_ordinary: Mutex<Instant>,
    places_of_groups: Shares,
    bytes_of_groups: Shares,
}

/// A request's place or its room, among all and within its group. Dropping it gives that back.
pub type Place<'a> = (Option<SemaphorePermit<'a>>, Option<OwnedSemaphorePermit>);

impl Lanes {
    pub fn new() -> Self {
        let [ordinary, bulk, bytes] = [REQUESTS, BULK_REQUESTS, BYTES].map(Semaphore::new);
        Self {
            ordinary,
            queue: Arc::default(),
            bulk,
            bytes,
            last_ordinary: Mutex::new(Instant::now()),
            places_of_groups: Shares::of(REQUESTS_OF_GROUP),
            bytes_of_groups: Shares::of(BYTES_OF_GROUP),
        }
    }

    /// Waits for room for a manifest of this size. A small one needs none.
    pub async fn reserve(&self, group: &GroupName, bytes: usize) -> Place<'_> {
        if bytes < LARGE_BYTES {
            return (None, None);
        }
        let bytes = bytes.min(BYTES_OF_GROUP) as u32;
        let own = self.bytes_of_groups.take(group, bytes).await;
        (self.bytes.acquire_many(bytes).await.ok(), own)
    }

    /// Waits for a place.
    pub async fn enter(&self, group: &GroupName, is_bulk: bool) -> Place<'_> {
        if is_bulk {
            return (self.give_way().await, None);
        }
        *self.last_ordinary.lock() = Instant::now();
        let own = self.places_of_groups.take(group, 1).await;
        let _waiting = self.queue.clone();
        (self.ordinary.acquire().await.ok(), own)
    }

    /// Whether so many requests wait that reconciling more would only lengthen the queue.
    pub fn is_congested(&self) -> bool {
        Arc::strong_count(&self.queue) > QUEUE
    }

    /// Forgets the groups that have no requests.
    pub fn sweep(&self) {
        self.places_of_groups.sweep();
        self.bytes_of_groups.sweep();
    }

    async fn give_way(&self) -> Option<SemaphorePermit<'_>> {
        let (place, latest) = (self.bulk.acquire().await.ok(), Instant::now() + LONGEST_COURTESY);
        loop {
            let quiet_at = latest.min(*self.last_ordinary.lock() + QUIET);
            if quiet_at <= Instant::now() {
                return place;
            }
            sleep_until(quiet_at).await;
        }
    }
}

/// An equal number of permits for each group that has requests under way.
struct Shares {
    permits: usize,
    groups: Mutex<HashMap<GroupName, Weak<Semaphore>>>,
}

impl Shares {
    fn of(permits: usize) -> Self {
        Self { permits, groups: Mutex::default() }
    }

    async fn take(&self, group: &GroupName, count: u32) -> Option<OwnedSemaphorePermit> {
        self.share(group).acquire_many_owned(count).await.ok()
    }

    fn share(&self, group: &GroupName) -> Arc<Semaphore> {
        let mut groups = self.groups.lock();
        let known = groups.entry(group.clone()).or_default();
        let share = known.upgrade().unwrap_or_else(|| Semaphore::new(self.permits).into());
        *known = Arc::downgrade(&share);
        share
    }

    fn sweep(&self) {
        self.groups.lock().retain(|_, share| share.strong_count() > 0);
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_manifests_wait_for_room_of_which_one_group_gets_half() {
        let (lanes, [a, b, c]) = (Lanes::new(), ["a", "b", "c"].map(GroupName::from));
        let has_room = |group, bytes| lanes.reserve(group, bytes).now_or_never().is_some();
        let first = lanes.reserve(&a, 32 << 20).await;
        assert!(!has_room(&a, LARGE_BYTES) && has_room(&b, LARGE_BYTES));
        let _second = lanes.reserve(&b, 32 << 20).await;
        assert!(!has_room(&c, LARGE_BYTES) && has_room(&c, LARGE_BYTES - 1));
        drop(first);
        assert!(has_room(&c, LARGE_BYTES));
    }

    #[tokio::test]
    async fn only_a_queue_for_the_common_places_stops_reconciliations() {
        let lanes = Lanes::new();
        let groups = Vec::from_iter((0..=REQUESTS + QUEUE).map(|number| GroupName::from(number.to_string())));
        let start = |group| {
            let mut entering = Box::pin(tokio::task::unconstrained(lanes.enter(group, false)));
            ((&mut entering).now_or_never(), entering)
        };
        let of_one_group = Vec::from_iter(groups.iter().map(|_| start(&groups[0])));
        assert!(!lanes.is_congested());
        drop(of_one_group);
        let mut of_all = Vec::from_iter(groups.iter().map(start));
        assert!(lanes.is_congested());
        of_all.truncate(QUEUE);
        assert!(!lanes.is_congested());
    }
}
