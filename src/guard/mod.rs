//! The store guard, which keeps the server from serving the wrong etcd.
//!
//! Controllers on an empty, foreign or older etcd would install what was removed, and undo upgrades. The cluster
//! therefore holds a record of the store's identity and of a mark on its write counter, and a store that does not
//! match it is not served.

mod dependents;
mod mark;
mod record;
mod recover;
mod repair;
mod restore;

use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client};
use objectset_storage::{Guard, Inspector, Stamp, new_metric};
use parking_lot::Mutex;
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::time::Instant;

use self::{
    dependents::Census,
    record::{RECOVERING, Record},
};
pub use self::{mark::Mark, recover::Recovery};
use crate::{
    sealing::KeySecret,
    shadowed::{Shadowed, complaint},
};

/// How long a refusal stands that took a list of every kind to reach.
const CENSUS_INTERVAL: Duration = Duration::from_secs(30);
const REMEDY: &str = "point the server at the right etcd, `objectset-apiserver restore` a backup, or run `objectset-apiserver recover` to accept this one";

/// The [`Guard`] that admits an etcd only if it matches the cluster's record of the store, and its key is there.
/// A new installation may start with an empty one.
pub struct StoreGuard {
    client: Client,
    group: String,
    record: Record,
    keys: KeySecret,
    shadowed: Shadowed,
    last_census: Mutex<Option<(Instant, String)>>,
    refused: Gauge,
}

impl StoreGuard {
    /// Creates the guard for an API group, and registers its `store_refused` metric.
    pub fn new(client: Client, group: &str, shadowed: Shadowed, registry: &mut Registry) -> Self {
        let refused = new_metric(registry, "store_refused", "1 while the store guard refuses etcd's content");
        let record = Record::new(client.clone(), group);
        let keys = KeySecret::new(client.clone(), group);
        Self { client, group: group.into(), record, keys, shadowed, last_census: Mutex::new(None), refused }
    }

    /// The outer error means that no verdict could be reached.
    async fn judge(&self, etcd: &Inspector, seen: Option<&Stamp>) -> Result<Result<Stamp, String>> {
        let installation = namespace_uid(&self.client, self.client.default_namespace()).await?;
        let lacking_key = self.keys.unlock(etcd).await?;
        loop {
            // The record first: a mark that was read after the stamp could be ahead of a healthy store.
            let reading = self.record.read().await?;
            let stamp = etcd.stamp().await?;
            // Deleting our namespace deletes etcd's volumes, so nobody expects that store back.
            let is_of_other = reading.installation().is_some_and(|recorded| recorded != installation);
            let is_reinstalled = is_of_other && etcd.uids().await.is_ok_and(|all| all.is_empty());
            let mark = reading.mark().filter(|mark| !is_reinstalled || mark.identity == RECOVERING);
            let (stamp, mark) = match mark {
                Some(mut mark) => {
                    if let Some(seen) = seen.filter(|seen| is_behind(stamp.as_ref(), seen)) {
                        // Writes were lost. Other replicas, and this one after a restart, must know.
                        if self.record.raise(seen).await? {
                            mark.counter = mark.counter.max(seen.counter);
                        }
                    }
                    match compare(stamp, &mark) {
                        Ok(stamp) if reading.installation() != Some(&installation) => (stamp, mark),
                        Ok(stamp) => return Ok(lacking_key.map_or(Ok(stamp), Err)),
                        Err(why) => return Ok(Err(format!("{why} ({})", self.record))),
                    }
                }
                None if let Some(refusal) = lacking_key => return Ok(Err(refusal)),
                None => match (self.judge_unrecorded(etcd).await?, stamp) {
                    (Some(refusal), _) => return Ok(Err(refusal)),
                    (None, Some(stamp)) => (stamp.clone(), stamp),
                    (None, None) => {
                        let stamp = etcd.initialize(&self.keys.first_key().await?).await?;
                        (stamp.clone(), stamp)
                    }
                },
            };
            if self.record.swap(reading.for_installation(&installation), &mark).await? {
                return Ok(lacking_key.map_or(Ok(stamp), Err));
            }
        }
    }

