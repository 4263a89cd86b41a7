//! What is in the cluster: live objects, their owners and contents, and the results of probes.

pub mod cache;
pub mod causes;
pub mod contents;
pub mod live;
pub mod ownership;
pub mod probe;
pub mod volumes;
