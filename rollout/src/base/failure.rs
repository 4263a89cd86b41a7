//! How a request can fail.

/// Whether an action has been carried out. What it has found is in its [`Reply`](crate::Reply), which
/// [resolves](crate::Reply::resolve) to a `T`.
pub type Outcome<T = ()> = Result<T, Failure>;

/// Why an action has failed. No message quotes a value of a Secret.
#[derive(Clone, Debug, PartialEq)]
pub enum Failure {
    /// What the schedule rested on no longer holds, and nothing was sent.
    Outdated,
    /// The object is not in the state that the write was conditional on.
    Conflict,
    /// The kind is no longer served.
    KindGone,
    /// The server refuses this request as things stand.
    Rejected(String),

    /// The request may succeed later, and may even have taken effect.
    Transient(String),
}

impl Failure {
    /// Whether the refusal is about the rights of whoever has asked.
    pub fn is_lack_of_rights(&self) -> bool {
        const WORDINGS: [&str; 3] =
            [" is forbidden: User ", "attempting to grant RBAC", "cannot set an ownerRef"];
        matches!(self, Self::Rejected(why) if WORDINGS.iter().any(|each| why.contains(each)))
    }

    /// What to report, if anything. The failures with no message just call for a fresh look.
    pub fn message(&self) -> Option<&str> {
        match self {
            Self::Rejected(message) | Self::Transient(message) => Some(message),

            Self::Outdated | Self::Conflict | Self::KindGone => None,
        }
    }
}

impl std::fmt::Display for Failure {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.message().unwrap_or("the cluster is changing; try again"))
    }
}

impl std::error::Error for Failure {}
