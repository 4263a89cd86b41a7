//! The request for the plan of a template that awaits approval.

use std::{fmt, sync::Arc};

use objectset_openapi::v1::ClusterObjectSet;

use crate::{
    base::GroupName,
    desired::Declarations,
    request::Origin,
    state::{Basis, Settings},
};

/// All that a [`Forecast`](crate::Forecast) needs, apart from the records that have phases.
pub struct PlanRequest {
    /// The deployment.
    pub template: Origin,
    /// The names of the sets that are more than history.
    pub sets: Vec<String>,
    pub(crate) history: Vec<Arc<ClusterObjectSet>>,
    /// What the other groups declare that have a say in a deletion.
    pub(crate) neighbours: Vec<(GroupName, Declarations)>,
    pub(crate) settings: Arc<Settings>,
    pub(crate) basis: Basis,
}

impl fmt::Debug for PlanRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("PlanRequest").field("template", &self.template).finish_non_exhaustive()
    }
}
