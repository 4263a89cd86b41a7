//! The Helm chart that a revision was rendered from.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::SecretReference;

/// A Helm chart, as it was rendered.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Chart {
    /// The name of the chart.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// The version of the chart.
    #[schemars(length(min = 1, max = 253))]
    pub version: String,
    /// The name that the chart's templates were given as .Release.Name.
    #[schemars(length(min = 1, max = 253))]
    pub release_name: String,
    /// The key of a Secret that holds the user's values and the chart's notes. No rollout reads it.
    pub values_ref: SecretReference,
}
