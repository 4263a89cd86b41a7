//! Shedding load: limits on requests and on bytes in flight.

use std::sync::Arc;

use http::StatusCode;
use objectset_openapi::limits;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::Verb;
use crate::registry::ApiError;

const MAX_READS: usize = 400;
const MAX_WRITES: usize = 200;
const MAX_WATCHES: usize = 10_000;
/// A write holds several copies of its body, so this is a fraction of the memory that it stands for.
const MAX_BODY_BYTES: usize = 2 * limits::REQUEST_BYTES;
/// Bodies up to this size are not counted, so that large ones cannot crowd them out.
pub(super) const FREE_BODY_BYTES: usize = 256 << 10;

/// Gives its share back when it is dropped.
pub(super) type Share = OwnedSemaphorePermit;

pub(super) struct Load {
    reads: Arc<Semaphore>,
    writes: Arc<Semaphore>,
    watches: Arc<Semaphore>,
    bytes: Arc<Semaphore>,
}

impl Load {
    pub fn new() -> Self {
        let [reads, writes, watches, bytes] =
            [MAX_READS, MAX_WRITES, MAX_WATCHES, MAX_BODY_BYTES].map(|limit| Arc::new(Semaphore::new(limit)));
        Self { reads, writes, watches, bytes }
    }

    pub fn admit(&self, verb: Verb) -> Result<Share, ApiError> {
        match verb {
            Verb::Get | Verb::List => take(&self.reads, 1, "reads"),
            Verb::Watch => take(&self.watches, 1, "watches"),
            _ => take(&self.writes, 1, "writes"),
        }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Share, ApiError> {
        take(&self.bytes, bytes.saturating_sub(FREE_BODY_BYTES), "large requests")
    }
}

fn take(pool: &Arc<Semaphore>, amount: usize, what: &str) -> Result<Share, ApiError> {
    pool.clone().try_acquire_many_owned(amount.try_into().unwrap_or(u32::MAX)).map_err(|_| {
        let message = format_args!("too many {what} are in progress; please try again later");
        ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).with_retry_after(1)
    })
}
