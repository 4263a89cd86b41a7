//! The controllers, against the real control plane and its garbage collector.

pub mod app;
mod deployments;
mod drift;
pub mod forms;
mod outages;
mod ownership;
mod phases;
pub mod references;
mod scale;
mod standalone;
mod status;
mod stored;
mod teardown;
