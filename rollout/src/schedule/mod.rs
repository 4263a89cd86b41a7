//! When a request may go: once it is [due](timing), within the [budget] that all groups share for retries and polls, and
//! within the [limits] on what is in flight. The [scheduler] applies all three.

pub mod budget;
pub mod limits;
pub mod scheduler;
pub mod timing;

pub use self::{budget::*, scheduler::*, timing::*};
