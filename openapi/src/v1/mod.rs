//! The types of the API's version `v1`.
//!
//! The two kinds, their specs and statuses, templates and phases are `#[non_exhaustive]`, so a new field
//! breaks no program. Make one with its constructor or with `default()`, and then set its fields:
//!
//! ```
//! use objectset_openapi::{RawJson, v1::*};
//!
//! let manifest = RawJson::parse(r#"{"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "shop"}}"#)?;
//! let mut spec = DeploymentSpec::default();
//! spec.template.spec.phases.push(Phase::new("namespaces", vec![PhaseObject::inline(manifest)]));
//! assert_eq!(ClusterObjectDeployment::new("shop", spec).phases().len(), 1);
//! # Ok::<(), objectset_openapi::RawJsonError>(())
//! ```
//!
//! The other types, such as conditions and probes, can be written as literals, and get no further fields.

mod account;
mod chart;
mod condition;
mod deployment;
mod entry;
mod kind;
mod phase;
mod plan;
mod probe;
mod set;

pub use account::*;
pub use chart::*;
pub use condition::*;
pub use deployment::*;
pub use entry::*;
pub use kind::*;
pub use phase::*;
pub use plan::*;
pub use probe::*;
pub use set::*;
