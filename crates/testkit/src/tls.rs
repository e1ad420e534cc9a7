use std::sync::Arc;

use ureq::tls::{RootCerts, TlsConfig};

/// Names its provider, because the process-wide default belongs to the user's program.
#[allow(deprecated, reason = "kube's TLS is built on ring, and a second provider would add a long C build")]
pub(crate) fn trusting(roots: RootCerts) -> TlsConfig {
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    TlsConfig::builder().root_certs(roots).unversioned_rustls_crypto_provider(provider).build()
}
