//! How the answer to a request comes back.

use crate::base::{Failure, Outcome};

/// The place in a request for its answer. Whoever sends the request [sets](Self::set) it, if that succeeds.
#[derive(Debug)]
pub struct Reply<T>(Option<T>);

impl<T> Reply<T> {
    pub(crate) fn pending() -> Self {
        Self(None)
    }

    /// Stores the answer.
    pub fn set(&mut self, answer: T) {
        self.0 = Some(answer);
    }

    /// The answer, if it has come.
    pub fn get(&self) -> Option<&T> {
        self.0.as_ref()
    }

    pub(crate) fn get_mut(&mut self) -> Option<&mut T> {
        self.0.as_mut()
    }

    /// The answer to a request that has had this `outcome`. One that has none counts as not sent.
    pub fn resolve(self, outcome: Outcome) -> Result<T, Failure> {
        outcome.and_then(|()| self.0.ok_or(Failure::Outdated))
    }
}
