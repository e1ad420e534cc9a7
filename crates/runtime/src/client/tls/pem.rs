//! Reads certificates and keys in PEM form. As in Go, whatever is not a well-formed block is skipped.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;

/// Where a kubeconfig keeps some PEM text.
pub(in crate::client) enum Pem {
    Inline(Vec<u8>),
    File(PathBuf),
}

impl Pem {
    /// From a pair of fields, such as `client-key-data` and `client-key`.
    pub(in crate::client) fn from_fields(
        field: &str,
        data: Option<&str>,
        path: Option<&str>,
    ) -> Result<Option<Self>, String> {
        let Some(data) = data else { return Ok(path.map(|path| Self::File(path.into()))) };
        let bytes = BASE64_STANDARD.decode(data).map_err(|_| format!("{field}-data is not base64"))?;
        Ok(Some(Self::Inline(bytes)))
    }

    pub(in crate::client) fn read(&self) -> Result<Vec<u8>, String> {
        match self {
            Self::Inline(bytes) => Ok(bytes.clone()),
            Self::File(path) => std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display())),
        }
    }

    /// The certificates of a CA bundle. There is at least one.
    pub(in crate::client) fn bundle(&self) -> Result<Vec<X509>, String> {
        let blocks = blocks(&self.read()?).into_iter();
        let blocks = blocks.filter(|block| block.tag() == "CERTIFICATE" && block.headers().iter().next().is_none());
        let certificates: Vec<_> = blocks.filter_map(|block| X509::from_der(block.contents()).ok()).collect();
        match self {
            _ if !certificates.is_empty() => Ok(certificates),
            Self::Inline(_) => Err("the certificate authority's data has no certificate in PEM form".into()),
            Self::File(path) => Err(format!("{} has no certificate in PEM form", path.display())),
        }
    }
}

/// Every certificate, in order. `None` if one is malformed.
pub(super) fn chain(text: &[u8]) -> Option<Vec<X509>> {
    let blocks = blocks(text).into_iter().filter(|block| block.tag() == "CERTIFICATE");
    blocks.map(|block| X509::from_der(block.contents()).ok()).collect()
}

/// The first private key. It may be PKCS #1, PKCS #8 or SEC 1, whatever its label says.
pub(super) fn private_key(text: &[u8]) -> Option<PKey<Private>> {
    let block = blocks(text).into_iter().find(|block| block.tag().ends_with("PRIVATE KEY"))?;
    PKey::private_key_from_der(block.contents()).ok()
}

fn blocks(text: &[u8]) -> Vec<pem::Pem> {
    let text = format!("\n{}", String::from_utf8_lossy(text));
    text.split("\n-----BEGIN ").skip(1).filter_map(|rest| pem::parse(format!("-----BEGIN {rest}\n")).ok()).collect()
}
