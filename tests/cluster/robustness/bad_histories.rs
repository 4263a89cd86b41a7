//! The checkers must pass a good history, and each must catch the fault that it is named for.

use super::history::*;

const fn version(number: u64) -> Version {
    Version { resource_version: number, token: number, whole: true }
}

fn write(at: i64, expected: Option<u64>, token: Option<u64>, outcome: Outcome) -> Call {
    Call {
        key: 0,
        action: Action::Write { expected: expected.map(version), token, outcome },
        start: at,
        end: at + 1,
    }
}

fn read(at: i64, found: Option<u64>) -> Call {
    Call { key: 0, action: Action::Read(found.map(version)), start: at, end: at + 1 }
}

fn list(start: i64, resource_version: u64, found: Option<u64>) -> List {
    List { start, resource_version, objects: found.map(|number| (0, version(number))).into_iter().collect() }
}

/// An object is created, updated twice and deleted. One update, and one that never lands, time out.
fn good() -> History {
    let event = |change, version| Event { change, key: 0, version };
    History {
        calls: vec![
            write(10, None, Some(1), Outcome::Done(Some(version(1)))),
            write(20, Some(1), Some(2), Outcome::Done(Some(version(2)))),
            write(30, Some(2), Some(99), Outcome::Unknown),
            write(32, Some(2), Some(3), Outcome::Unknown),
            read(40, Some(2)),
            read(50, Some(3)),
            write(60, Some(2), Some(98), Outcome::Refused),
            write(70, Some(3), None, Outcome::Done(None)),
        ],
        lists: vec![list(25, 2, Some(2)), list(55, 3, Some(3)), list(80, 4, None)],
        watches: vec![Watch {
            from: list(0, 0, None),
            events: vec![
                event(Change::Added, version(1)),
                event(Change::Modified, version(2)),
                event(Change::Modified, version(3)),
                event(Change::Deleted, Version { resource_version: 4, ..version(3) }),
            ],
            reached: 4,
        }],
    }
}

#[track_caller]
fn assert_caught(guarantee: &str, spoil: impl FnOnce(&mut History)) {
    let mut history = good();
    spoil(&mut history);
    let (_, check) = CHECKERS.iter().find(|(name, _)| *name == guarantee).unwrap();
    assert!(check(&history).is_err(), "{guarantee} passed {history:#?}");
}

#[test]
fn a_good_history_passes_every_checker() {
    for (guarantee, check) in CHECKERS {
        assert_eq!(check(&good()), Ok(()), "{guarantee}");
    }
}

#[test]
fn stale_reads_and_wrongly_decided_writes_are_not_linearizable() {
    assert_caught("linearizable", |history| history.calls.push(read(55, Some(2))));
    assert_caught("linearizable", |history| history.calls.push(read(25, None)));
    assert_caught("linearizable", |history| history.calls.push(read(65, Some(98))));
    assert_caught("linearizable", |history| {
        history.calls.push(write(25, Some(2), Some(7), Outcome::Refused))
    });
    assert_caught("linearizable", |history| {
        history.calls.push(write(25, Some(1), Some(7), Outcome::Done(Some(version(7)))));
    });
}

#[test]
fn a_lost_update_creation_or_deletion_is_not_durable() {
    assert_caught("durable", |history| history.lists[0] = list(25, 2, Some(1)));
    assert_caught("durable", |history| history.lists[2] = list(80, 4, Some(3)));
    assert_caught("durable", |history| history.calls.truncate(7));
}

#[test]
fn a_head_with_other_content_is_not_whole() {
    assert_caught("whole", |history| history.watches[0].events[1].version.whole = false);
    assert_caught("whole", |history| history.lists[0].objects.get_mut(&0).unwrap().whole = false);
}

#[test]
fn swapped_repeated_or_early_events_are_not_ordered() {
    assert_caught("ordered", |history| history.watches[0].events.swap(1, 2));
    assert_caught("ordered", |history| history.watches[0].events[2] = history.watches[0].events[1]);
    assert_caught("ordered", |history| history.watches[0].from.resource_version = 1);
}

#[test]
fn a_skipped_event_or_an_early_bookmark_is_not_complete() {
    assert_caught("complete", |history| history.watches[0].events.retain(|event| event.version.token != 1));
    assert_caught("complete", |history| history.watches[0].events.truncate(2));
}

#[test]
fn events_that_do_not_add_up_to_a_later_list_are_not_resumable() {
    assert_caught("resumable", |history| history.watches[0].events.truncate(3));
    assert_caught("resumable", |history| history.watches[0].events[1].change = Change::Added);
    assert_caught("resumable", |history| history.lists[1] = list(55, 3, Some(2)));
}
