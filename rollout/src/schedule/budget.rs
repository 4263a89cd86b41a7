//! One budget for all groups' retries and polls, so that thousands of stuck ones cannot keep the cluster busy.
//!
//! Fresh work needs none of it, and neither do the first few retries. A retry that succeeds costs nothing, so
//! everything recovers at full speed once a common cause is gone.

use std::collections::{BTreeSet, HashMap};

use jiff::{SignedDuration, Timestamp};

use crate::{
    base::{GroupName, Outcome},
    request::{Action, ObjectAction, Request},
    schedule::Schedule,
};

/// Four requests a second.
const PER_REQUEST: SignedDuration = SignedDuration::from_millis(250);
/// How much of an unused budget is saved up.
const SAVINGS: SignedDuration = SignedDuration::from_secs(15);

/// The groups that wait for a turn to retry. Turns go by turns to the one that has waited longest, and to the one
/// that a user has changed last.
#[derive(Default)]
pub struct RetryBudget {
    /// When all that has been spent will be paid for.
    paid_at: Timestamp,
    waiting: HashMap<GroupName, Waiter>,
    by_arrival: BTreeSet<(Timestamp, GroupName)>,
    by_change: BTreeSet<(Timestamp, GroupName)>,
    favours_change: bool,
    /// For each group that has a turn: the retries that were due by this time may go.
    turns: HashMap<GroupName, Timestamp>,
    /// How many retries of each group are in flight.
    running: HashMap<GroupName, usize>,
}

struct Waiter {
    arrived_at: Timestamp,
    changed_at: Timestamp,
    due_by: Timestamp,
}

impl RetryBudget {
    /// When the next turn can be given. One is taken before the next is given, since only then is its cost known.
    pub fn next_turn(&self) -> Option<Timestamp> {
        (self.turns.is_empty() && !self.waiting.is_empty()).then(|| self.paid_at - SAVINGS)
    }

    /// Gives the next turn, if it is time. The group must then be reconciled.
    pub fn give_turn(&mut self, now: Timestamp) -> Option<GroupName> {
        self.next_turn().filter(|time| *time <= now)?;
        self.favours_change = !self.favours_change;
        let (_, name) =
            if self.favours_change { self.by_change.last() } else { self.by_arrival.first() }?.clone();
        let waiter = self.remove(&name)?;
        self.turns.insert(name.clone(), waiter.due_by);
        Some(name)
    }

    /// Gives a turn out of order, to a group that another one waits for.
    pub fn let_pass(&mut self, name: GroupName) {
        self.turns.insert(name, Timestamp::MAX);
    }

    /// An empty schedule, with the group's turn if it has one.
    pub fn begin(&mut self, name: &str, now: Timestamp) -> Schedule {
        Schedule::new(now, self.turns.remove(name))
    }

    /// Pays for the retries of a reconciliation, and has its group wait for a turn if it holds any back.
    pub fn settle(&mut self, name: &GroupName, schedule: &Schedule, changed_at: Timestamp) {
        for action in schedule.retries() {
            self.paid_at = self.paid_at.max(schedule.now) + cost(action);
            *self.running.entry(name.clone()).or_default() += 1;
        }
        let arrived_at = self.remove(name).map_or(schedule.now, |waiter| waiter.arrived_at);
        if let Some(due_by) = schedule.wanted_turn() {
            self.by_arrival.insert((arrived_at, name.clone()));
            self.by_change.insert((changed_at, name.clone()));
            self.waiting.insert(name.clone(), Waiter { arrived_at, changed_at, due_by });
        }
    }

    /// Pays back for a retry that has got somewhere.
    pub fn finished(&mut self, name: &str, action: &Action, outcome: &Outcome) {
        let Some(running) = self.running.get_mut(name) else { return };
        *running -= 1;
        if *running == 0 {
            self.running.remove(name);
        }
        if outcome.is_ok() && is_progress(action) {
            self.paid_at -= cost(action);
        }
    }

    fn remove(&mut self, name: &GroupName) -> Option<Waiter> {
        let waiter = self.waiting.remove(name)?;
        self.by_arrival.remove(&(waiter.arrived_at, name.clone()));
        self.by_change.remove(&(waiter.changed_at, name.clone()));
        Some(waiter)
    }
}

