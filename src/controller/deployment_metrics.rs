//! The metrics that name a deployment.

use std::{collections::BTreeMap, fmt, sync::Arc};

use objectset_openapi::{
    keys::is_paused,
    progress::State,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Condition},
};
use objectset_rollout::{GroupName, Groups};
use parking_lot::Mutex;
use prometheus_client::{collector::Collector, encoding::DescriptorEncoder, metrics::MetricType};

/// What the leader last knew of each deployment. A clone shares it.
#[derive(Clone, Debug, Default)]
pub struct DeploymentMetrics {
    standings: Arc<Mutex<Arc<[Standing]>>>,
    /// By group and kind.
    repairs: Arc<Mutex<BTreeMap<(GroupName, String), u64>>>,
}

#[derive(Debug)]
struct Standing {
    name: String,
    state: State,
    cause: String,
    completed_at: Option<i64>,
    is_paused: bool,
    is_drifted: bool,
    is_unavailable: bool,
}

impl Standing {
    fn of<'a>(
        deployment: &ClusterObjectDeployment,
        sets: impl Iterator<Item = &'a ClusterObjectSet>,
    ) -> Self {
        let status = &deployment.status;
        let state = match (State::of(deployment), &status.cause) {
            // The alerts must hear of the last rollout, even if the next one is waiting.
            (State::AwaitingApproval, Some(reason)) => State::of_reason(reason),
            (state, _) => state,
        };
        let reason = deployment.current_condition(Condition::PROGRESSING).map(|it| &it.reason);
        let cause =
            status.cause.as_ref().or(reason).filter(|_| ![State::Ready, State::Deleting].contains(&state));
        let (mut completed_at, mut is_paused) = (None, is_paused(&deployment.metadata));
        for set in sets {
            completed_at = completed_at.max(set.status.completed_at.as_ref().map(|time| time.0.as_second()));
            is_paused |= self::is_paused(&set.metadata);
        }
        let holds = |type_| Condition::find(&status.conditions, type_).map(Condition::is_true);
        Self {
            name: deployment.name().into(),
            state,
            cause: cause.cloned().unwrap_or_default(),
            completed_at,
            is_paused,
            is_drifted: holds(Condition::DRIFTED) == Some(true),
            is_unavailable: holds(Condition::AVAILABLE) == Some(false) && completed_at.is_some(),
        }
    }
}

impl DeploymentMetrics {
    /// Takes the state of every deployment, and forgets the repairs of the groups that are gone.
    pub fn take_stock(&self, groups: &Groups) {
        let deployments = groups.deployments().take_while(|_| groups.leads());
        let standings = deployments.map(|(deployment, sets)| Standing::of(deployment, sets)).collect();
        *self.standings.lock() = standings;
        self.repairs.lock().retain(|(group, _), _| groups.contains(group));
    }

    /// Forgets all, at the start or the end of a term as the leader.
    pub fn clear(&self) {
        *self.standings.lock() = Arc::default();
        self.repairs.lock().clear();
    }

    pub fn repaired(&self, group: &GroupName, kind: &str) {
        *self.repairs.lock().entry((group.clone(), kind.into())).or_default() += 1;
    }
}

/// A gauge with no label but the name, and its value for a deployment that has one.
type Gauge = (&'static str, &'static str, fn(&Standing) -> Option<i64>);

const GAUGES: [Gauge; 4] = [
    ("deployment_completed_timestamp_seconds", "When a revision last completed", |it| it.completed_at),
    ("deployment_paused", "1 for a deployment that is paused", |it| it.is_paused.then_some(1)),
    ("deployment_drifted", "1 for one that reports drift", |it| it.is_drifted.then_some(1)),
    ("deployment_unavailable", "1 for one that has worked, and has no ready revision", |it| {
        it.is_unavailable.then_some(1)
    }),
];

/// No label needs escaping: the API allows no quote or backslash in a name, a reason or a kind.
impl Collector for DeploymentMetrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let (standings, repairs) = (self.standings.lock().clone(), self.repairs.lock().clone());
        let mut states = encoder.encode_descriptor(
            "deployment_state",
            "Where each deployment stands",
            None,
            MetricType::Gauge,
        )?;
        for Standing { name, state, cause, .. } in standings.iter() {
            let labels = [("deployment", &**name), ("state", &format!("{state:?}")), ("cause", cause)];
            states.encode_family(&labels)?.encode_gauge(&1)?;
        }
        for (metric, help, value) in GAUGES {
            let mut family = encoder.encode_descriptor(metric, help, None, MetricType::Gauge)?;
            for (name, value) in standings.iter().filter_map(|each| Some((&*each.name, value(each)?))) {
                family.encode_family(&[("deployment", name)])?.encode_gauge(&value)?;
            }
        }
        let mut family =
            encoder.encode_descriptor("deployment_repairs", "Repairs of drift", None, MetricType::Counter)?;
        for ((group, kind), count) in &repairs {
            let labels = [("deployment", &**group), ("kind", kind)];
            family.encode_family(&labels)?.encode_counter::<[(&str, &str); 0], _, u64>(count, None)?;
        }
        Ok(())
    }
}
