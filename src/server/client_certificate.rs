//! Whether a client's certificate comes from one of some authorities, as kube-apiserver would judge it.

use std::sync::Arc;

use rustls::{
    RootCertStore,
    pki_types::{CertificateDer, UnixTime, pem::PemObject},
    server::{WebPkiClientVerifier, danger::ClientCertVerifier},
};
use x509_parser::{
    certificate::X509Certificate, oid_registry::OID_PKCS1_SHA1WITHRSA, parse_x509_certificate,
    x509::X509Version,
};

use crate::certificates::crypto_provider;

/// The most intermediate authorities between a certificate of version 1 and a trusted one.
const INTERMEDIATES: usize = 4;

/// A bundle of trusted authorities.
pub(super) struct Authorities {
    certificates: Vec<CertificateDer<'static>>,
    verifier: Arc<dyn ClientCertVerifier>,
}

impl Authorities {
    /// Reads a bundle in PEM form. `None` if it holds no certificate.
    pub fn parse(pem: &str) -> Option<Self> {
        let certificates = Vec::from_iter(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.clone());
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), crypto_provider());
        Some(Self { certificates, verifier: verifier.build().ok()? })
    }

    /// Whether `leaf` is valid for a client now, and leads to one of these authorities.
    pub fn vouch_for(&self, leaf: &CertificateDer, intermediates: &[CertificateDer]) -> bool {
        match parse_x509_certificate(leaf) {
            // rustls refuses version 1, which older `openssl x509 -req` makes.
            Ok((_, leaf)) if leaf.version() == X509Version::V1 => self.lead_to(&leaf, intermediates),
            _ => self.verifier.verify_client_cert(leaf, intermediates, UnixTime::now()).is_ok(),
        }
    }

    /// Follows the chain in the order in which the client has sent it.
    fn lead_to(&self, leaf: &X509Certificate, intermediates: &[CertificateDer]) -> bool {
        let (trusted, sent) = (parsed(&self.certificates), parsed(intermediates));
        let chain = Vec::from_iter([leaf].into_iter().chain(sent.iter().take(INTERMEDIATES)));
        for (below, certificate) in chain.iter().enumerate() {
            let has_issued =
                |issuer: &X509Certificate| may_issue(issuer, below) && signed(issuer, certificate);
            if trusted.iter().any(has_issued) {
                return true;
            }
            if !chain.get(below + 1).is_some_and(|issuer| issuer.is_ca() && has_issued(issuer)) {
                break;
            }
        }
        false
    }
}

fn parsed<'a>(certificates: &'a [CertificateDer]) -> Vec<X509Certificate<'a>> {
    certificates.iter().filter_map(|der| Some(parse_x509_certificate(der).ok()?.1)).collect()
}

fn signed(issuer: &X509Certificate, certificate: &X509Certificate) -> bool {
    certificate.validity().is_valid()
        && certificate.issuer().as_raw() == issuer.subject().as_raw()
        && certificate.signature_algorithm.algorithm != OID_PKCS1_SHA1WITHRSA
        && certificate.verify_signature(Some(issuer.public_key())).is_ok()
}

/// Whether an authority may stand behind a client, with this many others in between.
fn may_issue(issuer: &X509Certificate, in_between: usize) -> bool {
    use x509_parser::extensions::ParsedExtension::{BasicConstraints, ExtendedKeyUsage, KeyUsage};
    issuer.validity().is_valid()
        && issuer.extensions().iter().all(|extension| match extension.parsed_extension() {
            BasicConstraints(limits) => {
                limits.ca && limits.path_len_constraint.is_none_or(|most| in_between <= most as usize)
            }
            KeyUsage(usage) => usage.key_cert_sign(),
            ExtendedKeyUsage(usage) => usage.any || usage.client_auth,
            _ => !extension.critical,
        })
}
