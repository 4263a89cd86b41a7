//! Bounds the memory that admission takes. It needs copies of objects that the rest of the server only
//! shares, even for the smallest patch, so writes of large objects take turns.

use objectset_openapi::limits;
use objectset_storage::{blocking, json::Json};
use tokio::sync::{Semaphore, SemaphorePermit};

/// Bytes of objects as text. Taken before [`VALUES`], never after.
static TEXT: Room = Room::new(2 * limits::REQUEST_BYTES);
/// The limit on JSON values that are parsed for CEL at one time. Each can take hundreds of bytes.
pub(super) static VALUES: Room = Room::new(2 * limits::VALUES);

/// A reserved part of a [`Room`], given back on drop. `None` for an amount too small to count.
pub(super) type Share = Option<SemaphorePermit<'static>>;

/// A limit on how much of something all writes together may hold.
pub(super) struct Room {
    free: Semaphore,
    size: usize,
}

impl Room {
    const fn new(size: usize) -> Self {
        Self { free: Semaphore::const_new(size), size }
    }

    /// Waits until `amount` is free, and reserves it.
    /// Small amounts are not counted, so that they never queue behind large ones.
    pub async fn take(&'static self, amount: usize) -> Share {
        if amount < self.size / 256 {
            return None;
        }
        self.free.acquire_many(amount.min(self.size).try_into().ok()?).await.ok()
    }
}

/// Encodes the new object and the old one as text, once there is room for them.
pub(super) async fn encode(objects: [Option<&Json>; 2]) -> ([Option<String>; 2], Share) {
    let bytes = objects.into_iter().flatten().map(Json::size).sum();
    let share = TEXT.take(bytes).await;
    (blocking(bytes, || objects.map(|object| object.map(Json::to_string))), share)
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn large_amounts_take_turns_and_small_ones_pass() {
        static ROOM: Room = Room::new(1_000);
        let first = ROOM.take(5_000).now_or_never().unwrap();
        assert!(ROOM.take(500).now_or_never().is_none());
        assert!(ROOM.take(1).now_or_never().is_some());
        drop(first);
        assert!(ROOM.take(500).now_or_never().is_some());
    }
}
