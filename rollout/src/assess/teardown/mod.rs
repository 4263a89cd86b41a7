//! Lets go of the objects of the revisions that are archived or being deleted, in a safe order.

pub mod claims;
pub mod hooks;
pub mod order;
pub mod steps;
pub mod target;
pub mod turns;
