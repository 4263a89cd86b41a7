//! The Secrets in which replicas share authorities. They are read through the API, never mounted.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Api, api::ObjectMeta};
use objectset_openapi::keys;
use time::OffsetDateTime;

use super::{Authority, Identity};

/// A Secret of type `kubernetes.io/tls` as it was read. A write fails if it has changed since.
pub(super) struct TlsSecret<'a> {
    api: &'a Api<Secret>,
    name: &'a str,
    found: Option<Secret>,
}

impl<'a> TlsSecret<'a> {
    /// Reads the Secret `name`, which need not exist yet.
    pub async fn read(api: &'a Api<Secret>, name: &'a str) -> Result<Self> {
        let found = api.get_opt(name).await.with_context(|| format!("cannot read Secret {name}"))?;
        Ok(Self { api, name, found })
    }

    /// The value under `key` in the Secret's `data`, if it is there and is UTF-8.
    pub fn text(&self, key: &str) -> Option<&str> {
        str::from_utf8(&self.found.as_ref()?.data.as_ref()?.get(key)?.0).ok()
    }

    /// The value of one of the Secret's annotations.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        keys::annotation(&self.found.as_ref()?.metadata, key)
    }

    /// The certificate and key in `tls.crt` and `tls.key`, if both are there.
    pub fn identity(&self) -> Option<Identity> {
        Some(Identity { certificate: self.text("tls.crt")?.into(), key: self.text("tls.key")?.into() })
    }

    /// Creates or updates the Secret with `identity` and `ca` as its whole data, and adds `annotations`.
    pub async fn write(self, identity: &Identity, ca: &str, annotations: &[(&str, &str)]) -> Result<()> {
        let exists = self.found.is_some();
        let mut secret = self.found.unwrap_or_else(|| Secret {
            metadata: ObjectMeta { name: Some(self.name.into()), ..Default::default() },
            type_: Some("kubernetes.io/tls".into()),
            ..Default::default()
        });
        let data = [("tls.crt", identity.certificate.as_str()), ("tls.key", &identity.key), ("ca.crt", ca)];
        secret.data = Some(BTreeMap::from(data.map(|(key, text)| (key.into(), ByteString(text.into())))));
        let annotations = annotations.iter().map(|&(key, value)| (key.into(), value.into()));
        secret.metadata.annotations.get_or_insert_default().extend(annotations);
        let written = match exists {
            true => self.api.replace(self.name, &Default::default(), &secret).await,
            false => self.api.create(&Default::default(), &secret).await,
        };
        written.with_context(|| format!("cannot write Secret {}", self.name))?;
        tracing::info!(secret = self.name, "issued a certificate");
        Ok(())
    }
}

/// Returns the authority in the Secret `name`. A missing one is made, and one due for renewal is replaced.
pub(super) async fn authority(api: &Api<Secret>, name: &str, lifetime: Duration) -> Result<Authority> {
    let secret = TlsSecret::read(api, name).await?;
    if secret.found.is_some() {
        let stored = secret.identity().context("it lacks tls.crt or tls.key").and_then(Authority::load);
        let stored =
            stored.with_context(|| format!("Secret {name} is damaged; delete it to get a new one"))?;
        if OffsetDateTime::now_utc() < stored.validity.renewal() {
            return Ok(stored);
        }
    }
    let authority = Authority::generate(name, lifetime)?;
    secret.write(&authority.identity, authority.certificate(), &[]).await?;
    Ok(authority)
}

/// Sleeps until the first of `deadlines` that is later than `after`, but an hour at most: timers stand still
/// while a machine is suspended.
pub(super) async fn sleep_until_next(
    deadlines: impl IntoIterator<Item = OffsetDateTime>,
    after: OffsetDateTime,
) {
    const LONGEST: Duration = Duration::from_secs(3600);
    let next = deadlines.into_iter().filter(|deadline| *deadline > after).min();
    let left = next.map_or(LONGEST, |next| (next - OffsetDateTime::now_utc()).try_into().unwrap_or_default());
    tokio::time::sleep(left.min(LONGEST)).await;
}
