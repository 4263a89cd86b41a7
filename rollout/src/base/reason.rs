//! The reasons that a set's `Ready` condition can have.

/// The reason of a set's `Ready` condition. Of two problems, the later variant is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
        match self {
            Self::AllObjectsReady => "AllObjectsReady",
            Self::WaitingForDependencies => "WaitingForDependencies",
            Self::Soaking => "Soaking",
            Self::ObjectFailed => "ObjectFailed",
            Self::ObjectsNotReady => "ObjectsNotReady",
            Self::RetryableError => "RetryableError",
            Self::PreconditionsNotMet => "PreconditionsNotMet",
            Self::ObjectCollision => "ObjectCollision",
            Self::ProgressDeadlineExceeded => "ProgressDeadlineExceeded",
            Self::InvalidSpecification => "InvalidSpecification",
            Self::Superseded => "Superseded",
            Self::Archiving => "Archiving",
            Self::Archived => "Archived",
        }
    }

    /// Whether somebody should look.
    pub fn is_trouble(self) -> bool {
        (Self::RetryableError..=Self::InvalidSpecification).contains(&self)
    }
}
