//! What the clients saw, and one checker for each guarantee.

use std::{collections::BTreeMap, time::Duration};

use porcupine_rs::{CheckResult, Model, Operation};

pub type Key = u8;

/// One state of one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Version {
    pub resource_version: u64,
    /// Unique to the write that made this state.
    pub token: u64,
    /// Whether the phases are the ones that the metadata was written with.
    pub whole: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum Action {
    Read(Option<Version>),
    /// Creates, replaces or deletes, on condition that the object is still as `expected`.
    Write {
        expected: Option<Version>,
        token: Option<u64>,
        outcome: Outcome,
    },
}

#[derive(Clone, Copy, Debug)]
pub enum Outcome {
    /// With the stored object, unless it was a deletion.
    Done(Option<Version>),
    Refused,
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Call {
    pub key: Key,
    pub action: Action,
    pub start: i64,
    pub end: i64,
}

#[derive(Clone, Debug, Default)]
pub struct List {
    pub start: i64,
    pub resource_version: u64,
    pub objects: BTreeMap<Key, Version>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Added,
    Modified,
    Deleted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event {
    pub change: Change,
    pub key: Key,
    pub version: Version,
}

/// A list and the events after it, through any number of resumed watches, up to a 410.
#[derive(Clone, Debug, Default)]
pub struct Watch {
    pub from: List,
    pub events: Vec<Event>,
    /// The last version that an event or a bookmark carried.
    pub reached: u64,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub calls: Vec<Call>,
    pub lists: Vec<List>,
    pub watches: Vec<Watch>,
}

pub type Verdict = Result<(), String>;
type Checker = fn(&History) -> Verdict;

pub const CHECKERS: [(&str, Checker); 6] = [
    ("linearizable", History::linearizable),
    ("durable", History::durable),
    ("whole", History::whole),
    ("ordered", History::ordered),
    ("complete", History::complete),
    ("resumable", History::resumable),
];

fn require(holds: bool, complaint: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(complaint()) }
}

impl History {
    fn linearizable(&self) -> Verdict {
        let mut by_key = BTreeMap::<Key, Vec<_>>::new();
        let operation = |op, call_time, return_time| Operation::<Register> {
            op,
            call_time,
            return_time,
            client_id: None,
            metadata: None,
        };
        for call in &self.calls {
            let open = matches!(call.action, Action::Write { outcome: Outcome::Unknown, .. });
            let end = if open { i64::MAX } else { call.end };
            by_key.entry(call.key).or_default().push(operation(Some(call.action), call.start, end));
        }
        by_key.into_iter().try_for_each(|(key, mut operations)| {
            operations.push(operation(None, i64::MAX - 2, i64::MAX - 1));
            let result = porcupine_rs::check_operations_timeout(&operations, Duration::from_secs(120));
            require(result == CheckResult::Ok, || format!("key {key}: {result:?}"))
        })
    }

    /// A list that starts after a write was acknowledged shows that write, or something later.
    fn durable(&self) -> Verdict {
        // For each key, the latest version that a deletion may have removed.
        let mut deletable = BTreeMap::<Key, u64>::new();
        for call in &self.calls {
            if let Action::Write { expected: Some(old), token: None, outcome } = call.action
                && !matches!(outcome, Outcome::Refused)
            {
                let latest = deletable.entry(call.key).or_default();
                *latest = old.resource_version.max(*latest);
            }
        }
        for call in &self.calls {
            let Action::Write { expected, outcome: Outcome::Done(written), .. } = call.action else {
                continue;
            };
            for list in self.lists.iter().filter(|list| list.start > call.end) {
                let kept = match (written, list.objects.get(&call.key)) {
                    (Some(written), Some(found)) => {
                        found.resource_version > written.resource_version || *found == written
                    }
                    (Some(written), None) => deletable.get(&call.key) >= Some(&written.resource_version),
                    (None, Some(found)) => {
                        expected.is_some_and(|old| found.resource_version > old.resource_version)
                    }
                    (None, None) => true,
                };
                require(kept, || format!("{call:?} is lost in {list:?}"))?;
            }
        }
        Ok(())
    }

