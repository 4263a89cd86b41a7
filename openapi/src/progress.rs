//! The reasons of a deployment's `Progressing` condition, and what they come to.

use crate::v1::{ClusterObjectDeployment, Condition};

/// The template gets no revision until its plan is approved. It is the reason of the deployment's `Ready` too.
pub const AWAITING_APPROVAL: &str = "AwaitingApproval";
/// The revision of the current template is rolling out.
pub const PROGRESSING: &str = "NewClusterObjectSetProgressing";
/// The revision of the current template has completed.
pub const PROGRESSED: &str = "NewClusterObjectSetProgressed";
/// The revision cannot be created, or cannot go on, until a cause is removed. The controller retries.
pub const PRECONDITIONS_NOT_MET: &str = "RevisionPreconditionsNotMet";
/// An object of the revision exists already, and its collision protection forbids adopting it.
pub const COLLISION: &str = "RevisionObjectCollision";
/// The revision cannot be rolled out as it is written. It takes a new one to correct that.
pub const INVALID: &str = "RevisionInvalidSpecification";
/// The revision has not completed within `progressDeadlineMinutes`. Work on it goes on.
pub const DEADLINE_EXCEEDED: &str = "ProgressDeadlineExceeded";
/// An object of the revision has failed or is stalled, or a Deployment is past its own deadline. Work on it goes on.
pub const OBJECT_FAILED: &str = "ObjectFailed";
/// The template has failed, and a revision with earlier content is rolling out.
pub const ROLLING_BACK: &str = "RollingBack";
/// That revision has completed. It is the reason of the deployment's `Ready` too.
pub const ROLLED_BACK: &str = "RolledBack";
/// That revision has failed in turn. No further one is made.
pub const ROLLBACK_FAILED: &str = "RollbackFailed";

/// The reason of the diagnostic by which a revision tells of an object that its teardown left in the cluster.
pub const RELEASED: &str = "Released";
/// Why the objects of a revision that is deleted with the policy Orphan are released.
pub const ORPHANED: &str = "its revision was deleted with the policy Orphan";

/// The reason of the diagnostic for an object that is paused or the like, and so holds nothing up.
pub const NOT_AWAITED: &str = "NotAwaited";
/// The same for an object that the cluster stores otherwise than its manifest says.
pub const ALTERED: &str = "Altered";
/// The same for a StatefulSet with claims that cannot follow its templates.
pub const CLAIMS_DIFFER: &str = "ClaimsDiffer";
/// The same for an object that somebody has changed, and that the drift policy leaves so.
pub const NOT_REPAIRED: &str = "NotRepaired";
/// The reasons of the diagnostics that keep no revision from being Ready.
pub const NOTES: [&str; 4] = [NOT_AWAITED, ALTERED, CLAIMS_DIFFER, NOT_REPAIRED];

/// Where a deployment stands. It is displayed in a word or two, and its name is that of the variant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Its template is rolled out, and healthy.
    Ready,
    /// A rollout is under way.
    Progressing,
    /// Its template waits for somebody to approve the plan.
    AwaitingApproval,
    /// Its template has failed, and earlier content is rolling out.
    RollingBack,
    /// It is being uninstalled.
    Deleting,
    /// Its template has rolled out, and is no longer healthy.
    NotReady,
    /// The rollout cannot go on.
    Blocked,
    /// An object has failed, or a rollback has.
    Failed,
    /// Its template has failed, and earlier content is back.
    RolledBack,
}

impl State {
    /// The state by the deployment's status. One that speaks of an earlier generation says only `Progressing`.
    pub fn of(deployment: &ClusterObjectDeployment) -> Self {
        let condition = |type_| deployment.current_condition(type_);
        match condition(Condition::PROGRESSING).map_or("", |progressing| &progressing.reason) {
            _ if deployment.metadata.deletion_timestamp.is_some() => Self::Deleting,
            _ if condition(Condition::READY).is_some_and(Condition::is_true) => Self::Ready,
            reason => Self::of_reason(reason),
        }
    }

    /// The state of a deployment that is not Ready, and whose `Progressing` condition has this reason.
    pub fn of_reason(reason: &str) -> Self {
        match reason {
            AWAITING_APPROVAL => Self::AwaitingApproval,
            COLLISION | PRECONDITIONS_NOT_MET | INVALID | DEADLINE_EXCEEDED => Self::Blocked,
            OBJECT_FAILED | ROLLBACK_FAILED => Self::Failed,
            ROLLING_BACK => Self::RollingBack,
            ROLLED_BACK => Self::RolledBack,
            PROGRESSED => Self::NotReady,
            _ => Self::Progressing,
        }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::AwaitingApproval => formatter.write_str("Awaiting approval"),
            Self::RollingBack => formatter.write_str("Rolling back"),
            Self::NotReady => formatter.write_str("Not ready"),
            Self::RolledBack => formatter.write_str("Rolled back"),
            one_word => write!(formatter, "{one_word:?}"),
        }
    }
}
