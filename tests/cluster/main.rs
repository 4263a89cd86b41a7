//! Tests against a real control plane. They are one binary, so that they can share a sandbox.
#![allow(clippy::unwrap_used, reason = "a panic is how a test's helper fails")]
#![allow(
    missing_docs,
    reason = "the harness is public only because the benchmark uses parts that no test does"
)]

pub mod harness;

mod admission;
mod api;
mod charts;
mod containers;
mod data;
mod deletion;
mod dev;
mod docs;
mod failures;
mod gitops;
mod isolation;
mod operations;
mod plugin;
mod readiness;
mod reference;
mod released;
mod rights;
mod robustness;
mod rollout;
mod sandbox;
mod spare;
mod upgrades;
