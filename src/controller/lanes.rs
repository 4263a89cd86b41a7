//! Has requests wait for a place within the [limits](objectset_rollout::limits) on what is in flight.
//!
//! A *flow* is the requests of one group that have one verb. Flows take turns. One whose requests hang, as behind a
//! dead webhook, moves to a lane in which it holds up only its like.

use std::{collections::HashMap, sync::Arc};

use objectset_rollout::{
    GroupName,
    limits::{
        BULK_REQUESTS, BYTES, BYTES_OF_FLOW, HUNG_REQUEST, LARGE_BYTES, LONGEST_COURTESY, OVERDUE_REQUESTS,
        QUEUE, QUIET, REQUESTS, REQUESTS_OF_FLOW, SLOW_FLOW_MEMORY, SLOW_REQUEST, SLOW_REQUESTS,
        SLOW_REQUESTS_OF_FLOW,
    },
};
use parking_lot::Mutex;
use tokio::{
    sync::{Mutex as Turnstile, Semaphore, SemaphorePermit, watch},
    time::{Instant, sleep_until, timeout},
};

/// What decides where a request waits.
pub struct Ticket<'a> {
    pub group: &'a GroupName,
    pub verb: &'static str,
    /// The size of its manifest.
    pub bytes: usize,
    /// Its group is rolling out thousands of objects.
    pub is_bulk: bool,
}

/// The places for requests.
pub struct Lanes {
    ordinary: Lane,
    slow: Lane,
    /// In place of the ordinary places. Bulk requests share the ordinary bytes.
    bulk: Semaphore,
    /// For requests that began in the ordinary lane, and find the slow one full.
    overdue: Lane,
    /// Has one further holder for each flow that waits for an ordinary place.
    queue: Arc<()>,
    last_ordinary: Mutex<Instant>,
    flows: Mutex<HashMap<(GroupName, &'static str), Arc<Flow>>>,
}

struct Lane {
    places: Semaphore,
    bytes: Semaphore,
}

struct Flow {
    share: Lane,
    share_of_slow: Semaphore,
    /// A flow has one request at a time in each queue, so that flows take turns.
    queue_for_bytes: Turnstile<()>,
    queue_for_place: Turnstile<()>,
    pace: watch::Sender<Pace>,
}

#[derive(Default)]
struct Pace {
    /// Its requests that are in flight, and have taken too long.
    overdue: usize,
    /// When a request last hung, unless a prompt one has ended since.
    hung_at: Option<Instant>,
}

type Permit<'a> = Option<SemaphorePermit<'a>>;

/// Counts a request as overdue until it is dropped.
struct Overdue<'a>(&'a Flow);

impl<'a> Overdue<'a> {
    fn new(flow: &'a Flow) -> Self {
        flow.pace.send_modify(|pace| pace.overdue += 1);
        Self(flow)
    }
}

impl Drop for Overdue<'_> {
    fn drop(&mut self) {
        self.0.pace.send_modify(|pace| pace.overdue -= 1);
    }
}

impl Lane {
    fn new(places: usize, bytes: usize) -> Self {
        Self { places: Semaphore::new(places), bytes: Semaphore::new(bytes) }
    }

    fn try_enter(&self, bytes: u32) -> Option<[Permit<'_>; 3]> {
        Some([None, Some(self.bytes.try_acquire_many(bytes).ok()?), Some(self.places.try_acquire().ok()?)])
    }
}

impl Pace {
    fn is_slow(&self) -> bool {
        self.overdue > 0 || self.hung_at.is_some()
    }
}

impl Lanes {
    pub fn new() -> Self {
        Self {
            ordinary: Lane::new(REQUESTS, BYTES),
            slow: Lane::new(SLOW_REQUESTS, BYTES),
            bulk: Semaphore::new(BULK_REQUESTS),
            overdue: Lane::new(OVERDUE_REQUESTS, BYTES),
            queue: Arc::default(),
            last_ordinary: Mutex::new(Instant::now()),
            flows: Mutex::default(),
        }
    }

