use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair, KeyUsagePurpose};
use rustls::crypto::CryptoProvider;
use ureq::tls::{RootCerts, TlsConfig};

/// Always named, because the process-wide default belongs to the user's program.
#[allow(deprecated, reason = "kube's TLS is built on ring, and a second provider would add a long C build")]
pub(crate) fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

pub(crate) fn trusting(roots: RootCerts) -> TlsConfig {
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider()).build()
}

/// A certificate for loopback from a new authority, whose key is then thrown away. All in PEM.
pub(crate) struct Issued {
    pub(crate) authority: String,
    pub(crate) certificate: String,
    pub(crate) key: String,
}

impl Issued {
    pub(crate) fn new(server: &str) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, format!("lookout-{server}-ca"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut subject = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?;
        subject.distinguished_name.push(DnType::CommonName, format!("lookout-{server}"));
        subject.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        Ok(Self {
            authority: authority.pem(),
            certificate: subject.signed_by(&key, &authority)?.pem(),
            key: key.serialize_pem(),
        })
    }
}
