//! What an assessment means for each object, as `kubectl cod plan` shows it.

pub mod change;
pub mod checks;
pub mod preview;
pub mod trial;

pub use self::{change::*, preview::*, trial::*};
