//! Compacting etcd's history, sweeping the chunks of writes that never committed, and defragmenting.
//!
//! Each pass acts on what the one before it saw, so history and uploads get at least one interval.
//! Replicas need no agreement: their passes do no harm to each other.

use std::{sync::Arc, time::Duration};

use etcd_client::{CompactionOptions, Compare, CompareOp, GetOptions, Txn, TxnOp};

use crate::{
    Result,
    commit::delete_chunks,
    defragmentation::{self, Urgency},
    store::Shared,
};

/// What a pass saw.
#[derive(Clone, Copy)]
struct Sighting {
    epoch: u64,
    /// The last write, which lists are served at and which must stay readable.
    written: i64,
    /// etcd's own revision, which uploads move as well.
    current: i64,
}

/// Compacts etcd and sweeps idle uploads every `interval`, for ever. With no interval it returns at once.
pub(crate) async fn run(shared: Arc<Shared>, interval: Option<Duration>) {
    let Some(interval) = interval else { return };
    let mut previous = None;
    loop {
        tokio::time::sleep(interval).await;
        match pass(&shared, previous).await {
            Ok(sighting) => previous = Some(sighting),
            Err(error) => tracing::warn!(%error, "etcd was not compacted"),
        }
    }
}

async fn pass(shared: &Shared, previous: Option<Sighting>) -> Result<Sighting> {
    let etcd = &shared.etcd;
    let (epoch, written) = shared.read_at(0, |cache| Ok((cache.epoch, cache.revision))).await?;
    let uploads = etcd.get(&etcd.keys.uploads(), GetOptions::new().with_prefix(), 0).await?;
    let sighting =
        Sighting { epoch, written, current: uploads.header().map_or(0, |header| header.revision()) };
    let Some(previous) = previous.filter(|previous| previous.epoch == epoch) else { return Ok(sighting) };

    etcd.compact(previous.written, CompactionOptions::new()).await?;
    for upload in uploads.kvs().iter().filter(|upload| upload.mod_revision() <= previous.current) {
        let Some(id) = upload.key_str().ok().and_then(|key| key.rsplit('/').next()?.parse().ok()) else {
            continue;
        };
        let idle = Compare::mod_revision(upload.key(), CompareOp::Equal, upload.mod_revision());
        let sweep = [TxnOp::delete(upload.key(), None), delete_chunks(shared, id)];
        etcd.txn(Txn::new().when([idle]).and_then(sweep)).await?;
    }
    if let Err(error) = defragmentation::run(etcd, Urgency::Routine).await {
        tracing::warn!(%error, "etcd was not defragmented");
    }
    Ok(sighting)
}
