//! The controllers' metrics.

use std::{collections::BTreeMap, time::Duration};

use objectset_rollout::{Action, Failure, Outcome};
use objectset_storage::new_metric;
use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        gauge::Gauge,
        histogram::{Histogram, exponential_buckets},
    },
    registry::{Registry, Unit},
};

use super::deployment_metrics::DeploymentMetrics;

/// What the controllers report to Prometheus.
#[derive(Clone)]
pub struct Metrics {
    leader: Gauge,
    reconciles: Histogram,
    actions: Family<[(&'static str, &'static str); 2], Counter>,
    rollouts: Histogram,
    sets: Family<[(&'static str, String); 1], Gauge>,
    watches: Gauge,
    pub(super) deployments: DeploymentMetrics,
}

impl Metrics {
    pub fn new(registry: &mut Registry) -> Self {
        let leader = new_metric(registry, "controller_leader", "Whether this replica runs the controllers");
        let reconciles = Histogram::new(exponential_buckets(0.0001, 4.0, 8));
        let help = "Time to decide what one group needs";
        registry.register_with_unit("controller_reconcile_duration", help, Unit::Seconds, reconciles.clone());
        let actions =
            new_metric(registry, "controller_actions", "Reads and writes that the controllers made");
        let watches =
            new_metric(registry, "controller_watches", "Watches that the controllers hold on the cluster");
        let rollouts = Histogram::new(exponential_buckets(1.0, 2.0, 13));
        let help = "Time from a revision's creation to its completion";
        registry.register_with_unit("rollout_duration", help, Unit::Seconds, rollouts.clone());
        let sets = new_metric(registry, "sets", "ClusterObjectSets by the reason of their Ready condition");
        let deployments = DeploymentMetrics::default();
        registry.register_collector(Box::new(deployments.clone()));
        Self { leader, reconciles, actions, rollouts, sets, watches, deployments }
    }

    /// Whether this replica runs the controllers.
    pub fn is_leading(&self) -> bool {
        self.leader.get() == 1
    }

    pub(super) fn set_leading(&self, leading: bool) {
        self.leader.set(leading.into());
        self.take_stock(BTreeMap::new(), 0);
        self.deployments.clear();
    }

    pub(super) fn reconciled(&self, took: Duration) {
        self.reconciles.observe(took.as_secs_f64());
    }

    pub(super) fn acted(&self, action: &Action, outcome: &Outcome) {
        let result = match outcome {
            Ok(()) if action.was_refused() => "rejected",
            Ok(()) => "success",
            Err(Failure::Outdated | Failure::Conflict | Failure::KindGone) => "conflict",
            Err(Failure::Rejected(_)) => "rejected",
            Err(Failure::Transient(_)) => "error",
        };
        self.actions.get_or_create(&[("action", action.verb()), ("result", result)]).inc();
    }

    pub(super) fn completed(&self, seconds: f64) {
        self.rollouts.observe(seconds);
    }

    pub(super) fn take_stock(&self, sets_by_reason: BTreeMap<&str, i64>, watches: usize) {
        self.watches.set(watches as i64);
        self.sets.clear();
        for (reason, count) in sets_by_reason {
            self.sets.get_or_create(&[("reason", reason.into())]).set(count);
        }
    }
}
