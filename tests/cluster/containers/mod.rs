//! A release in real containers. `tests/containers/run` makes the release and the nodes. A node runs one test
//! at a time.

mod failures;
mod faults;
mod installs;
mod load;
mod node;
mod web;

use serde_json::{Value, json};

use self::{load::under_load, node::Node};
use crate::{
    harness::{Command, build, eventually},
    plugin::assert_says,
    rollout::app::items,
};

const SYSTEM: &str = "objectset-system";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const DEPLOYMENTS: &str = "/apis/olm.operatorframework.io/v1/clusterobjectdeployments";
