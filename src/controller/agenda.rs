//! When each group is to be reconciled.

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use objectset_rollout::GroupName;
use tokio::time::Instant;

/// After a reconciliation, a group rests this many times as long as that took, and its events pile up.
const REST_FACTOR: u32 = 16;
/// A timer would round a shorter rest up, and so delay a small rollout at each of its steps.
const SHORTEST_REST: Duration = Duration::from_millis(4);
const LONGEST_REST: Duration = Duration::from_millis(500);

/// The groups that are due, earliest first.
#[derive(Default)]
pub struct Agenda {
    slots: HashMap<GroupName, Slot>,
    queue: BTreeSet<(Instant, GroupName)>,
}

#[derive(Default)]
struct Slot {
    due: Option<Instant>,
    rests_until: Option<Instant>,
}

impl Agenda {
    /// Has the group reconciled at `time`, unless it is due earlier or rests for longer.
    pub fn schedule(&mut self, name: GroupName, time: Instant) {
        let slot = self.slots.entry(name.clone()).or_default();
        let time = slot.rests_until.map_or(time, |rest| rest.max(time));
        if slot.due.is_none_or(|due| time < due) {
            if let Some(due) = slot.due.replace(time) {
                self.queue.remove(&(due, name.clone()));
            }
            self.queue.insert((time, name));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.queue.first().map(|(time, _)| *time)
    }

    /// Takes the earliest group off the agenda.
    pub fn pop(&mut self) -> Option<GroupName> {
        let (_, name) = self.queue.pop_first()?;
        self.slots.remove(&name);
        Some(name)
    }

    /// Lets a group rest after a reconciliation that has just ended.
    pub fn rest(&mut self, name: GroupName, took: Duration) {
        let rest = (took * REST_FACTOR).min(LONGEST_REST);
        if rest >= SHORTEST_REST {
            self.slots.entry(name).or_default().rests_until = Some(Instant::now() + rest);
        }
    }
}
