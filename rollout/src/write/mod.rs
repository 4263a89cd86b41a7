//! What to send so that an object is as declared.

pub mod apply;
pub mod estimate;
pub mod fields;
pub mod ignored;
pub mod in_place;
pub mod migration;
pub mod patch;
pub mod refusal;
pub mod reply;
pub mod schema;
pub mod schema_change;
pub mod takeover;
#[cfg(test)]
mod tests;

pub use self::{apply::*, migration::*, patch::*, refusal::*, reply::*, schema_change::*};