    /// With no record to go by, an empty store is a new one. Any other must not be behind the cluster's objects.
    async fn judge_unrecorded(&self, etcd: &Inspector) -> Result<Option<String>> {
        // The census would release what the CRDs' objects own, and the store would be bound to the wrong group.
        let shadowed = self.shadowed.clone().wait_for(Option::is_some).await?.clone().unwrap_or_default();
        if !shadowed.is_empty() {
            return Ok(Some(complaint(&self.group, &shadowed)));
        }
        let last = self.last_census.lock().clone();
        if let Some((_, refusal)) = last.filter(|(at, _)| at.elapsed() < CENSUS_INTERVAL) {
            return Ok(Some(refusal));
        }
        let (mut census, uids) = (Census::take(&self.client, &self.group).await?, etcd.uids().await?);
        census.retain_dangling(&uids);
        if let Some(first) = census.dependents.first().filter(|_| !uids.is_empty()) {
            let count = census.dependents.len();
            let refusal = format!("etcd lacks the owners of {count} object(s), such as {first}; {REMEDY}");
            *self.last_census.lock() = Some((Instant::now(), refusal.clone()));
            return Ok(Some(refusal));
        }
        for gap in &census.gaps {
            tracing::warn!(gap, "accepting the store without a look at every kind");
        }
        census.release_unanchored(&self.client, &mut std::io::sink()).await.map(|()| None)
    }
}

/// The UID of a Namespace.
pub(crate) async fn namespace_uid(client: &Client, name: &str) -> Result<String> {
    let namespace = Api::<Namespace>::all(client.clone()).get_metadata(name).await;
    let namespace = namespace.with_context(|| format!("cannot read the namespace {name}"))?;
    Ok(namespace.metadata.uid.unwrap_or_default())
}

impl Guard for StoreGuard {
    fn admit<'a>(
        &'a self,
        etcd: &'a Inspector,
        seen: Option<&'a Stamp>,
    ) -> BoxFuture<'a, Result<Stamp, String>> {
        Box::pin(async move {
            let verdict = self.judge(etcd, seen).await.context("cannot verify the store");
            let verdict = verdict.map_err(|error| format!("{error:#}"))?;
            self.refused.set(verdict.is_err().into());
            verdict
        })
    }
}

fn is_behind(stamp: Option<&Stamp>, other: &Stamp) -> bool {
    stamp.is_some_and(|stamp| stamp.identity == other.identity && stamp.counter < other.counter)
}

/// Accepts the store that `mark` is about, at the mark or past it.
fn compare(stamp: Option<Stamp>, mark: &Stamp) -> Result<Stamp, String> {
    let Stamp { identity, counter } = mark;
    let problem = match stamp {
        _ if identity == RECOVERING => {
            let why =
                "`objectset-apiserver recover` or `restore` has not finished; if it stopped, run it again";
            return Err(why.into());
        }
        None => format!("etcd is empty, but the cluster depends on store {identity:?}"),
        Some(Stamp { identity: found, .. }) if found != *identity => {
            format!("etcd holds the foreign store {found:?}, but the cluster depends on {identity:?}")
        }
        Some(stamp) if stamp.counter < *counter => {
            format!("etcd is older than the cluster: it is at write {} of at least {counter}", stamp.counter)
        }
        Some(stamp) => return Ok(stamp),
    };
    Err(format!("{problem}; {REMEDY}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stamp(identity: &str, counter: i64) -> Stamp {
        Stamp { identity: identity.into(), counter }
    }

    #[test]
    fn only_the_recorded_store_at_or_past_the_mark_is_accepted() {
        let verdict = |found| compare(found, &stamp("a", 5));
        assert_eq!(verdict(Some(stamp("a", 5))), Ok(stamp("a", 5)));
        assert_eq!(verdict(Some(stamp("a", 9))), Ok(stamp("a", 9)));
        for (found, word) in
            [(None, "empty"), (Some(stamp("b", 9)), "foreign"), (Some(stamp("a", 4)), "older")]
        {
            let refusal = verdict(found).unwrap_err();
            assert!(refusal.contains(word) && refusal.contains("recover"), "{refusal}");
        }
    }

    #[test]
    fn no_store_is_accepted_during_a_recovery() {
        assert!(compare(Some(stamp("a", 5)), &stamp(RECOVERING, 0)).unwrap_err().contains("not finished"));
    }
}
