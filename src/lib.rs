//! An aggregated API server and rollout controller for `ClusterObjectSet` and
//! `ClusterObjectDeployment`. `docs/architecture.md` shows how the modules fit together.

pub mod admission;
mod bundle;
pub mod cel;
pub mod certificates;
mod controller;
pub mod guard;
mod mirror;
pub mod plugin;
pub mod registry;
mod rollout;
pub mod sandbox;
pub mod serve;
pub mod server;
mod shadowed;
pub mod yaml;
