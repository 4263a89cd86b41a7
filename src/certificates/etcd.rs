//! Mutual TLS with etcd.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use objectset_storage::ClientTls;
use time::OffsetDateTime;
use tokio::sync::watch;

use super::{
    Authority, Identity, Source,
    authority::Validity,
    files::{self, IdentityFiles},
    first_from_cluster, follow,
    secret::{self, TlsSecret},
};
use crate::mirror::{Mirror, mirror_one};

const AUTHORITY_SECRET: &str = "objectset-etcd-ca";
/// What etcd's pods mount.
const MEMBER_SECRET: &str = "objectset-etcd-tls";
const HOSTS_ANNOTATION: &str = "olm.operatorframework.io/hosts";
/// etcd picks up a new certificate by itself, but a new authority only when it restarts.
const AUTHORITY_LIFETIME: Duration = Duration::from_secs(100 * 365 * 24 * 3600);

#[derive(Clone, PartialEq)]
struct Credentials {
    ca: String,
    identity: Option<Identity>,
}

fn client_tls(credentials: &Credentials) -> Result<Option<ClientTls>> {
    let Credentials { ca, identity } = credentials.clone();
    let identity = identity.map(|identity| (identity.certificate.into(), identity.key.into()));
    Ok(Some(ClientTls { ca: ca.into(), identity }))
}

/// Reads the TLS settings for etcd from files, and again when they change.
/// `identity` is the client's certificate and key.
pub async fn etcd_from_files(
    ca: PathBuf,
    identity: Option<(PathBuf, PathBuf)>,
) -> Result<watch::Receiver<Option<ClientTls>>> {
    let mut source =
        Files { ca, identity: identity.map(|(certificate, key)| IdentityFiles { certificate, key }) };
    let first = source.current().await?;
    follow(source, first, client_tls)
}

struct Files {
    ca: PathBuf,
    identity: Option<IdentityFiles>,
}

impl Source for Files {
    type Credentials = Credentials;

    async fn current(&mut self) -> Result<Credentials> {
        let identity = match &self.identity {
            Some(files) => Some(files.read().await?),
            None => None,
        };
        Ok(Credentials { ca: files::read_bundle(&self.ca).await?, identity })
    }
}

/// Issues the certificates for mutual TLS with etcd, and returns the client's.
/// The one for the members at `endpoints` is kept in a Secret, and renewed there.
pub async fn issue_for_etcd(
    client: &Client,
    endpoints: &[String],
    lifetime: Duration,
) -> Result<watch::Receiver<Option<ClientTls>>> {
    let secrets = Api::default_namespaced(client.clone());
    let mut source = Issued {
        changes: [AUTHORITY_SECRET, MEMBER_SECRET].map(|name| mirror_one(secrets.clone(), name)),
        hosts: hosts(endpoints)?,
        credentials: None,
        renewal: OffsetDateTime::UNIX_EPOCH,
        secrets,
        lifetime,
    };
    let first = first_from_cluster(&mut source).await;
    follow(source, first, client_tls)
}

/// The members' names, and loopback for an `etcdctl` beside them.
fn hosts(endpoints: &[String]) -> Result<Vec<String>> {
    let mut hosts = vec!["127.0.0.1".to_owned(), "localhost".to_owned()];
    for endpoint in endpoints {
        let uri = endpoint.parse::<http::Uri>().ok();
        let host =
            uri.as_ref().and_then(|uri| uri.host()).with_context(|| format!("{endpoint:?} is no URL"))?;
        hosts.push(host.trim_matches(['[', ']']).into());
    }
    hosts.sort();
    hosts.dedup();
    Ok(hosts)
}

struct Issued {
    secrets: Api<Secret>,
    changes: [Mirror<()>; 2],
    hosts: Vec<String>,
    lifetime: Duration,
    credentials: Option<Credentials>,
    renewal: OffsetDateTime,
}

impl Source for Issued {
    type Credentials = Credentials;

    async fn current(&mut self) -> Result<Credentials> {
        let members = TlsSecret::read(&self.secrets, MEMBER_SECRET).await?;
        let authority = secret::authority(&self.secrets, AUTHORITY_SECRET, AUTHORITY_LIFETIME).await?;
        self.renewal = self.certify(members, &authority).await?.renewal();
        if let Some(credentials) = self.credentials.as_ref().filter(|it| it.ca == authority.certificate()) {
            return Ok(credentials.clone());
        }
        let identity = authority.issue("objectset-apiserver", &[], None)?;
        let credentials = Credentials { ca: authority.certificate().into(), identity: Some(identity) };
        Ok(self.credentials.insert(credentials).clone())
    }

    async fn may_have_changed(&mut self) {
        let [authority, members] = &mut self.changes;
        tokio::select! {
            Ok(()) = authority.changed() => {}
            Ok(()) = members.changed() => {}
            () = secret::sleep_until_next([self.renewal], OffsetDateTime::UNIX_EPOCH) => {}
        }
    }
}

impl Issued {
    async fn certify(&self, members: TlsSecret<'_>, authority: &Authority) -> Result<Validity> {
        let same_authority = members.text("ca.crt") == Some(authority.certificate());
        let certified = members.annotation(HOSTS_ANNOTATION).filter(|_| same_authority).unwrap_or_default();
        let certified: Vec<_> = certified.split_terminator(',').map(String::from).collect();
        let validity = members.text("tls.crt").and_then(|certificate| Validity::of(certificate).ok());
        if let Some(validity) = validity.filter(|it| OffsetDateTime::now_utc() < it.renewal())
            && self.hosts.iter().all(|host| certified.contains(host))
        {
            return Ok(validity);
        }
        // Names only accumulate, or replicas that disagree during an update would undo each other.
        let mut hosts = [certified, self.hosts.clone()].concat();
        hosts.sort();
        hosts.dedup();
        let identity = authority.issue("objectset-etcd", &hosts, Some(self.lifetime))?;
        members.write(&identity, authority.certificate(), &[(HOSTS_ANNOTATION, &hosts.join(","))]).await?;
        Validity::of(&identity.certificate)
    }
}
