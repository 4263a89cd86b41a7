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

/// Named checks that `/readyz` reports beside the server's own.
#[derive(Clone, Default)]
pub struct Readiness(Arc<Mutex<BTreeMap<&'static str, Result<(), String>>>>);

impl Readiness {
    pub fn set(&self, check: &'static str, outcome: Result<(), String>) {
        self.0.lock().insert(check, outcome);
    }
}

impl Server {
    pub(super) fn health(&self, path: &str, query: &Query) -> Option<Response> {
        let mut checks = BTreeMap::from([("ping", Ok(()))]);
        match path {
            "/livez" | "/healthz" => {}
            "/readyz" => {
                checks.insert("authentication", self.authenticator.readiness());
                checks.extend(self.readiness.0.lock().clone());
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
