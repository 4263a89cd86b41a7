//! Runs the probes that are too costly for the controller's loop.

use std::thread;

use objectset_rollout::{Effort, Failure, ProbeJob};
use tokio::sync::{Semaphore, oneshot};

/// One job of each effort runs at a time, and the rest queue in order. A group has at most one job, so a
/// costly one waits only behind other costly ones, and takes at most one processor from everybody else.
pub struct Prober {
    quick: Semaphore,
    full: Semaphore,
}

impl Prober {
    pub fn new() -> Self {
        Self { quick: Semaphore::new(1), full: Semaphore::new(1) }
    }

    pub async fn run(&self, job: ProbeJob) -> Result<Vec<Option<Vec<String>>>, Failure> {
        let is_costly = job.effort == Effort::Full;
        let _turn = if is_costly { &self.full } else { &self.quick }.acquire().await;
        let (sender, reply) = oneshot::channel();
        let work = move || {
            if is_costly {
                yield_to_other_threads();
            }
            sender.send(job.run()).ok();
        };
        let spawned = thread::Builder::new().name("probes".into()).spawn(work);
        spawned.map_err(|error| Failure::Transient(error.to_string()))?;
        reply.await.map_err(|_| Failure::Transient("the probes failed".into()))
    }
}

/// Gives the calling thread the lowest priority. Only on Linux does a thread have one of its own.
fn yield_to_other_threads() {
    #[cfg(target_os = "linux")]
    rustix::process::nice(19).ok();
}