    /// Waits for a place, and then sends the `request`, which is told whether it may have waited for long.
    /// `None` if it hung, and was broken off since others need its room.
    pub async fn send<F: Future>(
        &self,
        ticket: Ticket<'_>,
        request: impl FnOnce(bool) -> F,
    ) -> Option<F::Output> {
        let (flow, arrived) = (self.flow(&ticket), Instant::now());
        let bytes = if ticket.bytes < LARGE_BYTES { 0 } else { ticket.bytes.min(BYTES_OF_FLOW) as u32 };
        let _share = (flow.share.bytes.acquire_many(bytes).await, flow.share.places.acquire().await);
        let mut pace = flow.pace.subscribe();
        let (is_slow, permits) = loop {
            let is_slow = pace.borrow().is_slow();
            tokio::select! {
                permits = self.enter(&flow, is_slow, ticket.is_bulk, bytes) => break (is_slow, permits),
                _ = pace.wait_for(|pace| pace.is_slow() != is_slow) => {}
            }
        };
        // Boxed, so that a request that waits for its turn stays small.
        let mut work = Box::pin(request(ticket.is_bulk || arrived.elapsed() > SLOW_REQUEST));
        let started = Instant::now();
        if let Ok(outcome) = timeout(SLOW_REQUEST, &mut work).await {
            flow.pace.send_if_modified(|pace| pace.hung_at.take().is_some());
            return Some(outcome);
        }
        let _overdue = Overdue::new(&flow);
        let room = is_slow.then_some(permits);
        let room = room.or_else(|| self.slow.try_enter(bytes)).or_else(|| self.overdue.try_enter(bytes));
        let outcome = if room.is_some() { Some(work.await) } else { None };
        if outcome.is_none() || started.elapsed() >= HUNG_REQUEST {
            flow.pace.send_modify(|pace| pace.hung_at = Some(Instant::now()));
        }
        outcome
    }

    /// Whether so many flows wait that reconciling more would only lengthen the queue.
    pub fn is_congested(&self) -> bool {
        Arc::strong_count(&self.queue) > QUEUE
    }

    /// Forgets the flows that have no requests, unless they have been slow lately.
    pub fn sweep(&self) {
        let was_slow =
            |flow: &Flow| flow.pace.borrow().hung_at.is_some_and(|at| at.elapsed() < SLOW_FLOW_MEMORY);
        self.flows.lock().retain(|_, flow| Arc::strong_count(flow) > 1 || was_slow(flow));
    }

    fn flow(&self, ticket: &Ticket) -> Arc<Flow> {
        let new = || Flow {
            share: Lane::new(REQUESTS_OF_FLOW, BYTES_OF_FLOW),
            share_of_slow: Semaphore::new(SLOW_REQUESTS_OF_FLOW),
            queue_for_bytes: Turnstile::new(()),
            queue_for_place: Turnstile::new(()),
            pace: watch::Sender::default(),
        };
        self.flows.lock().entry((ticket.group.clone(), ticket.verb)).or_insert_with(|| new().into()).clone()
    }

