//! Decides whether a server's certificate is trusted.

use std::sync::{Arc, LazyLock};

use openssl::stack::StackRef;
use openssl::x509::X509;

use super::{path, policy};

/// Read when first needed. `SSL_CERT_FILE` and `SSL_CERT_DIR` replace them.
static SYSTEM_ROOTS: LazyLock<Vec<X509>> = LazyLock::new(|| {
    let found = rustls_native_certs::load_native_certs();
    for error in &found.errors {
        tracing::warn!("cannot read some of the system's CA certificates: {error}");
    }
    found.certs.iter().filter_map(|der| X509::from_der(der).ok()).collect()
});

#[derive(Clone, PartialEq)]
pub(in crate::client) enum Trust {
    System,
    /// Any of these may end a chain: a root, an intermediate, or the server's own certificate.
    Certificates(Arc<[X509]>),
    /// `insecure-skip-tls-verify`.
    Anyone,
}

impl Trust {
    /// `presented` begins with the server's own certificate.
    pub(super) fn verify(&self, presented: &StackRef<X509>, name: &str) -> Result<(), String> {
        let leaf = presented.get(0).ok_or("it is missing")?;
        policy::check_key(leaf)?;
        let trusted = match self {
            Self::System => &SYSTEM_ROOTS[..],
            Self::Certificates(certificates) => certificates,
            Self::Anyone => return Ok(()),
        };
        policy::check_name(leaf, name)?;
        if trusted.iter().any(|certificate| certificate == leaf) {
            return policy::check_chain(&path::validate_alone(leaf)?);
        }

        // Given a whole bundle, OpenSSL would try only the first CA of each name.
        let mut refusal = None;
        for anchor in trusted.iter().filter(|anchor| presented.iter().any(|it| path::names_as_issuer(it, anchor))) {
            match path::validate(leaf, presented, anchor).and_then(|chain| policy::check_chain(&chain)) {
                Ok(()) => return Ok(()),
                Err(cause) => refusal = refusal.or(Some(cause)),
            }
        }
        Err(refusal.unwrap_or_else(|| path::UNKNOWN_AUTHORITY.into()))
    }
}
