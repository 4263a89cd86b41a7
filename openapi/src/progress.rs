//! The reasons of a deployment's `Progressing` condition.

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
/// The reasons of the diagnostics that keep no revision from being Ready.
pub const NOTES: [&str; 3] = [NOT_AWAITED, ALTERED, CLAIMS_DIFFER];
