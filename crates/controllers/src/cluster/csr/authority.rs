//! Issues certificates. They are put together field by field, so that a subject with several groups stays as it was asked for.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use jiff::Timestamp;
use rustls::SignatureScheme;
use rustls::crypto::ring;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::SigningKey;
use x509_cert::der::asn1::{BitString, GeneralizedTime, OctetString, UtcTime};
use x509_cert::der::oid::db::{rfc5912, rfc8410};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::pem::LineEnding;
use x509_cert::der::{Any, Decode, Encode, EncodePem};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::{
    AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, SubjectAltName, SubjectKeyIdentifier,
};
use x509_cert::serial_number::SerialNumber;
use x509_cert::spki::AlgorithmIdentifierOwned;
use x509_cert::time::{Time, Validity};
use x509_cert::{Certificate, TbsCertificate, Version};

use super::request::Request;

/// For clocks that are behind.
const BACKDATING: Duration = Duration::from_secs(300);
/// Backdating its end too would take much from a shorter life.
const LONG_LIFE: Duration = Duration::from_secs(8 * 3600);
const SCHEMES: [(SignatureScheme, ObjectIdentifier); 4] = [
    (SignatureScheme::RSA_PKCS1_SHA256, rfc5912::SHA_256_WITH_RSA_ENCRYPTION),
    (SignatureScheme::ECDSA_NISTP256_SHA256, rfc5912::ECDSA_WITH_SHA_256),
    (SignatureScheme::ECDSA_NISTP384_SHA384, rfc5912::ECDSA_WITH_SHA_384),
    (SignatureScheme::ED25519, rfc8410::ID_ED_25519),
];

pub(super) struct Authority {
    certificate: TbsCertificate,
    key: Arc<dyn SigningKey>,
}

impl Authority {
    pub(super) fn load(certificate_file: &Path, key_file: &Path) -> anyhow::Result<Self> {
        let read = |path: &Path| crate::config::read_text(path);
        let [certificate_name, key_name] = [certificate_file, key_file].map(Path::display);
        let certificate = parse(read(certificate_file)?.as_bytes())
            .with_context(|| format!("{certificate_name} has no certificate in PEM form"))?;
        // The parser's own error may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(read(key_file)?.as_bytes())
            .ok()
            .and_then(|der| ring::sign::any_supported_type(&der).ok());
        let key =
            key.with_context(|| format!("{key_name} has no unencrypted RSA, P-256, P-384 or Ed25519 key in PEM form"))?;
        let public_key = certificate.subject_public_key_info.to_der()?;
        ensure!(
            key.public_key().is_some_and(|own| *own == public_key),
            "{key_name} is not the key of {certificate_name}"
        );
        let is_authority =
            certificate.get::<BasicConstraints>()?.map_or(certificate.version != Version::V3, |(_, it)| it.ca);
        ensure!(is_authority, "{certificate_name} is not the certificate of an authority");
        ensure!(end_of(&certificate) > Timestamp::now(), "{certificate_name} has expired");
        Ok(Self { certificate, key })
    }

    pub(super) fn issue(&self, request: Request, lifetime: Duration, now: Timestamp) -> anyhow::Result<String> {
        let start = now - BACKDATING;
        let end = (if lifetime < LONG_LIFE { now } else { start } + lifetime).min(end_of(&self.certificate));
        let usable = SCHEMES.iter().find_map(|(scheme, oid)| Some((self.key.choose_scheme(&[*scheme])?, *oid)));
        let (signer, oid) = usable.context("the authority's key is of no known type")?;
        let algorithm = AlgorithmIdentifierOwned { oid, parameters: (oid == SCHEMES[0].1).then(Any::null) };
        let mut serial = [0; 16];
        #[allow(deprecated, reason = "kube's TLS is built on ring")]
        let random = ring::default_provider().secure_random;
        random.fill(&mut serial).ok().context("cannot get random bytes")?;

        let tbs_certificate = TbsCertificate {
            version: Version::V3,
            serial_number: SerialNumber::new(&serial)?,
            signature: algorithm.clone(),
            issuer: self.certificate.subject.clone(),
            validity: Validity { not_before: time(start)?, not_after: time(end)? },
            extensions: Some(self.extensions(&request)?),
            subject: request.subject,
            subject_public_key_info: request.key,
            issuer_unique_id: None,
            subject_unique_id: None,
        };
        let signature = BitString::from_bytes(&signer.sign(&tbs_certificate.to_der()?)?)?;
        Ok(Certificate { tbs_certificate, signature_algorithm: algorithm, signature }.to_pem(LineEnding::LF)?)
    }

    fn extensions(&self, request: &Request) -> anyhow::Result<Vec<Extension>> {
        let key_identifier = self.certificate.get::<SubjectKeyIdentifier>()?.map(|(_, identifier)| identifier.0);
        let extensions = [
            (!request.key_usage.0.is_empty()).then(|| extension(true, &request.key_usage)),
            (!request.purposes.is_empty()).then(|| extension(false, &ExtendedKeyUsage(request.purposes.clone()))),
            Some(extension(true, &BasicConstraints { ca: false, path_len_constraint: None })),
            key_identifier
                .map(|it| extension(false, &AuthorityKeyIdentifier { key_identifier: Some(it), ..Default::default() })),
            (!request.names.is_empty())
                .then(|| extension(request.subject.is_empty(), &SubjectAltName(request.names.clone()))),
        ];
        extensions.into_iter().flatten().collect()
    }
}

pub(super) fn expiry(pem: &[u8]) -> Option<Timestamp> {
    parse(pem).map(|certificate| end_of(&certificate))
}

/// The first of a chain.
fn parse(pem: &[u8]) -> Option<TbsCertificate> {
    Some(Certificate::from_der(&CertificateDer::from_pem_slice(pem).ok()?).ok()?.tbs_certificate)
}

fn end_of(certificate: &TbsCertificate) -> Timestamp {
    Timestamp::UNIX_EPOCH.saturating_add(certificate.validity.not_after.to_unix_duration()).unwrap_or(Timestamp::MAX)
}

fn extension<T: Encode + AssociatedOid>(critical: bool, value: &T) -> anyhow::Result<Extension> {
    Ok(Extension { extn_id: T::OID, critical, extn_value: OctetString::new(value.to_der()?)? })
}

/// RFC 5280 asks for the short form as long as that can hold the year.
fn time(moment: Timestamp) -> anyhow::Result<Time> {
    let seconds = crate::number::seconds(moment.as_second());
    Ok(UtcTime::from_unix_duration(seconds)
        .map(Time::from)
        .or_else(|_| GeneralizedTime::from_unix_duration(seconds).map(Time::from))?)
}
