//! The rollout model: drives [`Groups`](crate::Groups) through random histories of a small cluster.
//!
//! Three groups declare overlapping Namespaces, definitions, claims, Jobs, Secrets, Ingresses, a StatefulSet and a hook, inline
//! and by reference. Users edit, fill, copy, orphan and delete things, operators make claims, the garbage collector
//! runs, the controller restarts with a cold cache, and the store gets lost. Revisions soak, depend on each other, fail
//! and are rolled back. Some templates await approval, and some revisions only report drift.
//! Requests, replies and watch events each arrive late and in any order.
//!
//! `MODEL_STEPS` sets the length of the run, `MODEL_SEED` its first history, and `MODEL_LOG` the lines that a failure shows.

mod approval;
mod cluster;
mod controller;
mod coverage;
mod data;
mod endings;
mod failures;
mod history;
mod kubernetes;
mod objects;
mod promises;
mod requests;
mod templates;

use std::{env, panic};

use self::{controller::Fault, coverage::Coverage, history::History};

const STEPS: u64 = 150_000;

fn setting(name: &str, default: u64) -> u64 {
    env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// No data is deleted or overwritten unasked, an uninstall leaves only data, or nothing if that is given up, and a
/// group with no obstacles becomes ready. `promises.rs` has the rest.
#[test]
fn every_history_is_safe_and_ends_clean() {
    let (first, wanted) = (setting("MODEL_SEED", 0), setting("MODEL_STEPS", STEPS));
    let (mut steps, mut deletions, mut seeds) = (0, 0, first..);
    let mut seen = Coverage::default();
    while steps < wanted {
        let history = History::run(seeds.next().unwrap(), None, seen);
        (steps, deletions) = (steps + history.steps, deletions + history.cluster.deletions);
        seen = history.cluster.coverage;
    }
    println!(
        "{steps} steps in {} histories, with {deletions} deletions by the controller, and {seen:?}",
        seeds.start - first
    );
    assert!(seen.is_complete(), "the histories miss a feature, or the run was too short to have them all");
}

#[test]
fn the_model_catches_the_faults_of_earlier_releases() {
    for (fault, complaint) in [
        (Fault::UnseenContents, "it holds"),
        (Fault::ForgottenInventory, "the uninstall leaves"),
        (Fault::SeparateGroups, "declares it"),
        (Fault::NoAnchor, "the garbage collector deletes"),
        (Fault::UnseenClaims, "although it owns PersistentVolumeClaim"),
        (Fault::UnseenFilling, "although a user has put data into it"),
        (Fault::DeletedCopies, "although it is a copy"),
        (Fault::RecoveryInstalls, "overwrites the password"),
    ] {
        let complains = |seed: u64| {
            let failure = panic::catch_unwind(|| History::run(seed, Some(fault), Coverage::default())).err();
            failure
                .and_then(|failure| failure.downcast::<String>().ok())
                .is_some_and(|text| text.lines().last().is_some_and(|last| last.contains(complaint)))
        };
        assert!((0..300).any(complains), "{fault:?} goes unnoticed");
    }
}
