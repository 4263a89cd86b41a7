//! The one place through which every request is asked for.

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::{
    base::ObjectId,
    desired::PendingReviews,
    observed::Attempt,
    request::{Action, ObjectAction, RecordAction, RecordWrite},
    schedule::{
        Due,
        limits::{INSPECTIONS, window},
    },
    state::{Inspections, RecordWrites, RequestLog, WritePurpose},
};

const OTHER_GROUPS_POLL: SignedDuration = SignedDuration::from_millis(250);
const RETRIES_PER_TURN: usize = 8;

/// The requests that one group is to send now, and when to reconcile it again.
pub struct Schedule {
    /// The time that it was made for.
    pub now: Timestamp,
    /// What to do. The actions may run at once, in any order.
    pub actions: Vec<Action>,
    /// When to reconcile again, even if nothing happens.
    pub wake: Option<Timestamp>,
    /// The group is so large that its requests give way to those of others.
    pub is_bulk: bool,
    /// The retries that were due by this time may go.
    turn: Option<Timestamp>,
    /// The positions of those among the actions.
    retries: Vec<usize>,
    /// When each retry that is held back was due.
    held_back: Vec<Timestamp>,
    /// The reviews of other groups that it waits for.
    pub(crate) reviews: Vec<PendingReviews>,
}

impl Schedule {
    pub(crate) fn new(now: Timestamp, turn: Option<Timestamp>) -> Self {
        let (actions, retries, held_back, reviews) = Default::default();
        Self { now, actions, wake: None, is_bulk: false, turn, retries, held_back, reviews }
    }

    fn take_turn(&mut self, due: Timestamp) -> bool {
        let has_turn = Some(due) <= self.turn && self.retries.len() < RETRIES_PER_TURN;
        if has_turn {
            self.retries.push(self.actions.len())
        } else {
            self.held_back.push(due)
        }
        has_turn
    }

    pub(crate) fn retries(&self) -> impl Iterator<Item = &Action> {
        self.retries.iter().filter_map(|position| self.actions.get(*position))
    }

    /// The turn that lets the retries go which have been held back longest.
    pub(crate) fn wanted_turn(&self) -> Option<Timestamp> {
        match self.held_back.len() {
            0 => None,
            1..=RETRIES_PER_TURN => Some(Timestamp::MAX),
            _ => Some(*self.held_back.clone().select_nth_unstable(RETRIES_PER_TURN - 1).1),
        }
    }

    /// Whether `time` has come. If not, the group is woken then.
    pub(crate) fn reached(&mut self, time: Timestamp) -> bool {
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    /// Wakes the group shortly, since it waits for other groups, of which it gets no events.
    pub(crate) fn await_other_groups(&mut self, reviews: Option<Box<PendingReviews>>) {
        self.reviews.extend(reviews.map(|reviews| *reviews));
        self.reached(self.now + OTHER_GROUPS_POLL);
    }

    /// Adds the action, unless it is running, not due, backing off or waiting for a turn. Returns whether it did.
    pub(crate) fn send(&mut self, attempt: &mut Attempt, due: Due, action: impl FnOnce() -> Action) -> bool {
        let Due { at, is_routine } = due.after(attempt);
        let goes = !attempt.running && self.reached(at) && (!is_routine || self.take_turn(at));
        if goes {
            attempt.running = true;
            self.actions.push(action());
        }
        goes
    }

    /// The same for one of a revision's `objects`, within its window.
    pub(crate) fn send_for_object(
        &mut self,
        log: &mut RequestLog,
        objects: usize,
        id: &ObjectId,
        due: Due,
        action: impl FnOnce() -> ObjectAction,
    ) {
        if log.running < window(objects) {
            log.running += usize::from(self.send(log.attempt(id), due, || Action::Object(action())));
        }
    }

    /// The same for the pods of a workload. Returns whether it was added.
    pub(crate) fn send_for_pods(
        &mut self,
        inspections: &mut Inspections,
        workload: &ObjectId,
        due: Due,
        action: ObjectAction,
    ) -> bool {
        let has_room = inspections.running < INSPECTIONS;
        let Some(inspection) = inspections.get_mut(workload).filter(|_| has_room) else { return false };
        let action = ObjectAction { workload: Some(workload.clone()), ..action };
        let goes = self.send(&mut inspection.attempt, due, || Action::Object(action));
        if goes {
            inspection.asked_at = self.now;
            inspections.running += 1;
        }
        goes
    }

    /// The same for a write to a deployment or a set, which gets one for each of its versions.
    pub(crate) fn send_for_record(
        &mut self,
        writes: &mut RecordWrites,
        to: &ObjectMeta,
        purpose: WritePurpose,
        write: impl FnOnce() -> RecordWrite,
    ) -> bool {
        let action = || {
            let (name, version) = (to.name.clone().unwrap_or_default(), to.resource_version.clone());
            Action::Record(RecordAction { name, version, purpose, write: write() })
        };
        writes.start(to, purpose, |attempt| self.send(attempt, Due::NOW, action))
    }
}
