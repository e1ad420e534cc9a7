//! Makes certificates, including ones that a careful library refuses to make.

use jiff::Timestamp;
use openssl::asn1::Asn1Time;
use openssl::bn::BigNum;
use openssl::ec::{EcGroup, EcKey};
use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::{Id, PKey, Private};
use openssl::rsa::Rsa;
use openssl::x509::{X509, X509Extension, X509Name};

pub(super) type Key = PKey<Private>;

pub(super) const DAY: i64 = 24 * 60 * 60;

pub(super) fn rsa(bits: u32) -> Key {
    PKey::from_rsa(Rsa::generate(bits).unwrap()).unwrap()
}

pub(super) fn ecdsa(curve: Nid) -> Key {
    PKey::from_ec_key(EcKey::generate(&EcGroup::from_curve_name(curve).unwrap()).unwrap()).unwrap()
}

/// One key of each type that Go supports.
pub(super) fn supported_keys() -> [(&'static str, Key); 7] {
    [
        ("RSA 1024", rsa(1024)),
        ("RSA 2048", rsa(2048)),
        ("RSA 2056", rsa(2056)),
        ("P-256", ecdsa(Nid::X9_62_PRIME256V1)),
        ("P-384", ecdsa(Nid::SECP384R1)),
        ("P-521", ecdsa(Nid::SECP521R1)),
        ("Ed25519", PKey::generate_ed25519().unwrap()),
    ]
}

#[derive(Clone)]
pub(super) struct Template {
    name: String,
    key: Key,
    digest: MessageDigest,
    /// Seconds from now.
    validity: [i64; 2],
    /// In the syntax of `openssl.cnf`. A certificate without any is of version 1.
    extensions: Vec<(&'static str, String)>,
}

#[derive(Clone)]
pub(super) struct Issued {
    pub(super) certificate: X509,
    pub(super) key: Key,
}

pub(super) fn version_1(name: &str) -> Template {
    Template {
        name: name.into(),
        key: ecdsa(Nid::X9_62_PRIME256V1),
        digest: MessageDigest::sha256(),
        validity: [-DAY, DAY],
        extensions: Vec::new(),
    }
}

pub(super) fn authority(name: &str) -> Template {
    version_1(name).with("basicConstraints", "critical,CA:TRUE")
}

pub(super) fn serving() -> Template {
    version_1("server").with("subjectAltName", "IP:127.0.0.1,DNS:api.example.test")
}

pub(super) fn client(name: &str) -> Template {
    version_1(name).with("extendedKeyUsage", "clientAuth")
}

impl Template {
    pub(super) fn with(mut self, extension: &'static str, value: &str) -> Self {
        self.extensions.retain(|(name, _)| *name != extension);
        self.extensions.push((extension, value.into()));
        self
    }

    pub(super) fn key(self, key: &Key) -> Self {
        Self { key: key.clone(), ..self }
    }

    pub(super) fn digest(self, digest: MessageDigest) -> Self {
        Self { digest, ..self }
    }

    pub(super) fn valid(self, from: i64, until: i64) -> Self {
        Self { validity: [from, until], ..self }
    }

    pub(super) fn self_signed(self) -> Issued {
        self.sign(None)
    }

    pub(super) fn signed_by(self, issuer: &Issued) -> Issued {
        self.sign(Some(issuer))
    }

    fn sign(self, issuer: Option<&Issued>) -> Issued {
        let mut name = X509Name::builder().unwrap();
        name.append_entry_by_nid(Nid::COMMONNAME, &self.name).unwrap();
        let name = name.build();
        let [from, until] = self.validity.map(|at| Asn1Time::from_unix(Timestamp::now().as_second() + at).unwrap());
        let serial = BigNum::from_u32(fastrand::u32(1..)).unwrap().to_asn1_integer().unwrap();

        let mut builder = X509::builder().unwrap();
        builder.set_version(if self.extensions.is_empty() { 0 } else { 2 }).unwrap();
        builder.set_serial_number(&serial).unwrap();
        builder.set_subject_name(&name).unwrap();
        builder.set_issuer_name(issuer.map_or(&name, |issuer| issuer.certificate.subject_name())).unwrap();
        builder.set_not_before(&from).unwrap();
        builder.set_not_after(&until).unwrap();
        builder.set_pubkey(&self.key).unwrap();
        for (extension, value) in &self.extensions {
            let context = builder.x509v3_context(issuer.map(|issuer| &*issuer.certificate), None);
            #[expect(deprecated, reason = "the typed builders lack name constraints")]
            let extension = X509Extension::new(None, Some(&context), extension, value).unwrap();
            builder.append_extension(extension).unwrap();
        }
        let signer = issuer.map_or(&self.key, |issuer| &issuer.key);
        let has_own_digest = [Id::ED25519, Id::ED448].contains(&signer.id());
        builder.sign(signer, if has_own_digest { MessageDigest::null() } else { self.digest }).unwrap();
        Issued { certificate: builder.build(), key: self.key }
    }
}

impl Issued {
    pub(super) fn pem(&self) -> String {
        String::from_utf8(self.certificate.to_pem().unwrap()).unwrap()
    }

    /// PKCS #8.
    pub(super) fn key_pem(&self) -> String {
        String::from_utf8(self.key.private_key_to_pem_pkcs8().unwrap()).unwrap()
    }
}
