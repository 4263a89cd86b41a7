//! The task that keeps the store under the Secret's newest key.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::Client;
use objectset_storage::{Store, new_metric};
use prometheus_client::{metrics::gauge::Gauge, registry::Registry};
use tokio::{sync::watch, time::timeout};

use super::{KeySecret, StoreKeys, replicas::find_other_release, secret::key_name};

/// How soon it looks again while there is work left.
const RETRY_DELAY: Duration = Duration::from_secs(1);
/// How soon it does otherwise. A rewriting that fails reads the whole store again, so its delay doubles up to this.
const REST: Duration = Duration::from_secs(30);

/// Passes changes of the Secret on to the store, and has its records sealed anew when that is due.
pub(crate) struct Keeper {
    client: Client,
    secret: KeySecret,
    store: Store,
    /// The Service that the replicas stand behind.
    service: String,
    sealed: Gauge,
}

impl Keeper {
    pub fn new(client: Client, group: &str, service: &str, store: Store, registry: &mut Registry) -> Self {
        let sealed =
            new_metric(registry, "store_sealed", "1 while every record is sealed with the newest key");
        Self { secret: KeySecret::new(client.clone(), group), client, store, service: service.into(), sealed }
    }

    /// Runs for ever. It begins to rewrite records only while `is_in_charge`, which spares the replicas doing so all at once.
    pub async fn run(self, is_in_charge: impl Fn() -> bool) {
        let changes = self.secret.watch();
        tokio::join!(self.offer_keys(changes.clone()), self.keep_sealed(changes, is_in_charge));
    }

    async fn offer_keys<T>(&self, mut changes: watch::Receiver<T>) {
        while changes.changed().await.is_ok() {
            match self.secret.read().await {
                Ok(keys) => self.store.offer_keys(&keys.all()),
                Err(_) => {
                    tokio::time::sleep(RETRY_DELAY).await;
                    changes.mark_changed();
                }
            }
        }
    }

    async fn keep_sealed<T>(&self, mut changes: watch::Receiver<T>, is_in_charge: impl Fn() -> bool) {
        let (mut logged, mut delay) = (String::new(), RETRY_DELAY);
        loop {
            let outcome = match self.store.problem() {
                Some(_) => Ok(false),
                None => self.look(is_in_charge()).await,
            };
            let complaint = outcome.as_ref().err().map(|error| format!("{error:#}")).unwrap_or_default();
            if complaint != logged && !complaint.is_empty() {
                tracing::warn!(reason = complaint, "the records are not all sealed with the newest key yet");
            }
            logged = complaint;
            let has_failed = outcome.as_ref().is_err_and(|error| error.is::<objectset_storage::Error>());
            delay = if has_failed { REST.min(delay * 2) } else { RETRY_DELAY };
            timeout(if matches!(outcome, Ok(true)) { REST } else { delay }, changes.changed()).await.ok();
        }
    }

    /// Does what is due. Returns whether nothing is left.
    async fn look(&self, is_in_charge: bool) -> Result<bool> {
        // The store first: a key that it uses is in any later reading of the Secret, and is never newer than the newest there.
        let (sealing, keys) = (self.store.sealing().await?, self.secret.read().await?);
        if sealing.missing_from(&keys.all()).is_some() {
            self.store.offer_keys(&keys.all());
            return Ok(false);
        }
        let newest = keys.newest().and_then(|number| Some((number, keys.key(number)?)));
        if let Some((number, key)) = &newest
            && self.store.is_sealed_with(key).await?
        {
            self.sealed.set(1);
            if keys.sealed_with() != Some(*number) {
                self.note(Some(*number), &keys).await?;
            }
            return Ok(true);
        }
        self.sealed.set(0);
        if !is_in_charge {
            return Ok(false);
        }
        if self.store.has_clear_records().await?
            && let Some(pod) = find_other_release(&self.client, &self.service).await?
        {
            anyhow::bail!("the pod {pod} runs another image, and may not be able to read them");
        }
        let Some((number, key)) = newest else { return self.secret.first_key().await.map(|_| false) };
        self.note(None, &keys).await?;
        tracing::info!(key = key_name(number), "sealing the records");
        self.store.reseal(&sealing, &key).await.context("cannot rewrite them")?;
        tracing::info!(key = key_name(number), "every record is sealed");
        Box::pin(self.look(is_in_charge)).await
    }

    /// Notes which key the records are all sealed with, unless the Secret has changed since it was `seen`.
    async fn note(&self, number: Option<u32>, seen: &StoreKeys) -> Result<()> {
        self.secret.edit(|keys| Ok((keys == seen).then(|| keys.note_sealed_with(number)))).await.map(drop)
    }
}
