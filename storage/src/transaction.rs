//! Transactions that take effect once, although etcd's answer may be lost.
//!
//! Each leaves a receipt, and holds only while the fence is where its sender saw it. A sender that gets no
//! answer moves the fence, so that the transaction cannot commit later, and then looks for the receipt.

use etcd_client::{Compare, CompareOp, GetOptions, PutOptions, Txn, TxnOp, TxnResponse};
use uuid::Uuid;

use crate::{Error, Result, Sealing, Stamp, store::Shared};

/// How often a transaction is sent that is known not to have committed.
const ATTEMPTS: usize = 3;

/// Conditions and operations, for one store.
#[derive(Clone)]
pub(crate) struct Transaction<'a> {
    shared: &'a Shared,
    stamp: &'a Stamp,
    pub conditions: Vec<Compare>,
    pub operations: Vec<TxnOp>,
}

impl<'a> Transaction<'a> {
    /// A transaction that cannot land in a store which was wiped or restored since `stamp`, or has changed its key.
    pub fn new(shared: &'a Shared, stamp: &'a Stamp, sealing: &Sealing) -> Self {
        let mut transaction = Self::under_any_key(shared, stamp);
        transaction.conditions.push(sealing.still_holds(&shared.etcd.keys));
        transaction
    }

    fn under_any_key(shared: &'a Shared, stamp: &'a Stamp) -> Self {
        let marker = shared.etcd.keys.marker();
        let conditions = vec![
            Compare::value(&*marker, CompareOp::Equal, &*stamp.identity),
            Compare::version(&*marker, CompareOp::Greater, stamp.counter - 1),
        ];
        Self { shared, stamp, conditions, operations: Vec::new() }
    }

    pub fn put(&mut self, key: String, value: Vec<u8>) {
        self.shared.etcd.metrics.written_bytes.inc_by(value.len() as u64);
        self.shared.space.take(value.len());
        self.operations.push(TxnOp::put(key, value, None));
    }

    /// Counts the transaction as a write, which readers then wait for.
    pub fn touch_marker(&mut self) {
        let keep_value = PutOptions::new().with_ignore_value();
        self.operations.push(TxnOp::put(self.shared.etcd.keys.marker(), "", Some(keep_value)));
    }

    /// Commits, and returns the revision. Fails with [`Error::Overtaken`] if a condition does not hold.
    pub async fn run(self) -> Result<i64> {
        let (shared, keys) = (self.shared, &self.shared.etcd.keys);
        let mut attempt = 0;
        loop {
            attempt += 1;
            let (id, seen, mut sent) = (Uuid::new_v4(), shared.cache.read().revision, self.clone());
            sent.conditions.push(Compare::mod_revision(keys.fence(), CompareOp::Less, seen + 1));
            sent.put(keys.receipt(id), id.into());
            let error = match sent.send().await {
                Ok(response) => return revision(&response),
                Err(error) => error,
            };
            // etcd may also commit a transaction and then answer that it is full.
            let is_full = matches!(error, Error::Full);
            if !is_full && self.move_fence().await.is_err() {
                return Err(error);
            }
            let unknown = |cause| Error::Unavailable(format!("the write's outcome is unknown: {cause}"));
            match self.find_receipt(id, seen).await.map_err(unknown)? {
                Some(revision) => return Ok(revision),
                None if is_full || attempt == ATTEMPTS => return Err(error),
                None => {}
            }
        }
    }

    async fn send(self) -> Result<TxnResponse> {
        self.shared.etcd.txn(Txn::new().when(self.conditions).and_then(self.operations)).await
    }

    /// Fails every transaction that is on its way, of any replica.
    async fn move_fence(&self) -> Result<()> {
        let (etcd, mut fence) = (&self.shared.etcd, Self::under_any_key(self.shared, self.stamp));
        fence.touch_marker();
        fence.put(etcd.keys.fence(), Vec::new());
        let moved = revision(&etcd.through_failover(|| fence.clone().send()).await?)?;
        self.shared.reach(moved, |_| Ok(())).await
    }

    /// The revision after `seen` at which the transaction `id` has committed, if it has.
    async fn find_receipt(&self, id: Uuid, seen: i64) -> Result<Option<i64>> {
        let (etcd, mut at) = (&self.shared.etcd, 0);
        loop {
            match etcd.get(&etcd.keys.receipt(id), GetOptions::new(), at).await?.kvs().first() {
                Some(receipt) if receipt.value() == id.as_bytes() => return Ok(Some(receipt.mod_revision())),
                Some(later) if later.mod_revision() > seen + 1 => at = later.mod_revision() - 1,
                _ => return Ok(None),
            }
        }
    }
}

fn revision(response: &TxnResponse) -> Result<i64> {
    response.header().filter(|_| response.succeeded()).map(|header| header.revision()).ok_or(Error::Overtaken)
}
