//! Turning a checked write into etcd transactions.

use std::sync::Arc;

use etcd_client::{Compare, CompareOp, DeleteOptions, TxnOp};
use uuid::Uuid;

use crate::{
    Effect, Error, Head, Object, Result, Sealing, Stamp, Store, Write, blocking, group,
    json::Json,
    object::with_revision,
    record::{self, CHUNK_BYTES, Content, ContentId},
    seal::seal,
    store::Shared,
    transaction::Transaction,
};

/// What one transaction may carry. etcd's default limit is 1.5 MiB, keys and framing included.
pub(crate) const TRANSACTION_BYTES: usize = 1_400 << 10;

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
    let sealing = shared.cache.read().sealing.clone();
    let sealing_key = sealing.key.map(|id| shared.etcd.keyring.get(id).expect("the feed has checked it"));
    let sealed = |place: &str, payload: &[u8]| seal(sealing_key.as_ref(), place.as_bytes(), payload, None);
    let key = keys.head(write.kind, write.new["metadata"]["name"].text());
    let sealed_head = |content| sealed(&key, &record::encode_head(write.kind, &write.new, content));
    let mut commit = Transaction::new(shared, &stamp, &sealing);
    let replaces = write.old.as_ref().map_or(0, |old| stored_at(shared, old));
    commit.conditions.push(Compare::mod_revision(&*key, CompareOp::Equal, replaces));
    if let Some(other) = &write.provided {
        let key = keys.head(other.kind, other.name());
        commit.conditions.push(Compare::mod_revision(key, CompareOp::Equal, stored_at(shared, other)));
    }
    for (group, revision) in &write.known_groups {
        commit.conditions.extend(group::has_gained_nothing(keys, group, *revision));
    }
    commit.touch_marker();

    let content = Content::of(write.kind, &write.new);
    let keeps_content =
        |old: &&Arc<Object>| Content::of(old.kind, &old.json) == content && !is_stray(shared, old, &sealing);
    let kept = write.old.as_ref().filter(|_| write.effect() == Effect::Put).filter(keeps_content);
    if let (Some(old), None) = (&write.old, kept) {
        commit.operations.push(delete_chunks(shared, old.content.id));
    }
    let mut _offer = None;
    match (write.effect(), kept) {
        (Effect::Put, Some(old)) => commit.put(key.clone(), sealed_head(old.content)),
        (Effect::Put, None) => {
            let id = Uuid::new_v4();
            let chunks: Vec<_> = blocking(content.size(), || {
                let frame = content.encode(write.kind, id);
                (0..)
                    .zip(frame.chunks(CHUNK_BYTES))
                    .map(|(index, it)| sealed(&keys.chunk(id, index), it))
                    .collect()
            });
            let head = sealed_head(ContentId { id, chunks: chunks.len() as u32 });
            let bytes = head.len() + chunks.iter().map(Vec::len).sum::<usize>();
            if !shared.space.has_room_for(bytes) {
                return Err(Error::Full);
            }
            if bytes <= TRANSACTION_BYTES {
                (0..).zip(chunks).for_each(|(index, chunk)| commit.put(keys.chunk(id, index), chunk));
            } else {
                upload(shared, &stamp, &sealing, id, chunks).await?;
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

/// The revision that etcd has for the head of this version, as long as the version is current.
fn stored_at(shared: &Shared, object: &Object) -> i64 {
    current_head(shared, object).map_or(object.revision, |head| head.stored_at)
}

/// Whether an older release has written it in clear after the migration. Only its head tells so, so its content must not
/// outlast that.
fn is_stray(shared: &Shared, object: &Object, sealing: &Sealing) -> bool {
    let is_migrated = sealing.key.is_some() && !sealing.earlier.contains(&None);
    is_migrated && current_head(shared, object).is_some_and(|head| head.is_clear)
}

fn current_head(shared: &Shared, object: &Object) -> Option<Arc<Head>> {
    let head = shared.cache.read().get(object.kind, object.name())?.head().clone();
    (head.revision == object.revision).then_some(head)
}

/// Sends content ahead of its head, to where nothing reads it yet.
async fn upload(
    shared: &Shared,
    stamp: &Stamp,
    sealing: &Sealing,
    id: Uuid,
    chunks: Vec<Vec<u8>>,
) -> Result<()> {
    let keys = &shared.etcd.keys;
    for (index, chunk) in chunks.into_iter().enumerate() {
        let mut step = Transaction::new(shared, stamp, sealing);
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
