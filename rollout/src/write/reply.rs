//! What an apply can come to.

use serde_json::Value;

use crate::{
    observed::Observation,
    write::{Predecessor, Refusal},
};

/// The reply to an [`Apply`](crate::Apply).
#[derive(Debug)]
pub enum ApplyReply {
    /// The manifest is applied.
    Applied(Box<Written>),
    /// The definition after one more step of its migration. Its manifest is not applied yet.
    Migrating(Box<Observation>),
    /// The dry run has passed.
    Accepted,
    /// The object as it is and as it would be, after a dry run that asks for them.
    Previewed(Box<[Value; 2]>),
    /// Nothing was written, since that would undo this drift.
    Drifted(Box<str>),
    /// The object cannot be updated, but could be replaced.
    Immutable(Box<Refusal>),
    /// The write is refused for as long as a dropped object is there.
    HeldUp(Box<Predecessor>),
}

/// An object after an apply.
#[derive(Debug)]
pub struct Written {
    /// The object as it is now.
    pub object: Observation,
    /// There was nothing to change.
    pub was_unchanged: bool,
    /// How it differs from the manifest, if it does.
    pub alteration: Option<Box<str>>,
    /// The drift that the write has undone, if it is a repair.
    pub repaired: Option<Box<str>>,
}
