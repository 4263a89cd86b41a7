//! The controllers, against the real control plane and its garbage collector.

mod app;
mod deployments;
mod drift;
mod outages;
mod ownership;
mod phases;
mod references;
mod status;
mod teardown;
