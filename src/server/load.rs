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

pub(super) struct Pool {
    room: Arc<Semaphore>,
    of: &'static str,
}

impl Pool {
    pub fn new(limit: usize, of: &'static str) -> Self {
        Self { room: Arc::new(Semaphore::new(limit)), of }
    }

    pub fn take(&self, amount: usize) -> Result<Share, ApiError> {
        self.room.clone().try_acquire_many_owned(amount.try_into().unwrap_or(u32::MAX)).map_err(|_| {
            let message = format_args!("too many {} are in progress; please try again later", self.of);
            ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).with_retry_after(1)
        })
    }
}

pub(super) struct Load {
    reads: Pool,
    writes: Pool,
    watches: Pool,
    bytes: Pool,
}

impl Load {
    pub fn new() -> Self {
        Self {
            reads: Pool::new(MAX_READS, "reads"),
            writes: Pool::new(MAX_WRITES, "writes"),
            watches: Pool::new(MAX_WATCHES, "watches"),
            bytes: Pool::new(MAX_BODY_BYTES, "large requests"),
        }
    }

    pub fn admit(&self, verb: Verb) -> Result<Share, ApiError> {
        match verb {
            Verb::Get | Verb::List => self.reads.take(1),
            Verb::Watch => self.watches.take(1),
            _ => self.writes.take(1),
        }
    }

    pub fn reserve(&self, bytes: usize) -> Result<Share, ApiError> {
        self.bytes.take(bytes.saturating_sub(FREE_BODY_BYTES))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn too_many_writes_are_told_to_retry_and_hold_up_no_read() {
        let load = Load::new();
        let mut shares: Vec<_> = (0..MAX_WRITES).map(|_| load.admit(Verb::Patch).unwrap()).collect();
        let refusal = crate::server::response::failure(&load.admit(Verb::Create).unwrap_err());
        assert_eq!(
            (refusal.status().as_u16(), refusal.headers()["retry-after"].as_bytes()),
            (429, &b"1"[..])
        );
        assert!(load.admit(Verb::List).is_ok());
        shares.pop();
        assert!(load.admit(Verb::Create).is_ok());
    }
}
