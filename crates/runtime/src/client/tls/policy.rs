//! Go's rules for a server's certificates, where those of the libraries in `path` differ.

use std::net::IpAddr;

use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::x509::{GeneralNameRef, X509, X509ExtendedKeyUsage, X509KeyUsage, X509Ref};

const SMALLEST_RSA_BITS: u32 = 1024;
const CURVES: [Nid; 4] = [Nid::SECP224R1, Nid::X9_62_PRIME256V1, Nid::SECP384R1, Nid::SECP521R1];
const SIGNATURES: [Nid; 7] = [
    Nid::SHA256WITHRSAENCRYPTION,
    Nid::SHA384WITHRSAENCRYPTION,
    Nid::SHA512WITHRSAENCRYPTION,
    Nid::RSASSAPSS,
    Nid::ECDSA_WITH_SHA256,
    Nid::ECDSA_WITH_SHA384,
    Nid::ECDSA_WITH_SHA512,
];

/// Only the subject alternative names count. A wildcard stands for exactly one label, the first.
pub(super) fn check_name(leaf: &X509Ref, name: &str) -> Result<(), String> {
    let alternatives = leaf.subject_alt_names();
    let mut alternatives = alternatives.iter().flatten();
    let is_match = match name.parse::<IpAddr>() {
        Ok(wanted) => alternatives.filter_map(address).any(|address| address == wanted.to_canonical()),
        Err(_) => alternatives.any(|it| it.dnsname().is_some_and(|pattern| matches_host(pattern, name))),
    };
    if is_match { Ok(()) } else { Err(format!("it is not valid for {name:?}, {}", valid_names(leaf))) }
}

fn matches_host(pattern: &str, host: &str) -> bool {
    match (pattern.strip_prefix("*."), host.split_once('.')) {
        (Some(domain), Some((label, rest))) => !label.is_empty() && rest.eq_ignore_ascii_case(domain),
        _ => pattern.eq_ignore_ascii_case(host),
    }
}

fn address(name: &GeneralNameRef) -> Option<IpAddr> {
    let bytes = name.ipaddress()?;
    let address = <[u8; 4]>::try_from(bytes).map(IpAddr::from).or(<[u8; 16]>::try_from(bytes).map(IpAddr::from));
    Some(address.ok()?.to_canonical())
}

fn valid_names(leaf: &X509Ref) -> String {
    let text = |name: &GeneralNameRef| name.dnsname().map(Into::into).or_else(|| Some(address(name)?.to_string()));
    let names: Vec<String> = leaf.subject_alt_names().iter().flatten().filter_map(text).take(20).collect();
    if names.is_empty() { "having no subject alternative names".into() } else { format!("only for {names:?}") }
}

pub(super) fn check_key(certificate: &X509Ref) -> Result<(), String> {
    let is_supported = certificate.public_key().is_ok_and(|key| match key.id() {
        Id::RSA => key.bits() >= SMALLEST_RSA_BITS,
        Id::EC => key.ec_key().is_ok_and(|key| key.group().curve_name().is_some_and(|curve| CURVES.contains(&curve))),
        id => id == Id::ED25519,
    });
    require(is_supported, certificate, "has a key that is too short or of an unsupported type")
}

/// `chain` is a validated path, from the server's certificate to the trusted one.
pub(super) fn check_chain(chain: &[X509]) -> Result<(), String> {
    let for_servers = X509ExtendedKeyUsage::SSL_SERVER | X509ExtendedKeyUsage::ANYEKU;
    chain.iter().try_for_each(|certificate| check_key(certificate))?;
    for (depth, certificate) in chain.iter().enumerate() {
        let may_serve = certificate.extended_key_usage().is_none_or(|usage| usage.intersects(for_servers));
        require(may_serve, certificate, "has an extended key usage without serverAuth")?;
        // Nothing relies on the signature of the trusted certificate.
        let is_trusted = depth + 1 == chain.len();
        let signature = certificate.signature_algorithm().object().nid();
        let is_strong = SIGNATURES.contains(&signature) || signature.as_raw() == Id::ED25519.as_raw();
        require(is_trusted || is_strong, certificate, "is signed with an unsupported algorithm or digest")?;
        if depth > 0 {
            let is_version_1 = certificate.version() == 0;
            let is_ca = is_trusted && is_version_1 || has_text_line(certificate, "CA:TRUE");
            let may_sign = certificate.key_usage().is_none_or(|usage| usage.contains(X509KeyUsage::KEY_CERT_SIGN));
            require(is_ca && may_sign, certificate, "is not a CA that may sign certificates")?;
            let is_within_length = certificate.pathlen().is_none_or(|most| depth - 1 <= most as usize);
            require(is_within_length, certificate, "has a path length that the chain exceeds")?;
        }
    }
    Ok(())
}

/// Searches what `openssl x509 -text` prints, for the extensions that the `openssl` crate has no accessor for.
pub(super) fn has_text_line(certificate: &X509Ref, start: &str) -> bool {
    let text = certificate.to_text().unwrap_or_default();
    String::from_utf8_lossy(&text).lines().any(|line| line.trim_start().starts_with(start))
}

fn require(condition: bool, certificate: &X509Ref, failure: &str) -> Result<(), String> {
    if condition { Ok(()) } else { Err(format!("the certificate of {:?} {failure}", certificate.subject_name())) }
}
