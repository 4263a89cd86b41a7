//! What the store reports to Prometheus.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Metric, Registry},
};

type Label = [(&'static str, &'static str); 1];

/// Adds a new metric to `registry`, and returns the handle that updates it.
pub fn new_metric<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

pub(crate) struct Metrics {
    duration: Family<Label, Histogram, fn() -> Histogram>,
    errors: Family<Label, Counter>,
    pub written_bytes: Counter,
    pub used_bytes: Gauge,
    pub usable_bytes: Gauge,
    pub objects: Family<Label, Gauge>,
    pub damaged: Family<Label, Gauge>,
    pub available: Gauge,
    pub weight: Gauge,
    pub quota: Gauge,
    pub cached_bytes: Gauge,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let duration: Family<_, _> =
            Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.0005, 2.0, 15)));
        registry.register("etcd_request_duration_seconds", "Time that etcd took", duration.clone());
        Self {
            duration,
            errors: new_metric(registry, "etcd_request_errors", "Requests to etcd that failed"),
            written_bytes: new_metric(registry, "etcd_written_bytes", "Bytes of records sent to etcd"),
            used_bytes: new_metric(registry, "etcd_used_bytes", "Bytes that etcd's keys and history take"),
            usable_bytes: new_metric(
                registry,
                "etcd_usable_bytes",
                "Used bytes past which new content is refused, or 0",
            ),
            objects: new_metric(registry, "stored_objects", "Objects in the store"),
            weight: new_metric(registry, "store_weight_bytes", "What the records count against the quota"),
            quota: new_metric(registry, "store_quota_bytes", "The weight past which writes are refused"),
            cached_bytes: new_metric(registry, "content_cache_bytes", "Bytes of whole objects in memory"),
            damaged: new_metric(registry, "damaged_records", "Records that cannot be read"),
            available: new_metric(registry, "store_available", "1 while etcd is reachable and trusted"),
        }
    }

    pub fn observe(&self, operation: &'static str, took: Duration, succeeded: bool) {
        let label = [("operation", operation)];
        self.duration.get_or_create(&label).observe(took.as_secs_f64());
        self.errors.get_or_create(&label).inc_by((!succeeded).into());
    }
}
