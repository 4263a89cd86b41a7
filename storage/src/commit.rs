//! Turning a checked write into etcd transactions.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, DeleteOptions, TxnOp};
use uuid::Uuid;

use crate::{
    Effect, Error, Object, Result, Stamp, Store, Write, blocking, group,
    json::Json,
    object::with_revision,
    record::{self, Content, ContentId},
    store::Shared,
    transaction::Transaction,
};

/// What one transaction may carry. etcd's default limit is 1.5 MiB, keys and framing included.
const TRANSACTION_BYTES: usize = 1_400 << 10;

impl Store {
    /// Stores a write, provided that the object is still the version that its rules were checked
    /// against; otherwise fails with [`Error::Overtaken`]. Returns the object as it was stored.
    ///
    /// A write is stored whole or not at all. After [`Error::Unavailable`] it is not known which.
    pub async fn commit(&self, write: &Write) -> Result<Json> {
        if write.effect() == Effect::Nothing {
            return Ok(write.new.clone());
        }
        let shared = &*self.shared;
        let revision = match Box::pin(commit(shared, write)).await {
            Err(Error::Full) if shared.space.reclaim().await => Box::pin(commit(shared, write)).await?,
            outcome => outcome?,
        };
        let object = write.new.clone();
        Ok(if write.effect() == Effect::Put { with_revision(object, revision) } else { object })
    }
}

/// Returns the revision of the transaction that makes the write visible.
async fn commit(shared: &Shared, write: &Write) -> Result<i64> {
    let keys = &shared.etcd.keys;
    let stamp = shared.stamp().await?;
    let key = keys.head(write.kind, write.new["metadata"]["name"].text());
    let mut commit = Transaction::new(shared, &stamp);
    let replaces = write.old.as_ref().map_or(0, |old| old.revision);
    commit.conditions.push(Compare::mod_revision(&*key, CompareOp::Equal, replaces));
    if let Some(other) = &write.provided {
        let key = keys.head(other.kind, other.name());
        commit.conditions.push(Compare::mod_revision(key, CompareOp::Equal, other.revision));
    }
    if let Some((group, revision)) = &write.known_group {
        commit.conditions.extend(group::has_gained_nothing(keys, group, *revision));
    }
    commit.touch_marker();

    let content = Content::of(write.kind, &write.new);
    let keeps_content = |old: &&Arc<Object>| Content::of(old.kind, &old.json) == content;
    let kept = write.old.as_ref().filter(|_| write.effect() == Effect::Put).filter(keeps_content);
    if let (Some(old), None) = (&write.old, kept) {
        commit.operations.push(delete_chunks(shared, old.content.id));
    }
    let mut _offer = None;
    match (write.effect(), kept) {
        (Effect::Put, Some(old)) => commit.put(key, record::encode_head(write.kind, &write.new, old.content)),
        (Effect::Put, None) => {
            let id = Uuid::new_v4();
            let chunks = blocking(content.size(), || content.encode(write.kind, id));
            let stored = ContentId { id, chunks: chunks.len() as u32 };
            let head = record::encode_head(write.kind, &write.new, stored);
            let bytes = head.len() + chunks.iter().map(Vec::len).sum::<usize>();
            if !shared.space.has_room_for(bytes) {
                return Err(Error::Full);
            }
            if bytes <= TRANSACTION_BYTES {
                (0..).zip(chunks).for_each(|(index, chunk)| commit.put(keys.chunk(id, index), chunk));
            } else {
                upload(shared, &stamp, id, chunks).await?;
                commit.conditions.push(not_swept(shared, id));
                commit.operations.push(TxnOp::delete(keys.upload(id), None));
            }
            commit.put(key, head);
            _offer = Some(Offer::new(shared, id, content));
        }
        _ => commit.operations.push(TxnOp::delete(key, None)),
    }

    let revision = commit.run().await?;
    // The write has succeeded whatever this says. Waiting lets the caller read it from the cache.
    let _ = shared.read_at(revision, |_| Ok(())).await;
    Ok(revision)
}

/// Sends content ahead of its head, to where nothing reads it yet.
async fn upload(shared: &Shared, stamp: &Stamp, id: Uuid, chunks: Vec<Vec<u8>>) -> Result<()> {
    let keys = &shared.etcd.keys;
    for (index, chunk) in chunks.into_iter().enumerate() {
        let mut step = Transaction::new(shared, stamp);
        step.conditions.extend((index > 0).then(|| not_swept(shared, id)));
        step.put(keys.upload(id), Vec::new());
        step.put(keys.chunk(id, index), chunk);
        if let Err(error) = step.run().await {
            // A full etcd cannot wait for the sweeper, and takes no transaction.
            if matches!(error, Error::Full) {
                shared.etcd.delete_prefix(&keys.chunks(id)).await.ok();
            }
            return Err(error);
        }
    }
    Ok(())
}

/// The sweeper deletes an upload's key with its chunks, so the key proves that all are there.
fn not_swept(shared: &Shared, id: Uuid) -> Compare {
    Compare::version(shared.etcd.keys.upload(id), CompareOp::Greater, 0)
}

pub(crate) fn delete_chunks(shared: &Shared, content: Uuid) -> TxnOp {
    TxnOp::delete(shared.etcd.keys.chunks(content), Some(DeleteOptions::new().with_prefix()))
}

/// Offers content to the feed for as long as it lives.
struct Offer<'a>(&'a Shared, Uuid);

impl<'a> Offer<'a> {
    fn new(shared: &'a Shared, id: Uuid, content: Content) -> Self {
        shared.committing.lock().insert(id, content);
        Self(shared, id)
    }
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        self.0.committing.lock().remove(&self.1);
    }
}
