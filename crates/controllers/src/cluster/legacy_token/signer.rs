//! Signs the tokens that are kept in Secrets. They never expire, and are valid for as long as their Secret exists.

use std::path::Path;

use anyhow::Context;
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use rustls::SignatureScheme;
use rustls::crypto::ring;
use rustls::pki_types::PrivateKeyDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use x509_cert::der::Decode;
use x509_cert::der::asn1::{SequenceOf, UintRef};

use crate::config::read_text;

/// With the name that a token gives it, and the bytes in each of an ECDSA signature's two numbers.
const SCHEMES: [(SignatureScheme, &str, Option<usize>); 3] = [
    (SignatureScheme::RSA_PKCS1_SHA256, "RS256", None),
    (SignatureScheme::ECDSA_NISTP256_SHA256, "ES256", Some(32)),
    (SignatureScheme::ECDSA_NISTP384_SHA384, "ES384", Some(48)),
];

pub(super) struct Signer {
    key: Box<dyn rustls::sign::Signer>,
    algorithm: &'static str,
    number_bytes: Option<usize>,
}

impl Signer {
    pub(super) fn read(path: &Path) -> anyhow::Result<Self> {
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(read_text(path)?.as_bytes()).ok();
        let signer = key.and_then(|der| ring::sign::any_supported_type(&der).ok()).and_then(|key| {
            SCHEMES.into_iter().find_map(|(scheme, algorithm, number_bytes)| {
                Some(Self { key: key.choose_scheme(&[scheme])?, algorithm, number_bytes })
            })
        });
        signer.with_context(|| format!("{} has no unencrypted RSA, P-256 or P-384 key in PEM form", path.display()))
    }

    pub(super) fn token(&self, namespace: &str, secret: &str, account: &str, uid: &str) -> anyhow::Result<String> {
        let claims = json!({
            "iss": "kubernetes/serviceaccount",
            "sub": format!("system:serviceaccount:{namespace}:{account}"),
            "kubernetes.io/serviceaccount/namespace": namespace,
            "kubernetes.io/serviceaccount/secret.name": secret,
            "kubernetes.io/serviceaccount/service-account.name": account,
            "kubernetes.io/serviceaccount/service-account.uid": uid,
        });
        let encode = |part: &Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
        let content = format!("{}.{}", encode(&json!({"alg": self.algorithm})), encode(&claims));
        let mut signature = self.key.sign(content.as_bytes())?;
        // A token has the two numbers at their full width, where TLS has them in DER.
        if let Some(width) = self.number_bytes {
            let numbers = SequenceOf::<UintRef<'_>, 2>::from_der(&signature)?;
            let padded = |bytes: &[u8]| [&vec![0; width.saturating_sub(bytes.len())], bytes].concat();
            signature = numbers.iter().flat_map(|number| padded(number.as_bytes())).collect();
        }
        Ok(format!("{content}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}
