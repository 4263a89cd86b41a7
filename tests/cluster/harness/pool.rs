//! Sandboxes that tests take in turn, since starting a control plane costs more than most tests do.

use std::{ops::Deref, thread};

use objectset_sandbox::Options;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Cluster;

/// Sandboxes with the same options, for tests that stop or restart programs. What a test has stored stays, so each uses
/// names of its own.
pub struct Pool {
    options: fn() -> Options,
    idle: Mutex<Vec<&'static Cluster>>,
    places: Semaphore,
}

/// A sandbox that is one test's own until this is dropped.
pub struct Lease {
    pub cluster: &'static Cluster,
    /// The first replica's arguments, as the next test must find them.
    args: Vec<String>,
    pool: &'static Pool,
    _place: SemaphorePermit<'static>,
}

impl Pool {
    /// At most `size` sandboxes, each started when it is first needed.
    pub const fn new(size: usize, options: fn() -> Options) -> Self {
        Self { options, idle: Mutex::new(Vec::new()), places: Semaphore::const_new(size) }
    }

    /// Waits for a free sandbox. All of its programs run, and its servers and controllers have only just started.
    pub async fn lease(&'static self) -> Lease {
        let place = self.places.acquire().await.unwrap();
        let idle = self.idle.lock().pop();
        let cluster = match idle {
            Some(cluster) => {
                cluster.revive().await;
                // Only now, since a garbage collector that has missed our API takes up to a minute to ask again.
                cluster.control_plane.start_controllers().await.unwrap();
                cluster
            }
            None => Box::leak(Cluster::start((self.options)()).await.into()),
        };
        let mut args = Vec::new();
        cluster.replicas[0].process.edit_args(|current| args.clone_from(current));
        Lease { cluster, args, pool: self, _place: place }
    }
}

impl Deref for Lease {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        self.cluster
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        if thread::panicking() {
            // One failure must not cause the next.
            eprintln!("kept {}", self.dir.display());
            return self.processes().for_each(|process| process.kill());
        }
        self.replicas.iter().for_each(|replica| replica.process.kill());
        self.control_plane.controller_manager.kill();
        self.replicas[0].process.edit_args(|args| args.clone_from(&self.args));
        self.pool.idle.lock().push(self.cluster);
    }
}
