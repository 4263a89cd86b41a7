//! What the server reports to Prometheus.

use std::time::Duration;

use http::StatusCode;
use objectset_storage::new_metric;
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

use super::{
    Route,
    response::{self, Response},
};
use crate::registry::ApiError;

type Labels<const N: usize> = [(&'static str, String); N];

/// The metrics of requests and watches.
pub(super) struct Metrics {
    requests: Family<Labels<3>, Counter>,
    duration: Family<Labels<2>, Histogram, fn() -> Histogram>,
    pub watches: Gauge,
    pub stalled_watches: Counter,
}

impl Metrics {
    /// Creates the metrics, and adds them to `registry`.
    pub fn new(registry: &mut Registry) -> Self {
        let requests = new_metric(registry, "requests", "Requests answered");
        let duration: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 17)));
        registry.register("request_duration_seconds", "Time until an answer started", duration.clone());
        let watches = new_metric(registry, "watches", "Watches that are open");
        let stalled_watches = new_metric(registry, "stalled_watches", "Watches cut off for not reading");
        Self { requests, duration, watches, stalled_watches }
    }

    /// Counts one answered request, and records how long it took.
    pub fn observe(&self, route: &Route, code: u16, took: Duration) {
        let (verb, resource) = (("verb", route.verb.name().to_owned()), ("resource", route.resource_name()));
        self.duration.get_or_create(&[verb.clone(), resource.clone()]).observe(took.as_secs_f64());
        self.requests.get_or_create(&[verb, resource, ("code", code.to_string())]).inc();
    }
}

/// Answers `/metrics` with all of `registry`, as OpenMetrics text.
pub(super) fn expose(registry: &Registry) -> Result<Response, ApiError> {
    let mut text = String::new();
    encode(&mut text, registry).map_err(ApiError::internal)?;
    Ok(response::whole(StatusCode::OK, "application/openmetrics-text; version=1.0.0; charset=utf-8", text))
}
