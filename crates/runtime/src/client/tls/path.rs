//! Has a library find and validate the chain from a server's certificate to a trusted one.

use openssl::error::ErrorStack;
use openssl::stack::{Stack, StackRef};
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509CheckFlags, X509VerifyFlags, X509VerifyParam};
use openssl::x509::{X509, X509Ref, X509StoreContext};
use rustls::pki_types::{CertificateDer, UnixTime};
use webpki::{ALL_VERIFICATION_ALGS, EndEntityCert, KeyUsage};

use super::{policy, reason};

pub(super) const UNKNOWN_AUTHORITY: &str = "it is signed by an unknown authority";
/// OpenSSL's codes for a chain that ends at an untrusted certificate, self-signed or not.
const UNKNOWN_AUTHORITY_CODES: [i32; 3] = [18, 19, 20];

pub(super) fn names_as_issuer(certificate: &X509Ref, issuer: &X509Ref) -> bool {
    certificate.issuer_name().try_cmp(issuer.subject_name()).is_ok_and(|order| order.is_eq())
}

/// Returns the chain, from `leaf` to `anchor`.
pub(super) fn validate(leaf: &X509Ref, presented: &StackRef<X509>, anchor: &X509Ref) -> Result<Vec<X509>, String> {
    match with_openssl(leaf, presented, anchor) {
        // OpenSSL lets `*.example.com` pass a name constraint that excludes `api.example.com`. Go and webpki do not.
        Ok(chain) if has_wildcard(leaf) && chain.iter().any(|it| policy::has_text_line(it, "Excluded:")) => {
            let refusal = "its wildcard cannot be shown to avoid an excluded subtree";
            with_webpki(leaf, presented, anchor).ok_or_else(|| refusal.into())
        }
        Ok(chain) => Ok(chain),
        // OpenSSL misses some chains that Go and webpki find: where a certificate has its issuer's name, where a renewed
        // CA has a new key identifier or serial number, and where the anchor is an intermediate of version 1.
        Err(refusal) => with_webpki(leaf, presented, anchor).ok_or(refusal),
    }
}

fn has_wildcard(leaf: &X509Ref) -> bool {
    leaf.subject_alt_names().iter().flatten().any(|name| name.dnsname().is_some_and(|name| name.starts_with('*')))
}

/// Checks the dates and extensions of a certificate that is itself trusted. Returns it as a chain of one.
pub(super) fn validate_alone(certificate: &X509Ref) -> Result<Vec<X509>, String> {
    let no_others = Stack::new().map_err(|error| reason(&error))?;
    with_openssl(certificate, &no_others, certificate)
}

fn with_openssl(leaf: &X509Ref, presented: &StackRef<X509>, anchor: &X509Ref) -> Result<Vec<X509>, String> {
    let attempt = || -> Result<_, ErrorStack> {
        let mut parameters = X509VerifyParam::new()?;
        parameters.set_flags(X509VerifyFlags::PARTIAL_CHAIN | X509VerifyFlags::POLICY_CHECK)?;
        // A common name is not a host name, so name constraints do not apply to it.
        parameters.set_hostflags(X509CheckFlags::NEVER_CHECK_SUBJECT);
        // Refuses SHA-1, also within RSA-PSS.
        parameters.set_auth_level(1);
        let mut store = X509StoreBuilder::new()?;
        store.set_param(&parameters)?;
        store.add_cert(anchor.to_owned())?;
        X509StoreContext::new()?.init(&store.build(), leaf, presented, |context| {
            Ok(match (context.verify_cert()?, context.chain()) {
                (true, Some(chain)) => Ok(chain.iter().map(ToOwned::to_owned).collect()),
                _ if UNKNOWN_AUTHORITY_CODES.contains(&context.error().as_raw()) => Err(UNKNOWN_AUTHORITY.into()),
                _ => Err(context.error().error_string().into()),
            })
        })
    };
    attempt().map_err(|error| reason(&error))?
}

fn with_webpki(leaf: &X509Ref, presented: &StackRef<X509>, anchor: &X509Ref) -> Option<Vec<X509>> {
    let der = |certificate: &X509Ref| certificate.to_der().ok().map(CertificateDer::from);
    let leaf_der = der(leaf)?;
    let anchor_der = der(anchor)?;
    let others: Vec<_> = presented.iter().skip(1).filter_map(der).collect();
    let anchors = [webpki::anchor_from_trusted_cert(&anchor_der).ok()?];
    let end_entity = EndEntityCert::try_from(&leaf_der).ok()?;
    let usage = KeyUsage::server_auth();
    let path =
        end_entity.verify_for_usage(ALL_VERIFICATION_ALGS, &anchors, &others, UnixTime::now(), usage, None, None);

    let mut chain = vec![leaf.to_owned()];
    for intermediate in path.ok()?.intermediate_certificates() {
        chain.push(X509::from_der(&intermediate.der()).ok()?);
    }
    chain.push(anchor.to_owned());
    // webpki ignores policy constraints, and the anchor's dates and extensions.
    let has_policy_constraints = chain.iter().any(|it| policy::has_text_line(it, "X509v3 Policy Constraints"));
    (!has_policy_constraints && validate_alone(anchor).is_ok()).then_some(chain)
}
