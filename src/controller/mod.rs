//! The controllers. On the elected replica they observe the store and the cluster, and carry out what
//! [`objectset_rollout`] decides.

mod agenda;
mod deployment_metrics;
mod engine;
mod events;
mod executor;
mod lanes;
mod leader;
pub mod liveness;
mod metrics;
mod planning;
mod probing;
mod records;
mod secret_namespace;
#[cfg(all(test, feature = "sandbox"))]
mod tests;
mod unclaimed;
mod watches;

use std::{sync::Arc, time::Duration};

use engine::Engine;
pub use leader::Election;
use leader::{Candidate, Term};
use liveness::Watchdog;
pub use metrics::Metrics;
use objectset_rollout::ANCHOR;
use tokio::time::{Instant, sleep};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    guard::{Mark, namespace_uid},
    registry::Local,
};

const RESTART_DELAY: Duration = Duration::from_secs(1);
const HEALTH_INTERVAL: Duration = Duration::from_millis(250);

/// What the controllers work with.
#[derive(Clone)]
pub struct Config {
    pub store: Local,
    pub cluster: kube::Client,
    /// The client whose requests name the ServiceAccount that they are made as.
    pub impersonator: kube::Client,
    /// Where a reference that names no namespace looks.
    pub secret_namespace: String,
    /// How long a packed Secret stays that no record has come to refer to.
    pub unclaimed_secret_ttl: Duration,
    pub election: Election,
    /// Is secured before each write to an object of the cluster.
    pub mark: Mark,
    pub metrics: Metrics,
    pub watchdog: Watchdog,
    /// How long the controllers or the store may stand still before a leader steps down.
    pub stall_timeout: Duration,
}

/// Stands by, and runs the controllers whenever this replica holds the lease. Releases it on `shutdown`, and returns.
pub async fn run(config: Config, shutdown: CancellationToken) {
    let mut candidate = Candidate::new(config.cluster.clone(), config.election.clone());
    let terms = async {
        let anchor = config.anchor().await;
        loop {
            while config.stall().is_some() {
                sleep(HEALTH_INTERVAL).await;
            }
            let term = Term::default();
            let lead = async {
                let tenure = candidate.acquire().await;
                tracing::info!("became the leader; starting the controllers");
                config.metrics.set_leading(true);
                term.set(tenure.clone()).ok();
                tokio::select! {
                    () = candidate.hold(&tenure) => (tenure, None),
                    trouble = config.wait_for_trouble() => (tenure, Some(trouble)),
                    never = unclaimed::run(&config) => never,
                    never = secret_namespace::run(&config) => never,
                }
            };
            let (tenure, trouble) = tokio::select! {
                ended = lead => ended,
                never = run_engine(&config, &term, &anchor) => never,
            };
            config.metrics.set_leading(false);
            match trouble {
                None => tracing::warn!("lost the lease; stopped the controllers"),
                Some(trouble) => {
                    tracing::error!(trouble, "giving up the lease; stopped the controllers");
                    candidate.step_down(&tenure).await;
                }
            }
        }
    };
    shutdown.run_until_cancelled(terms).await;
    config.metrics.set_leading(false);
    candidate.release().await;
}

impl Config {
    /// The UID of the Namespace that every installed object gets as an owner, once the cluster tells it.
    async fn anchor(&self) -> Arc<str> {
        loop {
            match namespace_uid(&self.cluster, ANCHOR).await {
                Ok(uid) => return uid.into(),
                Err(error) => {
                    tracing::warn!(error = format!("{error:#}"), "the controllers cannot start yet")
                }
            }
            sleep(RESTART_DELAY).await;
        }
    }

    /// What has stopped making progress, if anything has.
    fn stall(&self) -> Option<String> {
        let parts =
            [("the controllers", self.watchdog.silence()), ("the feed", self.store.store().feed_silence())];
        parts.into_iter().find_map(|(part, silence)| {
            Some(format!("{part}: {}", liveness::check(silence, self.stall_timeout).err()?))
        })
    }

    /// Returns why another replica would lead better, once that is so.
    async fn wait_for_trouble(&self) -> String {
        let mut served_at = Instant::now();
        loop {
            match (self.stall(), self.store.store().problem()) {
                (Some(stall), _) => return stall,
                (None, Some(problem)) if served_at.elapsed() > self.stall_timeout => return problem,
                (None, Some(_)) => {}
                (None, None) => served_at = Instant::now(),
            }
            sleep(HEALTH_INTERVAL).await;
        }
    }
}

/// Runs the engine for ever. It has a task of its own, so that its work cannot delay the lease's renewal.
async fn run_engine(config: &Config, term: &Term, anchor: &Arc<str>) -> ! {
    loop {
        let engine = Engine::new(config.clone(), term.clone(), anchor.clone());
        let ended = AbortOnDropHandle::new(tokio::spawn(engine.run())).await;
        tracing::error!(?ended, "the controllers failed; starting them afresh");
        sleep(RESTART_DELAY).await;
    }
}
