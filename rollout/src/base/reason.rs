//! The reasons that a set's `Ready` condition can have.

/// The reason of a set's `Ready` condition. Of two problems, the later variant is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr)]
pub enum Reason {
    AllObjectsReady,
    WaitingForDependencies,
    Soaking,
    ObjectsNotReady,
    RetryableError,
    PreconditionsNotMet,
    ObjectCollision,
    ProgressDeadlineExceeded,
    ObjectFailed,
    InvalidSpecification,
    Superseded,
    Archiving,
    Archived,
}

impl Reason {
    /// The reason as clients read it.
    pub fn name(self) -> &'static str {
        self.into()
    }

    /// Whether somebody should look.
    pub fn is_trouble(self) -> bool {
        (Self::RetryableError..=Self::InvalidSpecification).contains(&self)
    }
}
