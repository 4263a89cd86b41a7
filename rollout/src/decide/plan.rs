//! One round of decisions, and the retries that carry over to the next.

use jiff::{SignedDuration, Timestamp};

use crate::{Action, Failure};

const FIRST_RETRY: SignedDuration = SignedDuration::from_millis(100);
const FIRST_RETRY_AFTER_CONFLICT: SignedDuration = SignedDuration::from_millis(5);
const OTHER_GROUPS_POLL: SignedDuration = SignedDuration::from_millis(250);
const LONGEST_RETRY: SignedDuration = SignedDuration::from_secs(10);
/// Failures in a row, about six seconds' worth, that other groups wait out. Further retries need a turn.
pub const BRIEF_FAILURES: u32 = 7;
const RETRIES_PER_TURN: usize = 8;

/// What one group needs now.
pub struct Plan {
    /// The time that the plan was made for.
    pub now: Timestamp,
    /// What to do. The actions may run at once, in any order.
    pub actions: Vec<Action>,
    /// When to plan again, even if nothing happens.
    pub wake: Option<Timestamp>,
    /// The group is so large that its requests give way to those of others.
    pub is_bulk: bool,
    /// The retries that were due by this time may go.
    turn: Option<Timestamp>,
    /// The positions of those among the actions.
    retries: Vec<usize>,
    /// When each retry that is held back was due.
    held_back: Vec<Timestamp>,
}

impl Plan {
    pub(crate) fn new(now: Timestamp) -> Self {
        Self::with_turn(now, None)
    }

    pub(crate) fn with_turn(now: Timestamp, turn: Option<Timestamp>) -> Self {
        let (actions, retries, held_back) = Default::default();
        Self { now, actions, wake: None, is_bulk: false, turn, retries, held_back }
    }

    /// Whether a request that is `due` may go. A routine one, which is a poll or a late retry, also needs the group's
    /// turn, and must then be the next action.
    pub(crate) fn may_send(&mut self, due: Timestamp, is_routine: bool) -> bool {
        self.reached(due) && (!is_routine || self.take_turn(due))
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

    /// Wakes the group shortly, since it waits for another group, of which it hears no news.
    pub(crate) fn look_again_soon(&mut self) {
        self.reached(self.now + OTHER_GROUPS_POLL);
    }

    /// Adds the action, unless it is running, backing off or waiting for a turn.
    pub(crate) fn start(&mut self, attempt: &mut Attempt, action: impl FnOnce() -> Action) -> bool {
        let due = !attempt.running && self.may_send(attempt.not_before, attempt.failures >= BRIEF_FAILURES);
        if due {
            attempt.running = true;
            self.actions.push(action());
        }
        due
    }
}

/// The history of one piece of work.
#[derive(Default)]
pub struct Attempt {
    pub running: bool,
    pub failures: u32,
    /// The last failure worth reporting. It stays during a retry, so that status does not flap.
    pub fault: Option<Failure>,
    not_before: Timestamp,
}

impl Attempt {
    /// Notes a failure, and backs off.
    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        let first = if failure.message().is_some() { FIRST_RETRY } else { FIRST_RETRY_AFTER_CONFLICT };
        self.running = false;
        self.not_before = now + doubled(first, self.failures).min(LONGEST_RETRY);
        self.failures = self.failures.saturating_add(1);
        self.fault = failure.message().is_some().then_some(failure);
    }

    /// Ends the back-off.
    pub fn forget_failures(&mut self) {
        *self = Self { running: self.running, ..Self::default() };
    }

    /// What the last failure said.
    pub fn message(&self) -> Option<&str> {
        self.fault.as_ref()?.message()
    }
}

/// `duration`, doubled `times` over.
pub fn doubled(duration: SignedDuration, times: u32) -> SignedDuration {
    duration * (1 << times.min(16))
}
