//! The wire types of `ClusterObjectSet` and `ClusterObjectDeployment`, and the OpenAPI documents
//! generated from them. The crate does no I/O.
//!
//! The types are in [`v1`]. Both kinds implement [`k8s_openapi::Resource`], so
//! `kube::Api<v1::ClusterObjectSet>` works as it is.

pub mod document;
pub mod keys;
pub mod limits;
mod meta;
pub mod progress;
mod raw;
pub mod schema;
pub mod v1;
pub mod yaml;

pub use raw::*;

/// The API group, unless the server is told to use another.
pub const DEFAULT_GROUP: &str = "olm.operatorframework.io";
/// The user that the controller writes as, and the author of a rollback.
pub const CONTROLLER_USER: &str = "system:objectset-controller";
/// The only version of the API.
pub const VERSION: &str = "v1";
