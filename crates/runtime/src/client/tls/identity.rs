//! A client certificate and its key.

use jiff::{SignedDuration, Timestamp};
use openssl::asn1::Asn1Time;
use openssl::error::ErrorStack;
use openssl::pkey::{PKey, Private};
use openssl::ssl::SslContextBuilder;
use openssl::x509::X509;

use super::pem;

#[derive(Clone)]
pub(in crate::client) struct Identity {
    leaf: X509,
    issuers: Vec<X509>,
    key: PKey<Private>,
}

impl Identity {
    pub(in crate::client) fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, &'static str> {
        const MALFORMED: &str = "the client certificate is malformed";
        let mut chain = pem::chain(chain).ok_or(MALFORMED)?.into_iter();
        let leaf = chain.next().ok_or("the client certificate's data has no certificate in PEM form")?;
        let key = pem::private_key(key).ok_or("the client key's data has no unencrypted private key in PEM form")?;
        if !leaf.public_key().map_err(|_| MALFORMED)?.public_eq(&key) {
            return Err("the client key does not match the client certificate");
        }
        Ok(Self { leaf, issuers: chain.collect(), key })
    }

    /// `None` if the certificate's date cannot be represented.
    pub(in crate::client) fn expiry(&self) -> Option<Timestamp> {
        let since_epoch = Asn1Time::from_unix(0).ok()?.diff(self.leaf.not_after()).ok()?;
        let days = SignedDuration::from_hours(24 * i64::from(since_epoch.days));
        Timestamp::from_duration(days + SignedDuration::from_secs(since_epoch.secs.into())).ok()
    }

    pub(super) fn install(&self, context: &mut SslContextBuilder) -> Result<(), ErrorStack> {
        context.set_certificate(&self.leaf)?;
        context.set_private_key(&self.key)?;
        self.issuers.iter().try_for_each(|issuer| context.add_extra_chain_cert(issuer.clone()))
    }
}

/// The key matches the leaf, so equal leaves have equal keys.
impl PartialEq for Identity {
    fn eq(&self, other: &Self) -> bool {
        self.leaf == other.leaf && self.issuers == other.issuers
    }
}
