//! Reads a request, and holds it to the rules of its signer. The API server has checked its signature.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::certificates::v1::CertificateSigningRequestSpec;
use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use x509_cert::der::oid::db::{rfc4519, rfc5280};
use x509_cert::der::oid::{AssociatedOid, ObjectIdentifier};
use x509_cert::der::{Decode, Tag, Tagged};
use x509_cert::ext::Extension;
use x509_cert::ext::pkix::name::GeneralName;
use x509_cert::ext::pkix::{KeyUsage, KeyUsages, SubjectAltName};
use x509_cert::name::{Name, RdnSequence};
use x509_cert::request::{CertReq, ExtensionReq};
use x509_cert::spki::SubjectPublicKeyInfoOwned;

pub(super) const KUBELET_CLIENT: &str = "kubernetes.io/kube-apiserver-client-kubelet";
const KUBELET_SERVING: &str = "kubernetes.io/kubelet-serving";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client";
pub(super) const SIGNERS: [&str; 4] = [KUBELET_CLIENT, KUBELET_SERVING, CLIENT, "kubernetes.io/legacy-unknown"];

/// All of a request that reaches its certificate. Any other extension that it asks for is dropped.
pub(super) struct Request {
    pub(super) subject: Name,
    pub(super) key: SubjectPublicKeyInfoOwned,
    pub(super) names: Vec<GeneralName>,
    pub(super) key_usage: KeyUsage,
    pub(super) purposes: Vec<ObjectIdentifier>,
}

impl Request {
    pub(super) fn check(spec: &CertificateSigningRequestSpec) -> anyhow::Result<Self> {
        let request = Self::read(spec)?;
        let is_for = |purpose| request.purposes == [purpose];
        match &*spec.signer_name {
            CLIENT => {
                ensure!(is_for(rfc5280::ID_KP_CLIENT_AUTH), "its usages must have client auth, and not server auth")
            }
            KUBELET_CLIENT => {
                request.check_node()?;
                ensure!(is_for(rfc5280::ID_KP_CLIENT_AUTH), "its usages must have client auth, and not server auth");
                ensure!(request.names.is_empty(), "it may have no alternative names");
            }
            KUBELET_SERVING => {
                request.check_node()?;
                ensure!(is_for(rfc5280::ID_KP_SERVER_AUTH), "its usages must have server auth, and not client auth");
                let is_host = |name: &GeneralName| matches!(name, GeneralName::DnsName(_) | GeneralName::IpAddress(_));
                ensure!(
                    !request.names.is_empty() && request.names.iter().all(is_host),
                    "it must have DNS names or IP addresses, and no other names"
                );
            }
            _ => {}
        }
        Ok(request)
    }

    pub(super) fn common_name(&self) -> Option<String> {
        self.attributes(rfc4519::CN).pop().flatten()
    }

    fn read(spec: &CertificateSigningRequestSpec) -> anyhow::Result<Self> {
        // Parsers differ on which of several blocks is the first, and the server has checked only its own choice.
        let blocks = String::from_utf8_lossy(&spec.request.0).matches("-----BEGIN").count();
        ensure!(blocks == 1, "it must have exactly one PEM block");
        let der =
            CertificateSigningRequestDer::from_pem_slice(&spec.request.0).ok().context("it is not in PEM form")?;
        let info = CertReq::from_der(&der).ok().context("it is not a PKCS #10 request")?.info;
        let mut names = Vec::new();
        for value in info.attributes.iter().filter(|it| it.oid == ExtensionReq::OID).flat_map(|it| it.values.iter()) {
            let extensions: Vec<Extension> = value.decode_as().ok().context("its extensions are malformed")?;
            for extension in extensions.iter().filter(|extension| extension.extn_id == SubjectAltName::OID) {
                names.extend(
                    SubjectAltName::from_der(extension.extn_value.as_bytes())
                        .ok()
                        .context("its alternative names are malformed")?
                        .0,
                );
            }
        }
        names.retain(|name| {
            use GeneralName::{DnsName, IpAddress, Rfc822Name, UniformResourceIdentifier};
            matches!(name, DnsName(_) | IpAddress(_) | Rfc822Name(_) | UniformResourceIdentifier(_))
        });
        let (mut key_usage, mut purposes) = (KeyUsage(Default::default()), Vec::new());
        for usage in spec.usages.iter().flatten() {
            match &**usage {
                "digital signature" => key_usage.0 |= KeyUsages::DigitalSignature,
                "key encipherment" => key_usage.0 |= KeyUsages::KeyEncipherment,
                "client auth" => purposes.push(rfc5280::ID_KP_CLIENT_AUTH),
                "server auth" => purposes.push(rfc5280::ID_KP_SERVER_AUTH),
                other => bail!("the usage {other:?} is not allowed"),
            }
        }
        Ok(Self { subject: standard_part(&info.subject)?, key: info.public_key, names, key_usage, purposes })
    }

    fn check_node(&self) -> anyhow::Result<()> {
        ensure!(
            self.attributes(rfc4519::O) == [Some("system:nodes".into())],
            "its only organisation must be system:nodes"
        );
        // Of two, the one that was checked might not be the one that a server reads.
        let is_node = matches!(&*self.attributes(rfc4519::CN), [Some(name)] if name.starts_with("system:node:"));
        ensure!(is_node, "it must have one common name, which begins with system:node:");
        ensure!(self.key_usage.digital_signature(), "its usages must have digital signature");
        Ok(())
    }

    /// `None` for a value that is not plain text.
    fn attributes(&self, oid: ObjectIdentifier) -> Vec<Option<String>> {
        let all = self.subject.0.iter().flat_map(|set| set.0.iter()).filter(|attribute| attribute.oid == oid);
        let is_text = |tag| matches!(tag, Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString);
        all.map(|it| str::from_utf8(it.value.value()).ok().filter(|_| is_text(it.value.tag())).map(String::from))
            .collect()
    }
}

/// In upstream's order. The server would take a user's UID from one of the other attributes.
fn standard_part(subject: &Name) -> anyhow::Result<Name> {
    use rfc4519::{C, CN, L, O, OU, POSTAL_CODE, SERIAL_NUMBER, ST, STREET};
    let all = || subject.0.iter().flat_map(|set| set.0.iter());
    let kept = [C, ST, L, STREET, POSTAL_CODE, O, OU, CN, SERIAL_NUMBER]
        .into_iter()
        .flat_map(|oid| all().filter(move |it| it.oid == oid));
    Ok(RdnSequence(kept.map(|attribute| vec![attribute.clone()].try_into()).collect::<Result<_, _>>()?))
}
