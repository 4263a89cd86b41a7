//! What can be asked of the controller. Each request has a place for a reply of its own type.

pub mod action;
pub mod object;
pub mod plan;
pub mod record;
pub mod reply;

pub use self::{action::*, object::*, plan::*, record::*, reply::*};
