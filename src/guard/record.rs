//! The cluster's record of which store it depends on, and how far that store had come.

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use objectset_storage::Stamp;

/// Not our own namespace, so that the record outlives an uninstall.
const NAMESPACE: &str = "kube-system";
/// The record's key for the UID of the namespace that the server runs in, which a new installation makes anew.
const INSTALLATION: &str = "installation";
/// The identity that the record holds while `recover` works. No store has it.
pub(super) const RECOVERING: &str = "recovering";

/// The ConfigMap in `kube-system` that holds the mark: the store's identity and its least write counter.
#[derive(Clone)]
pub(super) struct Record {
    api: Api<ConfigMap>,
    name: String,
}

/// The record as it was read, or its absence.
pub(super) struct Reading(Option<ConfigMap>);

impl Record {
    /// Addresses the ConfigMap `objectset-store.<group>`, without reading it.
    pub fn new(client: Client, group: &str) -> Self {
        Self { api: Api::namespaced(client, NAMESPACE), name: format!("objectset-store.{group}") }
    }

    /// Reads the ConfigMap, which need not exist.
    pub async fn read(&self) -> Result<Reading> {
        Ok(Reading(self.api.get_opt(&self.name).await.with_context(|| format!("cannot read {self}"))?))
    }

    /// Writes `mark` if the record is still as in `reading`. False if somebody else wrote first.
    pub async fn swap(&self, reading: Reading, mark: &Stamp) -> Result<bool> {
        let mut record = reading.0.unwrap_or_default();
        let exists = record.metadata.resource_version.is_some();
        record.metadata.name = Some(self.name.clone());
        let data = record.data.get_or_insert_default();
        data.extend([
            ("identity".into(), mark.identity.clone()),
            ("counter".into(), mark.counter.to_string()),
        ]);
        let written = match exists {
            true => self.api.replace(&self.name, &Default::default(), &record).await,
            false => self.api.create(&Default::default(), &record).await,
        };
        match written {
            Ok(_) => Ok(true),
            Err(kube::Error::Api(status)) if status.code == 409 => Ok(false),
            Err(error) => Err(error).with_context(|| format!("cannot write {self}")),
        }
    }

    /// Raises the mark to `stamp`, and never lowers it. False if the record is about another store.
    pub async fn raise(&self, stamp: &Stamp) -> Result<bool> {
        loop {
            let reading = self.read().await?;
            match reading.mark() {
                Some(mark) if mark.identity != stamp.identity => return Ok(false),
                Some(mark) if mark.counter >= stamp.counter => return Ok(true),
                _ if self.swap(reading, stamp).await? => return Ok(true),
                _ => {}
            }
        }
    }

    /// Writes `mark` whatever the record holds, and retries on a conflict.
    pub async fn overwrite(&self, mark: &Stamp) -> Result<()> {
        while !self.swap(self.read().await?, mark).await? {}
        Ok(())
    }
}

impl Reading {
    /// The installation that last accepted a store.
    pub fn installation(&self) -> Option<&str> {
        self.0.as_ref()?.data.as_ref()?.get(INSTALLATION).map(String::as_str)
    }

    /// Has the next [swap](Record::swap) name this installation.
    pub fn for_installation(mut self, installation: &str) -> Self {
        let data = self.0.get_or_insert_default().data.get_or_insert_default();
        data.insert(INSTALLATION.into(), installation.into());
        self
    }

    /// The recorded mark, or `None` with no record. A damaged record gives a mark that no store reaches.
    pub fn mark(&self) -> Option<Stamp> {
        let data = &self.0.as_ref()?.data;
        let field = |key| data.as_ref()?.get(key);
        Some(Stamp {
            identity: field("identity").cloned().unwrap_or_default(),
            counter: field("counter").and_then(|counter| counter.parse().ok()).unwrap_or(i64::MAX),
        })
    }
}

impl std::fmt::Display for Record {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(formatter, "ConfigMap {NAMESPACE}/{}", self.name)
    }
}
