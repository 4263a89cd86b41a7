//! Nothing that a user still wants is deleted, with the real garbage collector at work.

mod faults;
mod kills;
mod rules;
mod sharing;

use objectset_openapi::keys;
use serde_json::Value;

use crate::rollout::app::{annotated, with};

pub fn keep(manifest: Value, value: &str) -> Value {
    with(manifest, annotated(keys::KEEP, value))
}

pub fn shared(manifest: Value) -> Value {
    with(manifest, annotated(keys::SHARED, "true"))
}