    /// Waits for room for the manifest, and then for a place.
    async fn enter<'a>(
        &'a self,
        flow: &'a Flow,
        is_slow: bool,
        is_bulk: bool,
        bytes: u32,
    ) -> [Permit<'a>; 3] {
        let (lane, share) = match is_slow {
            true => (&self.slow, flow.share_of_slow.acquire().await.ok()),
            false => (&self.ordinary, None),
        };
        let mut room = None;
        if bytes > 0 {
            let _turn = flow.queue_for_bytes.lock().await;
            room = lane.bytes.acquire_many(bytes).await.ok();
        }
        if is_bulk && !is_slow {
            return [share, room, self.give_way().await];
        }
        let _turn = flow.queue_for_place.lock().await;
        let _waiting = (!is_slow).then(|| {
            *self.last_ordinary.lock() = Instant::now();
            self.queue.clone()
        });
        [share, room, lane.places.acquire().await.ok()]
    }

    async fn give_way(&self) -> Permit<'_> {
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

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::{task::JoinHandle, time::sleep};

    use super::*;

    const PROMPT: Duration = Duration::from_millis(10);
    const HUNG: Duration = Duration::from_secs(30);

    /// Sends a request that takes so long. The task gives how long it has waited for its place, and what it was told.
    fn send(
        lanes: &Arc<Lanes>,
        group: &str,
        verb: &'static str,
        bytes: usize,
        takes: Duration,
    ) -> JoinHandle<Option<(Duration, bool)>> {
        let (lanes, group, arrived) = (lanes.clone(), GroupName::from(group), Instant::now());
        tokio::spawn(async move {
            let request = async |has_queued| {
                let waited = arrived.elapsed();
                sleep(takes).await;
                (waited, has_queued)
            };
            lanes.send(Ticket { group: &group, verb, bytes, is_bulk: false }, request).await
        })
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_hang_soon_leave_the_places_and_the_bytes_to_others() {
        for bytes in [0, 2 * LARGE_BYTES] {
            let lanes = Arc::new(Lanes::new());
            let groups = (0..60).flat_map(|group| (0..40).map(move |_| format!("hung{group}")));
            let hung = Vec::from_iter(groups.map(|group| send(&lanes, &group, "apply", bytes, HUNG)));
            sleep(5 * SLOW_REQUEST).await;
            for _ in 0..100 {
                let others = [("fresh", "apply"), ("hung0", "write_status")];
                for (group, verb) in others {
                    assert_eq!(
                        send(&lanes, group, verb, bytes, PROMPT).await.unwrap(),
                        Some((Duration::ZERO, false))
                    );
                }
                assert!(!lanes.is_congested());
                sleep(Duration::from_secs(1)).await;
                lanes.sweep();
            }
            assert!(
                hung.into_iter().next_back().unwrap().await.unwrap().unwrap().1,
                "it has waited, and is not told"
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn requests_that_hang_are_few_enough_to_leave_seats_in_kube_apiserver() {
        let (lanes, in_flight) = (Arc::new(Lanes::new()), Arc::new(()));
        for group in (0..600).map(|number| GroupName::from(&*format!("hung{}", number / 10))) {
            let (lanes, in_flight) = (lanes.clone(), Arc::downgrade(&in_flight));
            tokio::spawn(async move {
                let request = async |_| {
                    let _seat = in_flight.upgrade();
                    sleep(HUNG).await
                };
                lanes.send(Ticket { group: &group, verb: "apply", bytes: 0, is_bulk: false }, request).await
            });
        }
        sleep(3 * SLOW_REQUEST + PROMPT).await;
        for _ in 0..100 {
            let seats = Arc::strong_count(&in_flight) - 1;
            assert!((SLOW_REQUESTS..=SLOW_REQUESTS + OVERDUE_REQUESTS).contains(&seats), "{seats}");
            sleep(Duration::from_secs(1)).await;
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_flow_that_has_recovered_or_has_only_faltered_is_not_slow() {
        let lanes = Arc::new(Lanes::new());
        send(&lanes, "mended", "apply", 0, HUNG).await.unwrap();
        send(&lanes, "mended", "apply", 0, PROMPT).await.unwrap();
        send(&lanes, "mended", "apply", 0, SLOW_REQUEST + PROMPT).await.unwrap();
        (0..1_000).for_each(|number| drop(send(&lanes, &format!("hung{}", number % 4), "apply", 0, HUNG)));
        sleep(2 * HUNG).await;
        assert_eq!(send(&lanes, "mended", "apply", 0, PROMPT).await.unwrap().unwrap().0, Duration::ZERO);
    }

    #[tokio::test(start_paused = true)]
    async fn large_manifests_wait_for_room_of_which_one_flow_gets_half() {
        let lanes = Arc::new(Lanes::new());
        let requests = [
            ("a", 32 << 20),
            ("a", LARGE_BYTES),
            ("b", 32 << 20),
            ("c", LARGE_BYTES),
            ("c", LARGE_BYTES - 1),
        ];
        let mut have_waited = Vec::new();
        for request in requests.map(|(group, bytes)| send(&lanes, group, "apply", bytes, PROMPT)) {
            have_waited.push(!request.await.unwrap().unwrap().0.is_zero());
        }
        assert_eq!(have_waited, [false, true, false, true, false]);
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_queue_of_many_flows_stops_reconciliations() {
        for (groups, is_congested) in [(8, false), (REQUESTS + QUEUE, true)] {
            let lanes = Arc::new(Lanes::new());
            (0..1_000)
                .for_each(|number| drop(send(&lanes, &(number % groups).to_string(), "apply", 0, PROMPT)));
            sleep(PROMPT / 2).await;
            assert_eq!(lanes.is_congested(), is_congested);
        }
    }
}
