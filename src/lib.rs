//! An aggregated API server and rollout controller for `ClusterObjectSet` and
//! `ClusterObjectDeployment`. `docs/architecture.md` shows how the modules fit together.

pub mod cel;
pub mod sandbox;
pub mod yaml;
