//! An aggregated API server and rollout controller for `ClusterObjectSet` and
//! `ClusterObjectDeployment`. `docs/architecture.md` shows how the modules fit together.

mod admission;
pub mod backup;
pub mod certificates;
mod client;
mod controller;
pub mod etcd_member;
mod flags;
mod guard;
mod mirror;
mod outage;
mod process;
mod registration;
mod registry;
pub mod sealing;
pub mod serve;
mod server;
mod shadowed;
mod structured_merge;

/// The version and the commit of this build, as `--version` prints them.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (commit ", env!("OBJECTSET_COMMIT"), ")");
