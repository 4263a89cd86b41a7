//! Status conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{limits, meta::DateTime};

/// The pattern that a condition's `reason` must match.
pub(crate) const REASON: &str = "^[A-Za-z]([A-Za-z0-9_,:]*[A-Za-z0-9_])?$";

/// One aspect of an object's state.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// The aspect that this condition reports, such as Ready.
    #[serde(rename = "type")]
    #[schemars(length(min = 1, max = 316))]
    pub type_: String,
    /// Whether the condition holds.
    pub status: ConditionStatus,
    /// The cause of the status, in one CamelCase word that programs can rely on.
    #[schemars(length(max = 1024), pattern(REASON))]
    pub reason: String,
    /// The cause of the status, for people.
    #[schemars(length(max = limits::CONDITION_MESSAGE_CHARS))]
    pub message: String,
    /// When the status last changed.
    #[schemars(with = "DateTime")]
    pub last_transition_time: Time,
    /// The metadata.generation that the condition speaks of.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub observed_generation: Option<i64>,
}

/// Whether a condition holds: True, False or Unknown.
#[expect(missing_docs, reason = "described variants would undo the narrower list that a probe allows")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConditionStatus {
    True,
    False,
    Unknown,
}

impl From<bool> for ConditionStatus {
    fn from(holds: bool) -> Self {
        if holds { Self::True } else { Self::False }
    }
}

impl Condition {
    /// The type of the condition that says whether a revision, or a deployment's template, is rolled out.
    pub const READY: &str = "Ready";
    /// The type of the condition that says whether any revision of a deployment works.
    pub const AVAILABLE: &str = "Available";
    /// The type of the condition that says whether a deployment's rollout is under way, or what stopped it.
    pub const PROGRESSING: &str = "Progressing";
    /// The type of the condition that says whether objects differ from their manifests, under the drift policy Report.
    pub const DRIFTED: &str = "Drifted";

    /// The first condition of this type. A stored status has at most one.
    pub fn find<'a>(conditions: &'a [Self], type_: &str) -> Option<&'a Self> {
        conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the status is `True`, whichever generation it speaks of.
    pub fn is_true(&self) -> bool {
        self.status == ConditionStatus::True
    }
}
