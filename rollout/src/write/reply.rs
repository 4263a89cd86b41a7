//! What an apply can come to.

use serde_json::Value;

use crate::{observed::Observation, write::Refusal};

/// The reply to an [`Apply`](crate::Apply).
#[derive(Debug)]
pub enum ApplyReply {
    /// The object as it is now.
    Written(Box<Observation>),
    /// The object, in which there was nothing to change.
    Unchanged(Box<Observation>),
    /// The definition after one more step of its migration. Its manifest is not applied yet.
    Migrating(Box<Observation>),
    /// The dry run has passed.
    Accepted,
    /// The object as it is and as it would be, after a dry run that asks for them.
    Previewed(Box<[Value; 2]>),
    /// The object cannot be updated, but could be replaced.
    Immutable(Box<Refusal>),
}