    fn whole(&self) -> Verdict {
        let listed = self.lists.iter().flat_map(|list| list.objects.values().copied());
        let watched = self.watches.iter().flat_map(|watch| &watch.events).map(|event| event.version);
        let torn =
            self.answers().map(|(_, version)| version).chain(listed).chain(watched).find(|it| !it.whole);
        require(torn.is_none(), || format!("{torn:?} came without its own content"))
    }

    fn ordered(&self) -> Verdict {
        for watch in &self.watches {
            let mut last = watch.from.resource_version;
            for event in &watch.events {
                require(event.version.resource_version > last, || format!("{event:?} came after {last}"))?;
                last = event.version.resource_version;
            }
        }
        Ok(())
    }

    /// Every change that anybody saw is in every watch that covers its version.
    fn complete(&self) -> Verdict {
        let seen = |watch: &Watch| -> BTreeMap<_, _> {
            let events = watch.events.iter();
            events.map(|event| (event.version.resource_version, (event.key, event.version.token))).collect()
        };
        let mut known: BTreeMap<_, _> = self.watches.iter().flat_map(seen).collect();
        known.extend(self.answers().map(|(key, version)| (version.resource_version, (key, version.token))));
        for watch in &self.watches {
            let seen = seen(watch);
            let covered =
                known.range(watch.from.resource_version + 1..).take_while(|(at, _)| **at <= watch.reached);
            for (at, change) in covered {
                require(seen.get(at) == Some(change), || format!("a watch missed {change:?} at {at}"))?;
            }
        }
        Ok(())
    }

    /// A list at R plus the events up to S equals the list at S.
    fn resumable(&self) -> Verdict {
        let mut lists: Vec<_> = self.lists.iter().collect();
        lists.sort_by_key(|list| list.resource_version);
        for watch in &self.watches {
            let (mut objects, mut events) = (watch.from.objects.clone(), watch.events.iter().peekable());
            let covered = watch.from.resource_version..=watch.reached;
            for list in lists.iter().filter(|list| covered.contains(&list.resource_version)) {
                while let Some(event) =
                    events.next_if(|it| it.version.resource_version <= list.resource_version)
                {
                    let before = match event.change {
                        Change::Deleted => objects.remove(&event.key),
                        _ => objects.insert(event.key, event.version),
                    };
                    let fits = before.is_none() == (event.change == Change::Added);
                    require(fits, || format!("{event:?} came after {before:?}"))?;
                }
                require(objects == list.objects, || format!("events give {objects:?}, but not {list:?}"))?;
            }
        }
        Ok(())
    }

    /// The objects that reads and writes returned.
    fn answers(&self) -> impl Iterator<Item = (Key, Version)> {
        self.calls.iter().filter_map(|call| match call.action {
            Action::Read(version) | Action::Write { outcome: Outcome::Done(version), .. } => {
                Some((call.key, version?))
            }
            Action::Write { .. } => None,
        })
    }
}

#[derive(Clone, Debug)]
struct Register;

#[derive(Clone, Debug, Hash, PartialEq, Eq)]
enum State {
    Holds(Option<u64>),
    /// Writes of unknown outcome that never took effect are placed here, past the end. Letting them
    /// do nothing at any earlier point would make the search exponential.
    Ended,
}

impl Model for Register {
    type State = State;
    /// `None` ends the history.
    type Op = Option<Action>;
    type Metadata = ();

    fn init() -> State {
        State::Holds(None)
    }

    fn step(state: &State, action: &Option<Action>) -> (bool, State) {
        let (State::Holds(held), Some(action)) = (state, action) else { return (true, State::Ended) };
        let holds = |version: Option<Version>| *held == version.map(|version| version.token);
        match *action {
            Action::Read(version) => (holds(version), state.clone()),
            Action::Write { expected, outcome: Outcome::Refused, .. } => (!holds(expected), state.clone()),
            Action::Write { expected, token, .. } => (holds(expected), State::Holds(token)),
        }
    }
}
