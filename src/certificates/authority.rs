//! A certificate authority, and what it issues.

use std::time::Duration;

use anyhow::{Context, Result};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PKCS_ECDSA_P256_SHA256,
};
use time::OffsetDateTime;

/// Certificates are valid from this long before they were made, for the sake of clocks that lag.
const BACKDATING: Duration = Duration::from_secs(3600);

/// A certificate and its private key, as PEM.
#[derive(Clone, PartialEq, Eq)]
pub struct Identity {
    /// The certificate, followed by any intermediates.
    pub certificate: String,
    /// The private key.
    pub key: String,
}

/// A certificate authority with its private key, held in memory.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Authority {
    /// Its own certificate and key.
    pub identity: Identity,
    pub validity: Validity,
}

/// When a certificate was issued, and when it expires.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Validity {
    pub issued: OffsetDateTime,
    pub expires: OffsetDateTime,
}

impl Validity {
    /// Reads the dates of a PEM certificate, and undoes the backdating that it was issued with.
    pub fn of(certificate: &str) -> Result<Self> {
        let (_, pem) = x509_parser::pem::parse_x509_pem(certificate.as_bytes()).context("found no PEM")?;
        let validity = pem.parse_x509().context("found no certificate")?.validity().clone();
        Ok(Self {
            issued: validity.not_before.to_datetime() + BACKDATING,
            expires: validity.not_after.to_datetime(),
        })
    }

    /// When to renew: after two thirds of the lifetime, which leaves time to notice a renewal that fails.
    pub fn renewal(self) -> OffsetDateTime {
        self.issued + (self.expires - self.issued) * 2 / 3
    }
}

/// Not rcgen's default, P-384: kube-apiserver verifies a client's certificate for every request, and
/// that curve would cost it most of a millisecond each time.
fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256)?)
}

impl Authority {
    /// Creates a self-signed authority, named `name` with a random suffix.
    pub fn generate(name: &str, lifetime: Duration) -> Result<Self> {
        let key = generate_key()?;
        // Two authorities in one bundle must not share a name.
        let name = format!("{name}-{:08x}", rand::random::<u32>());
        let mut params = parameters(&name, &[], lifetime)?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages.push(KeyUsagePurpose::KeyCertSign);
        Self::load(Identity { certificate: params.self_signed(&key)?.pem(), key: key.serialize_pem() })
    }

    /// Loads an existing authority. Fails unless the key belongs to the certificate.
    pub fn load(identity: Identity) -> Result<Self> {
        super::certified_key(&identity)?;
        Ok(Self { validity: Validity::of(&identity.certificate)?, identity })
    }

    /// The authority's certificate as PEM, for a CA bundle.
    pub fn certificate(&self) -> &str {
        &self.identity.certificate
    }

    /// Issues a certificate with a new key. It lasts for `lifetime`, or with none as long as the authority.
    /// `hosts` are the DNS names and IP addresses to serve. With none, it is for a client only.
    pub fn issue(&self, name: &str, hosts: &[String], lifetime: Option<Duration>) -> Result<Identity> {
        let key = generate_key()?;
        let mut params = parameters(name, hosts, lifetime.unwrap_or_default())?;
        if lifetime.is_none() {
            params.not_after = self.validity.expires;
        }
        params.use_authority_key_identifier_extension = true;
        // An etcd member presents one certificate as a server, and as a client of its peers.
        params.extended_key_usages.push(ExtendedKeyUsagePurpose::ClientAuth);
        if !hosts.is_empty() {
            params.extended_key_usages.push(ExtendedKeyUsagePurpose::ServerAuth);
        }
        let issuer = Issuer::from_ca_cert_pem(self.certificate(), KeyPair::from_pem(&self.identity.key)?)?;
        Ok(Identity { certificate: params.signed_by(&key, &issuer)?.pem(), key: key.serialize_pem() })
    }
}

fn parameters(name: &str, hosts: &[String], lifetime: Duration) -> Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    let now = OffsetDateTime::now_utc();
    params.not_before = now - BACKDATING;
    params.not_after = now.checked_add(lifetime.try_into()?).context("the lifetime is too long")?;
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
    Ok(params)
}
