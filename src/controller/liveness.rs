//! Whether the controller's loop is still turning.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use objectset_storage::Pulse;
use parking_lot::Mutex;

/// Watches the loop from outside. A clone watches the same one.
#[derive(Clone, Default)]
pub struct Watchdog(Arc<Mutex<Weak<Pulse>>>);

impl Watchdog {
    /// Starts watching a new loop, for as long as that holds the pulse.
    pub fn pulse(&self) -> Arc<Pulse> {
        let pulse = Arc::default();
        *self.0.lock() = Arc::downgrade(&pulse);
        pulse
    }

    /// How long the loop has stood still. With no loop, that is no time at all.
    pub fn silence(&self) -> Duration {
        self.0.lock().upgrade().map_or(Duration::ZERO, |pulse| pulse.silence())
    }
}

/// Fails once something has stood still for longer than `limit`.
pub fn check(silence: Duration, limit: Duration) -> Result<(), String> {
    if silence > limit { Err(format!("no progress for {} s", silence.as_secs())) } else { Ok(()) }
}
