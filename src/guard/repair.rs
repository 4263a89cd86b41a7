//! The steps that `recover` and `restore` share.
//!
//! The record blocks every replica from the first step to the last, and each step can be repeated, so
//! an interrupted command is simply run again.

use std::{
    collections::{HashMap, HashSet},
    io::Write as Output,
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, anyhow, bail};
use futures::future::BoxFuture;
use kube::Client;
use objectset_openapi::{
    keys,
    v1::{ClusterObjectDeployment, ClusterObjectSet, Kind},
};
use objectset_storage::{
    Config, Detail, Freshness, Guard, Head, HeadRange, Inspector, Part, Stamp, Store, Submission, Write,
    json::Json,
};
use prometheus_client::registry::Registry;
use tokio::sync::SetOnce;

use super::{
    dependents::Census,
    record::{RECOVERING, Record},
};
use crate::sealing::KeySecret;

/// How long etcd may take to answer, and the store to load.
const PATIENCE: Duration = Duration::from_secs(60);

/// Access to a store that the cluster need not accept.
pub(super) struct Repair<'a> {
    client: &'a Client,
    gate: Gate,
    keys: KeySecret,
    pub record: Record,
    pub etcd: Inspector,
    /// It serves once it is [opened](Self::open_store).
    pub store: Store,
}

impl<'a> Repair<'a> {
    /// Connects, and changes no record. It fails if the store needs a key that is not there.
    pub async fn begin(client: &'a Client, config: Config) -> Result<Self> {
        let (record, gate) = (Record::new(client.clone(), &config.group), Gate::default());
        let keys = KeySecret::new(client.clone(), &config.group);
        let store = Store::open(config, gate.clone(), &mut Registry::default()).await?;
        let etcd = once_connected(&store, gate.etcd.wait()).await?.clone();
        if let Some(refusal) = keys.unlock(&etcd).await? {
            bail!(refusal);
        }
        Ok(Self { client, gate, keys, record, etcd, store })
    }

    /// Takes the store from every replica, and loads it here.
    pub async fn open_store(&self) -> Result<()> {
        self.record.overwrite(&Stamp { identity: RECOVERING.into(), counter: 0 }).await?;
        let is_new = self.etcd.stamp().await?.is_none();
        let first_key = if is_new { Some(self.keys.first_key().await?) } else { None };
        // A new identity keeps snapshots of the abandoned history from ever passing for this store.
        self.gate.stamp.set(self.etcd.renew(first_key.as_ref()).await?)?;
        once_connected(&self.store, loaded(&self.store)).await
    }

    /// Pauses the groups that have lost a revision and those that `is_held`, so that no earlier revision
    /// touches what a lost one installed. It must come first: the `dangling` references may be the only trace.
    pub async fn hold_groups(
        &self,
        dangling: &Census,
        is_held: impl Fn(&str) -> bool,
        out: &mut impl Output,
    ) -> Result<()> {
        let store = &self.store;
        let list = async |kind| {
            let heads = store.heads(kind, Freshness::Latest, &HeadRange::ALL).await?.objects;
            heads.iter().try_for_each(|head| head.require_intact()).map(|()| heads)
        };
        let sets = list(ClusterObjectSet::INFO).await?;
        let highest = highest_revisions(sets.iter().map(|set| set.json()));
        let outdated = dangling.groups_ahead_of(|group| highest.get(group).copied());
        let is_held = |group: &str| is_held(group) || outdated.contains(group);
        let pause = |object: &mut Json| object.set(&["metadata", "annotations", keys::PAUSED], "true");
        let deployments = list(ClusterObjectDeployment::INFO).await?;
        for deployment in deployments.iter().filter(|deployment| is_held(deployment.name())) {
            edit(store, deployment, pause).await?;
            writeln!(out, "Paused ClusterObjectDeployment {}", deployment.name())?;
        }
        let uids: HashSet<_> = deployments.iter().map(|it| it.summary()["metadata"]["uid"].text()).collect();
        for set in sets.iter().filter(|set| is_held(set.summary()["spec"]["group"].text())) {
            let (name, json) = (set.name(), set.json());
            let (metadata, spec) = (&json["metadata"], &json["spec"]);
            if !metadata["ownerReferences"].items().iter().any(|owner| uids.contains(owner["uid"].text())) {
                edit(store, set, pause).await?;
                writeln!(out, "Paused ClusterObjectSet {name}")?;
            } else if spec["lifecycleState"].text() == "Active" && outdated.contains(spec["group"].text()) {
                // On resuming it would race the deployment's next revision for the objects. Its teardown
                // spares whatever the deployment's template declares.
                edit(store, set, |set| set.set(&["spec", "lifecycleState"], "Archived")).await?;
                writeln!(out, "Archived ClusterObjectSet {name}, which a lost revision had replaced")?;
            }
        }
        Ok(())
    }

    /// Removes the `dangling` references that would cost their objects, and has the cluster accept the store.
    pub async fn finish(&self, dangling: &Census, out: &mut impl Output) -> Result<()> {
        dangling.release_unanchored(self.client, out).await?;
        self.record.overwrite(&self.etcd.stamp().await?.context("etcd was wiped meanwhile")?).await
    }
}

/// The highest revision in each group, among these sets.
pub(super) fn highest_revisions(sets: impl Iterator<Item = Json>) -> HashMap<String, i64> {
    let mut highest = HashMap::new();
    for set in sets {
        let known = highest.entry(set["spec"]["group"].text().into()).or_default();
        *known = set["spec"]["revision"].as_i64().unwrap_or(0).max(*known);
    }
    highest
}

/// The guard of a repair: it lends out the store, and admits it once it has been renewed.
#[derive(Clone, Default)]
struct Gate {
    etcd: Arc<SetOnce<Inspector>>,
    stamp: Arc<SetOnce<Stamp>>,
}

impl Guard for Gate {
    fn admit<'a>(
        &'a self,
        etcd: &'a Inspector,
        _: Option<&'a Stamp>,
    ) -> BoxFuture<'a, Result<Stamp, String>> {
        self.etcd.set(etcd.clone()).ok();
        Box::pin(async { Ok(self.stamp.wait().await.clone()) })
    }
}

async fn once_connected<T>(store: &Store, step: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(PATIENCE, step).await.map_err(|_| anyhow!(store.problem().unwrap_or_default()))
}

async fn loaded(store: &Store) {
    while store.problem().is_some() {
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// Passes the storage rules, but not admission: a webhook that is down must not block a recovery.
async fn edit(store: &Store, head: &Arc<Head>, change: impl FnOnce(&mut Json)) -> Result<()> {
    let object = &store.object(head, head.revision(), Detail::Whole).await?;
    let mut json = object.json().clone();
    change(&mut json);
    let commit = async {
        let (submission, _) = Submission::new(object.kind(), &json, object.json())?;
        store.commit(&Write::update(object, submission, Part::Main)?).await
    };
    commit.await.map(drop).with_context(|| format!("cannot change {} {}", object.kind().kind, object.name()))
}
