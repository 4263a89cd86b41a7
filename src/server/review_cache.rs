//! Remembering kube-apiserver's answers to token and access reviews for a moment.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use crate::registry::ApiError;

const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: NonZeroUsize = NonZeroUsize::new(4_096).expect("not zero");
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);

/// When the answer was asked for, and the answer once it is there.
type Slot<T> = (Instant, Arc<OnceCell<T>>);

/// Keyed by digest, so that it holds no token and no key of a caller's chosen size.
pub(super) struct ReviewCache<T>(Mutex<LruCache<Vec<u8>, Slot<T>>>);

impl<T: Clone> ReviewCache<T> {
    pub fn new() -> Self {
        Self(Mutex::new(LruCache::new(CAPACITY)))
    }

    /// Callers with the same question at the same time share one review. A failure is not remembered.
    pub async fn answer(
        &self,
        question: &[u8],
        review: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let cell = {
            let (mut slots, fresh) = (self.0.lock(), || (Instant::now(), Arc::default()));
            let slot = slots.get_or_insert_mut(digest(&SHA256, question).as_ref().into(), fresh);
            if slot.0.elapsed() > LIFETIME {
                *slot = fresh();
            }
            slot.1.clone()
        };
        let denied = |why: &dyn std::fmt::Display| {
            ApiError::unavailable(format_args!(
                "denied, since kube-apiserver could not review the request: {why}"
            ))
        };
        let answer =
            timeout(REVIEW_TIMEOUT, cell.get_or_try_init(|| review)).await.map_err(|late| denied(&late))?;
        answer.cloned().map_err(|error| denied(&error))
    }
}
