//! The serving certificate, which the server presents to its callers.
//!
//! Replicas share an authority in a Secret, and each signs a certificate of its own, in memory. A new
//! authority joins the old one in the APIService's `caBundle` first. Replicas switch to it a little
//! later, and later still the old one leaves the bundle, so no handshake fails on the way.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::{
    ByteString, api::core::v1::Secret, kube_aggregator::pkg::apis::apiregistration::v1::APIService,
};
use kube::{Api, Client, api::Patch};
use objectset_openapi::VERSION;
use rustls::sign::CertifiedKey;
use serde_json::json;
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{
    Authority, Identity, Source, authority::Validity, certified_key, files::IdentityFiles,
    first_from_cluster, follow, secret,
};
use crate::{
    mirror::{Mirror, mirror_one},
    registration::leads_to,
};

const AUTHORITY_SECRET: &str = "objectset-apiserver-ca";
const LONGEST_OVERLAP: Duration = Duration::from_secs(600);

/// Reads the serving certificate and its key from files, and again when they change.
pub async fn serving_from_files(
    certificate: PathBuf,
    key: PathBuf,
) -> Result<watch::Receiver<Arc<CertifiedKey>>> {
    let files = IdentityFiles { certificate, key };
    let first = files.read().await?;
    follow(files, first, certified_key)
}

impl Source for IdentityFiles {
    type Credentials = Identity;

    async fn current(&mut self) -> Result<Identity> {
        self.read().await
    }
}

/// Issues the certificate for `service` in the client's default namespace, retrying until that succeeds, and
/// renews it in the background. The APIService of the API `group` gets the `caBundle`. Each authority lasts
/// for `lifetime`, and with it the certificates that it signs.
pub async fn issue_for_serving(
    client: &Client,
    group: &str,
    service: &str,
    lifetime: Duration,
) -> Result<watch::Receiver<Arc<CertifiedKey>>> {
    let (secrets, api_services) = (Api::default_namespaced(client.clone()), Api::all(client.clone()));
    let api_service = format!("{VERSION}.{group}");
    let mut source = Issued {
        changes: [
            mirror_one(secrets.clone(), AUTHORITY_SECRET),
            mirror_one(api_services.clone(), &api_service),
        ],
        namespace: client.default_namespace().into(),
        service: service.into(),
        lifetime,
        signed: None,
        deadlines: Vec::new(),
        checked: OffsetDateTime::now_utc(),
        secrets,
        api_services,
        api_service,
    };
    let first = first_from_cluster(&mut source).await;
    follow(source, first, certified_key)
}

struct Issued {
    secrets: Api<Secret>,
    api_services: Api<APIService>,
    api_service: String,
    changes: [Mirror<()>; 2],
    namespace: String,
    service: String,
    lifetime: Duration,
    /// The certificate in use, and who signed it.
    signed: Option<(Identity, Authority)>,
    deadlines: Vec<OffsetDateTime>,
    checked: OffsetDateTime,
}

impl Source for Issued {
    type Credentials = Identity;

    async fn current(&mut self) -> Result<Identity> {
        // The APIService is read first and written conditionally, so a replica that has read an
        // outdated authority cannot take its successor out of the bundle.
        let registration = self.api_services.get_opt(&self.api_service).await?;
        let authority = secret::authority(&self.secrets, AUTHORITY_SECRET, self.lifetime).await?;
        let Validity { issued, expires } = authority.validity;
        // Shorter than the third of its life that the last authority has left.
        let overlap = ((expires - issued) / 4_u8).unsigned_abs().min(LONGEST_OVERLAP);
        let (switch, retire_others) = (issued + overlap / 2, issued + overlap);
        self.checked = OffsetDateTime::now_utc();
        self.deadlines = vec![switch, retire_others, authority.validity.renewal()];

        let mut bundle = String::new();
        if let Some(registration) = registration.filter(|it| leads_to(it, &self.namespace, &self.service)) {
            bundle = self.publish(registration, &authority, self.checked < retire_others).await?;
        }
        let keep = |signer: &Authority| {
            *signer == authority || (self.checked < switch && bundle.contains(signer.certificate()))
        };
        if let Some((identity, _)) = self.signed.as_ref().filter(|(_, signer)| keep(signer)) {
            return Ok(identity.clone());
        }
        let host = format!("{}.{}.svc", self.service, self.namespace);
        let identity = authority.issue("objectset-apiserver", &[host], None)?;
        Ok(self.signed.insert((identity, authority)).0.clone())
    }

    async fn may_have_changed(&mut self) {
        let [authority, registration] = &mut self.changes;
        tokio::select! {
            Ok(()) = authority.changed() => {}
            Ok(()) = registration.changed() => {}
            () = secret::sleep_until_next(self.deadlines.clone(), self.checked) => {}
        }
    }
}

impl Issued {
    /// Makes kube-apiserver trust `authority`, and gives the whole bundle.
    async fn publish(
        &self,
        registration: APIService,
        authority: &Authority,
        keep_others: bool,
    ) -> Result<String> {
        let published = registration.spec.and_then(|spec| spec.ca_bundle).unwrap_or_default();
        let published = String::from_utf8_lossy(&published.0);
        let bundle = match (keep_others, published.contains(authority.certificate())) {
            (true, true) => published.to_string(),
            (true, false) => format!("{}{published}", authority.certificate()),
            (false, _) => authority.certificate().into(),
        };
        if bundle != published {
            let patch = Patch::Merge(json!({
                "metadata": {"resourceVersion": registration.metadata.resource_version},
                "spec": {"caBundle": ByteString(bundle.clone().into())},
            }));
            let patched = self.api_services.patch(&self.api_service, &Default::default(), &patch).await;
            patched.with_context(|| format!("cannot set the caBundle of APIService {}", self.api_service))?;
        }
        Ok(bundle)
    }
}
