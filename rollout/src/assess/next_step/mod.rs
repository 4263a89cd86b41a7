//! Finds an object's next step.
//!
//! [`present::step`] and [`absent::step`] look at one object alone. When its turn comes is for the rollout and the
//! teardown to say.

pub mod absent;
pub mod drift;
pub mod follow_up;
pub mod hook;
pub mod predecessor;
pub mod present;
pub mod readiness;
mod replace;
