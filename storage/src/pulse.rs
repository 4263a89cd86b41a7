//! Whether a loop is still turning.

use std::{pin::pin, time::Duration};

use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

/// When a loop last showed that it runs.
pub struct Pulse(Mutex<Instant>);

impl Default for Pulse {
    fn default() -> Self {
        Self(Mutex::new(Instant::now()))
    }
}

impl Pulse {
    /// How often a loop that waits should show that it could turn.
    pub const INTERVAL: Duration = Duration::from_millis(500);

    /// Shows that the loop has turned.
    pub fn beat(&self) {
        *self.0.lock() = Instant::now();
    }

    /// Keeps beating until `work` ends. That must have a deadline of its own, or a hang would go unnoticed.
    pub async fn beating<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            self.beat();
            if let Ok(outcome) = timeout(Self::INTERVAL, &mut work).await {
                return outcome;
            }
        }
    }

    /// The time since the last beat.
    pub fn silence(&self) -> Duration {
        self.0.lock().elapsed()
    }
}
