//! The plan that a deployment shows while its template awaits approval.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::limits;

/// What the revision of a template would do to the cluster. It has names, and no values.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Plan {
    /// Stands for the template and for every action. To approve the plan, put it into the annotation
    /// olm.operatorframework.io/approved.
    #[schemars(length(min = 1, max = 63))]
    pub id: String,
    /// How many objects get each action.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub counts: BTreeMap<String, i64>,
    /// The first objects, deletions first.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = limits::PLANNED_OBJECTS))]
    pub objects: Vec<PlannedObject>,
}

/// An object, and what a plan does with it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PlannedObject {
    /// One of delete, replace, release, update, adopt, create and skip, or collide or rejected if the rollout would
    /// stop here.
    #[schemars(length(max = 63))]
    pub action: String,
    /// The object's API group. Absent for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub group: String,
    /// The object's kind.
    #[schemars(length(max = 253))]
    pub kind: String,
    /// The object's namespace. Absent for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 253))]
    pub namespace: String,
    /// The object's name.
    #[schemars(length(max = 253))]
    pub name: String,
}

impl Plan {
    /// The counts in words, such as `2 create, 1 delete`.
    pub fn summary(&self) -> String {
        let counts = Vec::from_iter(self.counts.iter().map(|(action, count)| format!("{count} {action}")));
        if counts.is_empty() { "no object changes".into() } else { counts.join(", ") }
    }
}
