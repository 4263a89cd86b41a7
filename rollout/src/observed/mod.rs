//! What is in the cluster, and whether it is healthy.

pub mod attempt;
pub mod bookmark;
pub mod cache;
pub mod causes;
pub mod contents;
pub mod health;
pub mod hints;
pub mod live;
pub mod ownership;
pub mod probe;
pub mod secrets;
pub mod sources;
pub mod stuck_pod;
pub mod volumes;

pub use self::{
    attempt::*,
    bookmark::*,
    cache::*,
    causes::*,
    contents::*,
    health::{Health, HealthSpec, Subject},
    hints::*,
    live::*,
    ownership::*,
    probe::*,
    secrets::*,
    sources::*,
    stuck_pod::*,
    volumes::*,
};
