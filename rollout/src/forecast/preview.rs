//! What a template would do to the cluster.

use crate::forecast::Change;

/// What would happen.
#[derive(Default)]
pub struct Preview {
    /// The number of the revision that would be made, if one would.
    pub revision: Option<i64>,
    /// The objects that would be touched or that stand in the way, in the order of the rollout.
    pub changes: Vec<Change>,
    /// What would keep the whole revision from rolling out.
    pub obstacles: Vec<String>,
    /// What it would wait for first.
    pub delay: Option<String>,
}
