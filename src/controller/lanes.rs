//! How many requests run at once, and whose go first.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::Duration,
};

use objectset_rollout::GroupName;
use parking_lot::Mutex;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit},
    time::{Instant, sleep_until},
};

const CONCURRENT_REQUESTS: usize = 64;
const CONCURRENT_REQUESTS_OF_GROUP: usize = 32;
/// With more requests waiting for a place, no further group is planned. Waiting on the agenda takes no memory.
const QUEUE: usize = 256;
/// The bytes of large manifests that are in flight. More would swamp kube-apiserver, until the Lease cannot be renewed.
const CONCURRENT_BYTES: usize = 6 << 20;
/// One group's half of them, so that a webhook which hangs on its manifests leaves room for the others'.
const CONCURRENT_BYTES_OF_GROUP: usize = CONCURRENT_BYTES / 2;
const LARGE_BYTES: usize = 128 << 10;
/// For all bulk groups together. Their requests would otherwise be the queue in kube-apiserver that all others wait in.
const CONCURRENT_BULK_REQUESTS: usize = 4;
/// A bulk request waits until the other groups have been quiet for this long, but no longer than the second.
const QUIET: Duration = Duration::from_millis(10);
const LONGEST_COURTESY: Duration = Duration::from_millis(50);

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
        let [ordinary, bulk, bytes] =
            [CONCURRENT_REQUESTS, CONCURRENT_BULK_REQUESTS, CONCURRENT_BYTES].map(Semaphore::new);
        Self {
            ordinary,
            queue: Arc::default(),
            bulk,
            bytes,
            last_ordinary: Mutex::new(Instant::now()),
            places_of_groups: Shares::of(CONCURRENT_REQUESTS_OF_GROUP),
            bytes_of_groups: Shares::of(CONCURRENT_BYTES_OF_GROUP),
        }
    }

    /// Waits for room for a manifest of this size. A small one needs none.
    pub async fn reserve(&self, group: &GroupName, bytes: usize) -> Place<'_> {
        if bytes < LARGE_BYTES {
            return (None, None);
        }
        let bytes = bytes.min(CONCURRENT_BYTES_OF_GROUP) as u32;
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

    /// Whether so many requests wait that planning more would only lengthen the queue.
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
}
