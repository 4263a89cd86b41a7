//! What the user is told of an assessment: reasons, messages and Events.

pub mod conditions;
pub mod deployment;
pub mod drift;
pub mod event;
pub mod phases;
pub mod remedy;
pub mod report;
pub mod set;

pub use self::{conditions::*, deployment::*, drift::*, event::*, phases::*, remedy::*, report::*, set::*};
