//! Conditions, and the times in them.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use objectset_openapi::{limits, v1::Condition};

use crate::base::bounded;

/// The time as it will be stored, which is in whole seconds.
pub fn stored_time(now: Timestamp) -> Time {
    Time(Timestamp::from_second(now.as_second()).unwrap_or(now))
}

/// Makes the conditions of one status write.
pub struct Conditions<'a> {
    pub previous: &'a [Condition],
    pub generation: Option<i64>,
    pub now: Timestamp,
}

impl Conditions<'_> {
    /// A condition that keeps its `lastTransitionTime` unless its status changes.
    pub fn make(&self, type_: &str, holds: bool, reason: &str, message: &str) -> Condition {
        let unchanged = Condition::find(self.previous, type_).filter(|before| before.status == holds.into());
        Condition {
            type_: type_.into(),
            status: holds.into(),
            reason: reason.into(),
            message: bounded(message, limits::CONDITION_MESSAGE_CHARS),
            last_transition_time: unchanged
                .map_or(stored_time(self.now), |before| before.last_transition_time.clone()),
            observed_generation: self.generation,
        }
    }
}
