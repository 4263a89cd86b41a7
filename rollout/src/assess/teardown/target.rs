//! One revision's teardown, and the objects in it.

use crate::{
    assess::{PhaseProgress, Step},
    desired::{Keep, inventory::Entry},
};

/// One revision's teardown: the next step of each of its objects.
pub struct Teardown {
    /// The revision's number.
    pub number: i64,
    pub targets: Vec<Target>,
    /// Why it may delete nothing, and must not end.
    pub missing_fact: Option<String>,
    pub paused: bool,
    /// Where its objects stand, once their turns are known.
    pub phases: Vec<PhaseProgress>,
}

/// An object, and what is to become of it.
pub struct Target {
    pub entry: Entry,
    /// It is in the revision's inventory.
    pub is_declared: bool,
    /// What the manifests ask for.
    pub keep: Keep,
    pub step: Step,
    /// It is deleted ahead of everything else.
    pub goes_first: bool,
    /// The phase of the workloads that it must go ahead of, since one of them may have to lift a finalizer.
    pub ahead_of: Option<usize>,
}
