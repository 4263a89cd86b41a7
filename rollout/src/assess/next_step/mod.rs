//! Finds an object's next step.
//!
//! [`next_step`] looks at one object alone. When its turn comes is for the rollout and the teardown to say.

pub mod absent;
mod hook;
mod present;
mod replace;

use crate::{
    assess::{Declared, Situation, Step},
    desired::{Keep, inventory::Entry},
    state::Revision,
};

/// What a revision wants of an object.
pub enum Wanted<'a> {
    /// An active revision wants it to be as declared.
    Present(Declared<'a>),
    /// A revision that is archived or being deleted wants to be rid of it. `keep` is what its own manifest
    /// and those of newer revisions ask for. An object that is not `declared` only names it as its owner.
    Absent { entry: &'a Entry, keep: Keep, is_declared: bool },
}

/// Decides what `revision` does next about one object.
pub fn next_step(wanted: &Wanted, revision: &Revision, situation: &Situation) -> Step {
    match *wanted {
        Wanted::Present(declared) => present::step(declared, revision, situation),
        Wanted::Absent { entry, keep, is_declared } => {
            absent::step(entry, keep, is_declared, revision, situation)
        }
    }
}
