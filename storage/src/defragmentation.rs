//! Shrinks the files of etcd's members, one at a time: a member answers nothing meanwhile.

use std::time::Duration;

use etcd_client::{Client, Compare, CompareOp, PutOptions, StatusResponse, Txn, TxnOp};

use crate::{
    Error, Result,
    etcd::{Etcd, Member, READ_TIMEOUT, WRITE_TIMEOUT},
};

/// How long one member may take.
const TIMEOUT: Duration = Duration::from_secs(120);
/// The least gain for which a member is disturbed as a routine.
const WORTHWHILE_BYTES: i64 = 8 << 20;

/// Why members are defragmented.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Urgency {
    /// As a routine, if most of a file is unused.
    Routine,
    /// Writes are being refused.
    Shortage,
    /// etcd takes no write at all, and so no lock either.
    Alarm,
    /// Unused pages hold what must not stay on any disk, so no lock may put it off.
    Erasure,
}

/// Defragments the members that need it. Short of an alarm, it does so only while all are there. A routine
/// or a shortage is left to a replica that is at it already.
pub(crate) async fn run(etcd: &Etcd, urgency: Urgency) -> Result<()> {
    let mut due = Vec::new();
    for member in etcd.members().await? {
        match status(&member).await {
            Ok(status) if urgency != Urgency::Routine || is_fragmented(&status) => due.push(member),
            Err(why) if urgency != Urgency::Alarm => return Err(Error::Unavailable(why)),
            Ok(_) | Err(_) => {}
        }
    }
    if due.is_empty() || matches!(urgency, Urgency::Alarm | Urgency::Erasure) {
        return defragment(&due).await;
    }
    let seconds = (TIMEOUT.as_secs() * due.len() as u64) as i64;
    let grant = |mut client: Client| async move { client.lease_grant(seconds, None).await };
    let (lease, key) = (etcd.call("lease", WRITE_TIMEOUT, 0, grant).await?.id(), etcd.keys.defragmenting());
    let is_free = Compare::version(&*key, CompareOp::Equal, 0);
    let take = TxnOp::put(key, "", Some(PutOptions::new().with_lease(lease)));
    let lock = Txn::new().when([is_free]).and_then([take]);
    let outcome =
        async { defragment(if etcd.txn(lock).await?.succeeded() { &due } else { &[] }).await }.await;
    let revoke = |mut client: Client| async move { client.lease_revoke(lease).await };
    etcd.call("lease", WRITE_TIMEOUT, 0, revoke).await?;
    outcome
}

/// What the data of each member takes. It fails unless all answer.
pub(crate) async fn used_bytes(etcd: &Etcd) -> Result<Vec<i64>> {
    let mut used = Vec::new();
    for member in etcd.members().await? {
        used.push(status(&member).await.map_err(Error::Unavailable)?.raft_used_db_size());
    }
    Ok(used)
}

async fn status(member: &Member) -> Result<StatusResponse, String> {
    member.ask(READ_TIMEOUT, |mut client| async move { client.status().await }).await
}

fn is_fragmented(status: &StatusResponse) -> bool {
    let used = status.raft_used_db_size();
    status.db_size() - used > used.max(WORTHWHILE_BYTES)
}

async fn defragment(members: &[Member]) -> Result<()> {
    for member in members {
        let defragment = |mut client: Client| async move { client.defragment().await };
        member.ask(TIMEOUT, defragment).await.map_err(Error::Unavailable)?;
        tracing::info!(member = member.endpoint, "defragmented etcd");
    }
    Ok(())
}
