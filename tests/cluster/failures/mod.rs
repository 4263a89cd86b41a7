//! Upgrades that go wrong, and what `kubectl cod` says before and after.

mod causes;
mod dependencies;
mod plan;
mod rollback;
mod terminal;

use objectset_openapi::keys;
use objectset_sandbox::READY_ANNOTATION;
use serde_json::{Value, json};

use crate::{
    harness::build,
    plugin::assert_says,
    rollout::app::{App, annotated, condition, held, items, verdict, with},
    upgrades::{app, container, failing, hook, list, named, pod_template},
};

/// A workload whose pods never turn ready.
pub fn unready(workload: Value) -> Value {
    with(workload, pod_template(annotated(READY_ANNOTATION, "false")))
}

/// A Deployment that gives up at once.
pub fn overdue(workload: Value) -> Value {
    with(unready(workload), json!({"spec": {"progressDeadlineSeconds": 1}}))
}
