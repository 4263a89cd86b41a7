//! `/livez`, `/readyz` and `/healthz`.
//!
//! Readiness leaves out etcd on purpose. With no ready replica the APIService goes down, and then no
//! namespace in the cluster can finish deleting; a ready replica still answers discovery.

use std::{collections::BTreeMap, sync::Arc};

use http::StatusCode;
use parking_lot::Mutex;

use super::{
    Query, Server,
    response::{self, Response},
};

type LivenessCheck = Box<dyn Fn() -> Result<(), String> + Send>;

/// Named checks that `/readyz` and `/livez` report beside the server's own. A clone shares them.
#[derive(Clone, Default)]
pub struct Readiness {
    ready: Arc<Mutex<BTreeMap<&'static str, Result<(), String>>>>,
    live: Arc<Mutex<BTreeMap<&'static str, LivenessCheck>>>,
}

impl Readiness {
    /// Sets what `/readyz` says of a check.
    pub fn set(&self, check: &'static str, outcome: Result<(), String>) {
        self.ready.lock().insert(check, outcome);
    }

    /// Adds a check that `/livez` runs whenever it is asked.
    pub fn add_liveness(&self, name: &'static str, check: impl Fn() -> Result<(), String> + Send + 'static) {
        self.live.lock().insert(name, Box::new(check));
    }
}

impl Server {
    /// The answer, if the path is one of the three.
    pub(super) fn health(&self, path: &str, query: &Query) -> Option<Response> {
        let mut checks = BTreeMap::from([("ping", Ok(()))]);
        match path {
            "/livez" | "/healthz" => {
                checks.extend(self.readiness.live.lock().iter().map(|(name, check)| (*name, check())))
            }
            "/readyz" => {
                checks.insert("authentication", self.authenticator.readiness());
                checks.extend(self.readiness.ready.lock().clone());
            }
            _ => return None,
        }
        let passed = checks.values().all(Result::is_ok);
        let lines = checks.iter().map(|(name, outcome)| match outcome {
            Ok(()) => format!("[+]{name} ok\n"),
            Err(why) => format!("[-]{name} failed: {why}\n"),
        });
        let body = if passed && query.flag("verbose").is_none() { "ok".to_owned() } else { lines.collect() };
        let code = if passed { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
        Some(response::whole(code, "text/plain; charset=utf-8", body))
    }
}
