//! Makes heads whole: from the cache of content, or else from etcd.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt, stream};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Detail, Error, Freshness, Head, Object, Result, Store,
    content_cache::LARGE_BYTES,
    load::{CONTENTS_PER_REQUEST, Prefetched},
    record::Content,
    store::Shared,
};

/// How long a large content waits for the readers of others to make room.
const ROOM_TIMEOUT: Duration = Duration::from_secs(30);
const ROOM_POLL: Duration = Duration::from_millis(10);

impl Store {
    /// The object of a head that was current at `revision`. Fails as [`Error::Expired`] if the object has lost
    /// that content since, and etcd has compacted it.
    pub async fn object(&self, head: &Arc<Head>, revision: i64, detail: Detail) -> Result<Arc<Object>> {
        self.shared.object(head, revision, detail, &mut Prefetched::new()).await
    }

    /// The same for many heads, with few requests. It holds one object at a time.
    pub fn objects(
        &self,
        heads: Vec<Arc<Head>>,
        revision: i64,
        detail: Detail,
    ) -> impl Stream<Item = Result<Arc<Object>>> + Send + use<> {
        let start = (self.clone(), heads.into_iter(), Prefetched::new());
        let objects = stream::try_unfold(start, move |(store, mut heads, mut prefetched)| async move {
            let shared = &store.shared;
            let is_missing = |head: &&Arc<Head>| {
                head.needs_content(detail) && shared.contents.lock().get(head.content.id).is_none()
            };
            let next = heads.as_slice().first().filter(is_missing);
            if next.is_some_and(|head| !prefetched.contains_key(&head.content.id)) {
                let ahead = heads.as_slice().iter().take(CONTENTS_PER_REQUEST).filter(is_missing);
                let small = ahead.filter(|head| head.extent.text < LARGE_BYTES).map(|head| head.content);
                prefetched = shared.etcd.prefetch(Vec::from_iter(small).into_iter(), 0).await?;
            }
            let Some(head) = heads.next() else { return Ok(None) };
            let object = shared.object(&head, revision, detail, &mut prefetched).await?;
            Ok(Some((object, (store, heads, prefetched))))
        });
        objects.boxed()
    }
}

impl Shared {
    pub(crate) async fn object(
        self: &Arc<Self>,
        head: &Arc<Head>,
        revision: i64,
        detail: Detail,
        prefetched: &mut Prefetched,
    ) -> Result<Arc<Object>> {
        if let Some(object) = head.placeholder().cloned().or_else(|| self.cached(head)) {
            return Ok(object);
        }
        if !head.needs_content(detail) {
            let Head { kind, revision, content, .. } = **head;
            return Ok(Arc::new(Object { kind, json: head.json(), revision, content }));
        }
        if head.extent.text < LARGE_BYTES {
            return self.read_object(head, revision, prefetched).await;
        }
        // In a task of its own, so that a reader whose client has stalled does not keep its turn.
        let reading = AbortOnDropHandle::new(tokio::spawn(self.clone().read_in_turn(head.clone(), revision)));
        reading.await.unwrap_or_else(|error| Err(Error::Unavailable(error.to_string())))
    }

    async fn read_in_turn(self: Arc<Self>, head: Arc<Head>, revision: i64) -> Result<Arc<Object>> {
        let turn = timeout(ROOM_TIMEOUT, async {
            let turn = self.large_reads.lock().await;
            while self.cached(&head).is_none() && !self.contents.lock().make_room_for(head.extent.text) {
                sleep(ROOM_POLL).await;
            }
            turn
        });
        let crowded = |_| Error::Unavailable("too many large objects are being read at once".into());
        let _turn = turn.await.map_err(crowded)?;
        match self.cached(&head) {
            Some(object) => Ok(object),
            None => self.read_object(&head, revision, &mut Prefetched::new()).await,
        }
    }

    async fn read_object(
        &self,
        head: &Head,
        revision: i64,
        prefetched: &mut Prefetched,
    ) -> Result<Arc<Object>> {
        let is_one_of_many = prefetched.contains_key(&head.content.id);
        let (content, is_current) = self.read_content(head, revision, prefetched).await?;
        let object = head.join(head.json(), &content);
        drop(content);
        let mut contents = self.contents.lock();
        // A long list must not push out what is in use.
        if is_one_of_many && !contents.has_room_for(head.size(Detail::Whole)) {
            return Ok(object.into());
        }
        let object = contents.insert(object);
        if head.is_archived() || !is_current {
            contents.fade(head.content.id);
        }
        Ok(object)
    }

    /// The object, if its content is in memory.
    pub(crate) fn cached(&self, head: &Head) -> Option<Arc<Object>> {
        let known = self.contents.lock().get(head.content.id)?;
        if known.revision == head.revision {
            return Some(known);
        }
        let object = Arc::new(head.join(head.json(), &Content::of(head.kind, &known.json)));
        self.contents.lock().update(&object);
        Some(object)
    }

    /// Also tells whether the content is still stored. An idle store's revision may be compacted, so the
    /// present comes first.
    async fn read_content(
        &self,
        head: &Head,
        revision: i64,
        prefetched: &mut Prefetched,
    ) -> Result<(Content, bool)> {
        let (owner, known_keys) = ((head.kind, head.name()), self.etcd.keyring.len());
        let damage = match self.etcd.content(owner, head.content, 0, prefetched).await {
            Err(damage @ Error::Damaged { .. }) => damage,
            read => return read.map(|content| (content, true)),
        };
        let known = self.cache.read().last_held(head.content);
        let last_held = match known {
            Some(_) => known,
            // The write that has replaced it may be on its way here.
            None => self.read(Freshness::Latest, |cache| Ok(cache.last_held(head.content))).await?,
        };
        // It may have been sealed anew, with a key that has only just arrived.
        if self.etcd.keyring.len() > known_keys {
            return Box::pin(self.read_content(head, revision, prefetched)).await;
        }
        let read = self.etcd.content(owner, head.content, last_held.unwrap_or(revision), prefetched).await;
        let is_current = || {
            let cache = self.cache.read();
            cache.get(head.kind, head.name()).is_some_and(|entry| entry.head().content == head.content)
        };
        // No watch reports content. Loading the store anew finds the damage, and puts a placeholder in.
        if matches!(read, Err(Error::Damaged { .. } | Error::Expired(_))) && is_current() {
            self.reload();
            return Err(damage);
        }
        read.map(|content| (content, false))
    }
}