/// By the number of requests that the action usually takes when it fails.
fn cost(action: &Action) -> SignedDuration {
    let requests = match action {
        Action::FindDependents { .. }
        | Action::Plan(..)
        | Action::Object(ObjectAction { request: Request::Survey { .. }, .. }) => 30,
        Action::Object(ObjectAction { request: Request::Apply(apply, _), .. }) if apply.target.is_some() => 3,
        Action::ReviewRights { .. } | Action::Object(ObjectAction { request: Request::Inspect(_), .. }) => 3,
        Action::Discover(..) => 2,
        _ => 1,
    };
    PER_REQUEST * requests
}

/// A poll succeeds too, but gets somewhere only if what it waits for has come about.
fn is_progress(action: &Action) -> bool {
    match action {
        Action::Discover(wanted, reply) => matches!(reply.get(), Some(Some(found)) if found.type_ == *wanted),
        Action::FindDependents { reply, .. } | Action::FindReleased { reply, .. } => {
            reply.get().is_some_and(|found| found.gap.is_none())
        }
        Action::ReviewRights { reply, .. } => reply.get().is_some_and(Vec::is_empty),
        Action::Object(ObjectAction { request: Request::Read(reply), resource, .. }) => {
            resource.watched && matches!(reply.get(), Some(None))
        }
        Action::Plan(..) | Action::Object(ObjectAction { request: Request::Inspect(_), .. }) => false,
        action => !action.was_refused(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        base::{Failure, ObjectType, Resource},
        observed::Attempt,
        request::Reply,
        schedule::Due,
    };

    /// Groups with one piece of work each, and the seconds at which each has tried it.
    #[derive(Default)]
    struct World {
        budget: RetryBudget,
        groups: Vec<(Attempt, Timestamp, Vec<i64>)>,
        now: Timestamp,
        is_mended: bool,
    }

    impl World {
        fn add(&mut self, count: usize) {
            self.groups.extend((0..count).map(|_| (Attempt::default(), self.now, Vec::new())));
        }

        fn schedule(&mut self, index: usize) {
            let (name, (attempt, changed_at, tries)) = (index.to_string().into(), &mut self.groups[index]);
            let (mut schedule, type_) =
                (self.budget.begin(&index.to_string(), self.now), ObjectType::new("v1", "A"));
            schedule.send(attempt, Due::NOW, || Action::Discover(type_.clone().into(), Reply::pending()));
            self.budget.settle(&name, &schedule, *changed_at);
            let Some(Action::Discover(wanted, mut reply)) = schedule.actions.pop() else { return };
            tries.push(self.now.as_second());
            let found =
                Resource { type_: type_.into(), plural: "as".into(), namespaced: true, watched: true };
            reply.set(self.is_mended.then(|| found.into()));
            self.budget.finished(&name, &Action::Discover(wanted, reply), &Ok(()));
            if !self.is_mended {
                attempt.fail(Failure::Rejected("no".into()), self.now);
            }
        }

        fn run(&mut self, seconds: usize) {
            for _ in 0..seconds {
                self.now += SignedDuration::from_secs(1);
                (0..self.groups.len()).for_each(|index| self.schedule(index));
                while let Some(name) = self.budget.give_turn(self.now) {
                    self.schedule(name.parse().unwrap());
                }
            }
        }

        fn tries_since(&self, second: i64) -> Vec<usize> {
            self.groups.iter().map(|(.., tries)| tries.iter().filter(|at| **at > second).count()).collect()
        }
    }

    #[test]
    fn stuck_groups_share_the_budget_the_newest_keeps_its_pace_and_all_recover_at_once() {
        let mut world = World::default();
        world.add(200);
        world.run(100);
        world.add(1);
        world.run(300);
        let tries = world.tries_since(150);
        assert!((495..=505).contains(&tries.iter().sum::<usize>()), "two requests each, and four a second");
        assert!(tries[200] >= 23 && tries.iter().all(|count| *count > 0), "{tries:?}");

        world.is_mended = true;
        world.run(11);
        assert_eq!(world.tries_since(400), [1; 201]);
    }
}
