//! The API as its clients meet it.

mod access;
mod bad_input;
pub mod certificates;
mod clients;
mod discovery;
mod kubectl;
mod languages;
mod outages;
mod watches;
mod websockets;

use serde_json::Value;

use crate::harness::build::{self, config_map, phase};

/// A deployment of one ConfigMap with the deployment's name.
fn greeting(name: &str, text: &str) -> Value {
    build::deployment(name, [phase("only", [config_map("default", name, text)])])
}

/// The text in a [`greeting`].
fn text_of(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["phases"][0]["objects"][0]["object"]["data"]["text"]
}
