//! What to send so that an object is as declared.

pub mod alteration;
pub mod apply;
pub mod drift;
pub mod estimate;
pub mod fields;
pub mod growth;
pub mod ignored;
pub mod in_place;
pub mod migration;
pub mod patch;
pub mod predecessor;
pub mod refusal;
pub mod reply;
pub mod schema;
pub mod schema_change;
pub mod shared_fields;
pub mod takeover;
#[cfg(test)]
mod tests;

pub use self::{
    alteration::*, apply::*, drift::*, growth::*, migration::*, patch::*, predecessor::*, refusal::*,
    reply::*, schema_change::*,
};
