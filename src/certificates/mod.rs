//! The certificates that the server presents to its callers and to etcd: read from files, or issued
//! from authorities of its own. Either way they change while it runs.

mod authority;
mod etcd;
mod files;
mod secret;
mod serving;

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use authority::{Authority, Identity};
pub use etcd::{etcd_from_files, issue_for_etcd};
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    sign::CertifiedKey,
};
pub use serving::{issue_for_serving, serving_from_files};
use tokio::sync::watch;

/// How often certificate files are read again.
const POLL_INTERVAL: Duration = Duration::from_secs(1);
const RETRY_DELAY: Duration = Duration::from_secs(1);

/// The cryptography behind every TLS connection.
#[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds without cmake")]
pub fn crypto_provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

/// Something that yields credentials, and knows when to look again.
trait Source: Send + 'static {
    type Credentials: Clone + PartialEq + Send + Sync + 'static;

    fn current(&mut self) -> impl Future<Output = Result<Self::Credentials>> + Send;

    fn may_have_changed(&mut self) -> impl Future<Output = ()> + Send {
        tokio::time::sleep(POLL_INTERVAL)
    }
}

/// Publishes what `source` yields, from `first` on. When it fails, the last credentials stay in use.
fn follow<S: Source, T: Send + Sync + 'static>(
    mut source: S,
    first: S::Credentials,
    convert: fn(&S::Credentials) -> Result<T>,
) -> Result<watch::Receiver<T>> {
    let (sender, receiver) = watch::channel(convert(&first)?);
    let (mut last, mut complaint) = (first, None);
    tokio::spawn(async move {
        while !sender.is_closed() {
            let outcome = source.current().await.and_then(|next| {
                if next != last {
                    sender.send_replace(convert(&next)?);
                    tracing::info!("switched to a new certificate");
                    last = next;
                }
                Ok(())
            });
            let Err(error) = outcome else {
                complaint = None;
                source.may_have_changed().await;
                continue;
            };
            let error = Some(format!("{error:#}"));
            if error != complaint {
                tracing::warn!(error, "cannot renew a certificate; keeping the last one");
                complaint = error;
            }
            tokio::time::sleep(RETRY_DELAY).await;
        }
    });
    Ok(receiver)
}

/// Waits out kube-apiserver's absence, and conflicts with a replica that starts at the same time.
async fn first_from_cluster<S: Source>(source: &mut S) -> S::Credentials {
    loop {
        match source.current().await {
            Ok(credentials) => return credentials,
            Err(error) => tracing::warn!(error = format!("{error:#}"), "cannot issue certificates yet"),
        }
        tokio::time::sleep(RETRY_DELAY).await;
    }
}

/// Fails unless the key belongs to the certificate, as it may not while files are being replaced.
fn certified_key(identity: &Identity) -> Result<Arc<CertifiedKey>> {
    let chain =
        CertificateDer::pem_slice_iter(identity.certificate.as_bytes()).collect::<Result<Vec<_>, _>>();
    let chain = chain.ok().filter(|chain| !chain.is_empty()).context("found no PEM certificate")?;
    let key = PrivateKeyDer::from_pem_slice(identity.key.as_bytes()).context("found no PEM private key")?;
    let certified = CertifiedKey::from_der(chain, key, &crypto_provider());
    Ok(Arc::new(certified.context("the key does not fit the certificate")?))
}
