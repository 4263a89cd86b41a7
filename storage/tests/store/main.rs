//! The storage crate against a real etcd, one for each test.
#![allow(clippy::unwrap_used)]

mod concurrency;
mod failover;
mod format;
mod on_demand;
mod outages;
mod reads;
mod records;
mod rules;
mod sealing;
mod space;
mod support;
