//! The content of a revision: objects in ordered phases.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PhaseObject;
use crate::limits;

pub(crate) const DNS_LABEL: &str = "^[a-z0-9]([a-z0-9-]*[a-z0-9])?$";

/// Objects that are applied together. The next phase starts when all of them pass their probes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Phase {
    /// A DNS label that is unique among the phases.
    #[schemars(length(max = 63), pattern(DNS_LABEL))]
    pub name: String,
    /// Overrides the revision's collisionProtection for the objects of this phase.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub collision_protection: Option<CollisionProtection>,
    /// The objects of the phase, applied in no particular order.
    #[schemars(length(max = limits::OBJECTS_PER_PHASE))]
    pub objects: Vec<PhaseObject>,
}

impl Phase {
    /// A phase with no setting of its own.
    pub fn new(name: impl Into<String>, objects: Vec<PhaseObject>) -> Self {
        Self { name: name.into(), objects, ..Self::default() }
    }
}

/// What to do about an object that cannot be updated, since a field is immutable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ReplacePolicy {
    /// Wait, and report it.
    #[default]
    Never,
    /// Delete it and create it again, if that interrupts nothing.
    Safe,
    /// Do so even for workloads, Services and any other kind.
    Always,
}

/// How the objects that no probe selects are judged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum HealthChecks {
    /// By what their status reports.
    #[default]
    Standard,
    /// Not at all: they are ready once they are applied.
    None,
}

/// What to do about an object that exists already and is not the group's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum CollisionProtection {
    /// Leave it alone and report a collision.
    #[default]
    Prevent,
    /// Adopt it, unless something else controls it.
    IfNoController,
    /// Take it, even from another controller.
    None,
}
