//! Lets go of the objects of the revisions that are archived or being deleted, in a safe order.

pub mod claims;
pub mod order;
pub mod pre_delete;
pub mod steps;
pub mod target;
pub mod turns;
