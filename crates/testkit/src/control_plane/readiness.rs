use std::time::Duration;

use ureq::tls::{Certificate, RootCerts};

use super::credentials::Credentials;
use crate::Result;
use crate::error::Step;

/// The server creates its own namespaces beside its other start-up work, and `/readyz` does not wait for them.
const PATHS: [&str; 3] = ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system"];

/// Asks an API server whether it is ready. It trusts only that server's authority, so no other can answer for it.
pub(super) struct Probe {
    agent: ureq::Agent,
    url: String,
    authorization: String,
}

impl Probe {
    pub(super) fn new(url: String, credentials: &Credentials) -> Result<Self> {
        let authority = Certificate::from_pem(credentials.authority_pem.as_bytes()).step("read a certificate")?;
        let tls = crate::tls::trusting(RootCerts::new_with_certs(&[authority]));
        let config = ureq::config::Config::builder().tls_config(tls).proxy(None);
        let agent = config.timeout_global(Some(Duration::from_secs(5))).build().new_agent();
        Ok(Self { agent, url, authorization: format!("Bearer {}", credentials.token) })
    }

    pub(super) fn is_ready(&self) -> bool {
        let get =
            |path| self.agent.get(format!("{}{path}", self.url)).header("Authorization", &self.authorization).call();
        PATHS.into_iter().all(|path| get(path).is_ok())
    }
}
