//! Remembering kube-apiserver's answers to token and access reviews for a moment.

use std::{num::NonZeroUsize, sync::Arc, time::Duration};

use lru::LruCache;
use parking_lot::Mutex;
use ring::digest::{SHA256, digest};
use tokio::{
    sync::OnceCell,
    time::{Instant, timeout},
};

use super::load::Pool;
use crate::registry::ApiError;

const LIFETIME: Duration = Duration::from_secs(10);
const CAPACITY: NonZeroUsize = NonZeroUsize::new(16_384).expect("not zero");
const REVIEW_TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REVIEWS: usize = 1_000;

/// When the answer was asked for, and the answer once it is there.
type Slot<T> = (Instant, Arc<OnceCell<T>>);

/// A short-lived cache of answers to TokenReviews or SubjectAccessReviews.
/// It is keyed by digest, so that it holds no token and no key of a caller's chosen size.
pub(super) struct ReviewCache<T> {
    slots: Mutex<LruCache<Vec<u8>, Slot<T>>>,
    waiting: Pool,
}

impl<T: Clone> ReviewCache<T> {
    /// Creates an empty cache.
    pub fn new() -> Self {
        let waiting = Pool::new(MAX_REVIEWS, "reviews of callers");
        Self { slots: Mutex::new(LruCache::new(CAPACITY)), waiting }
    }

    /// Returns the remembered answer to `question`, or else awaits `review`.
    /// Callers with the same question at the same time share one review. A failure is not remembered.
    pub async fn answer(
        &self,
        question: &[u8],
        review: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let cell = {
            let (mut slots, fresh) = (self.slots.lock(), || (Instant::now(), Arc::default()));
            let slot = slots.get_or_insert_mut(digest(&SHA256, question).as_ref().into(), fresh);
            if slot.0.elapsed() > LIFETIME {
                *slot = fresh();
            }
            slot.1.clone()
        };
        let _share = self.waiting.take((!cell.initialized()).into())?;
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

#[cfg(test)]
mod tests {
    use std::future::{pending, ready};

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn unanswered_reviews_deny_and_too_many_are_shed_while_known_callers_pass() {
        let cache = ReviewCache::new();
        cache.answer(b"known", ready(Ok(()))).await.unwrap();
        let stuck = join_all((0..=MAX_REVIEWS).map(|_| cache.answer(b"new", pending())));
        let (stuck, known) = tokio::join!(stuck, cache.answer(b"known", pending()));
        let codes: Vec<_> = stuck.into_iter().map(|outcome| outcome.unwrap_err().code().as_u16()).collect();
        assert_eq!(codes.iter().filter(|code| **code == 503).count(), MAX_REVIEWS);
        assert!(codes.contains(&429) && known.is_ok());
    }
}
