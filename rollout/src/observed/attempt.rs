//! How the requests for one piece of work have gone so far.

use jiff::{SignedDuration, Timestamp};

use crate::base::Failure;

/// Failures in a row, about six seconds' worth, that are taken for a brief outage.
pub const BRIEF_FAILURES: u32 = 7;

/// The history of one piece of work.
#[derive(Default)]
pub struct Attempt {
    pub running: bool,
    pub failures: u32,
    /// The last failure worth reporting. It stays during a retry, so that status does not flap.
    pub fault: Option<Failure>,
    pub failed_at: Timestamp,
    /// The last failure had nothing to report: it only calls for a fresh look.
    pub was_conflict: bool,
}

impl Attempt {
    /// Notes a failure.
    pub fn fail(&mut self, failure: Failure, now: Timestamp) {
        (self.running, self.failed_at, self.was_conflict) = (false, now, failure.message().is_none());
        self.failures = self.failures.saturating_add(1);
        self.fault = (!self.was_conflict).then_some(failure);
    }

    /// Ends the back-off.
    pub fn forget_failures(&mut self) {
        *self = Self { running: self.running, ..Self::default() };
    }

    /// What the last failure said.
    pub fn message(&self) -> Option<&str> {
        self.fault.as_ref()?.message()
    }
}

/// `duration`, doubled `times` over.
pub fn doubled(duration: SignedDuration, times: u32) -> SignedDuration {
    duration * (1 << times.min(16))
}
