//! Certificate files, read again and again: a mounted Secret is swapped with no event on its files.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustls::pki_types::{CertificateDer, pem::PemObject};

use super::{Identity, certified_key};

/// The paths of a certificate and its private key.
pub(super) struct IdentityFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl IdentityFiles {
    /// Reads both files. Fails unless the key belongs to the certificate.
    pub async fn read(&self) -> Result<Identity> {
        let identity = Identity { certificate: read(&self.certificate).await?, key: read(&self.key).await? };
        let names = || format!("cannot use {} with {}", self.certificate.display(), self.key.display());
        certified_key(&identity).with_context(names)?;
        Ok(identity)
    }
}

/// Reads a CA bundle. Fails unless it holds at least one PEM certificate.
pub(super) async fn read_bundle(path: &Path) -> Result<String> {
    let bundle = read(path).await?;
    let certificates = CertificateDer::pem_slice_iter(bundle.as_bytes()).collect::<Result<Vec<_>, _>>();
    ensure!(certificates.is_ok_and(|all| !all.is_empty()), "found no PEM certificate in {}", path.display());
    Ok(bundle)
}

async fn read(path: &Path) -> Result<String> {
    let text = tokio::fs::read_to_string(path).await;
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

#[cfg(test)]
mod tests {
    use std::{fs, time::Duration};

    use super::*;
    use crate::certificates::{Authority, POLL_INTERVAL, serving_from_files};

    fn identity() -> Identity {
        Authority::generate("test", Duration::from_secs(60)).unwrap().identity
    }

    #[tokio::test(start_paused = true)]
    async fn a_half_replaced_pair_is_not_served_and_a_whole_one_is() {
        let dir = tempfile::tempdir().unwrap();
        let (certificate, key) = (dir.path().join("tls.crt"), dir.path().join("tls.key"));
        let (old, new) = (identity(), identity());
        fs::write(&certificate, format!("\u{feff}{}", old.certificate.replace('\n', "\r\n"))).unwrap();
        fs::write(&key, &old.key).unwrap();
        let mut served = serving_from_files(certificate.clone(), key.clone()).await.unwrap();

        fs::write(&certificate, &new.certificate).unwrap();
        tokio::time::sleep(POLL_INTERVAL * 3).await;
        assert_eq!(served.borrow_and_update().cert, certified_key(&old).unwrap().cert);

        fs::write(&key, &new.key).unwrap();
        served.changed().await.unwrap();
        assert_eq!(served.borrow().cert, certified_key(&new).unwrap().cert);
    }

    #[tokio::test]
    async fn a_file_that_is_no_certificate_is_named() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let path = file.path().to_owned();
        let error = serving_from_files(path.clone(), path.clone()).await.unwrap_err();
        assert!(error.to_string().contains(path.to_str().unwrap()), "{error}");
        assert!(read_bundle(&path).await.unwrap_err().to_string().contains(path.to_str().unwrap()));
    }
}
