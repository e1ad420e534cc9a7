//! Approves nodes' requests for client certificates, signs approved requests, and deletes old ones.

mod approver;
mod authority;
mod cleaner;
mod request;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::ByteString;
use k8s_openapi::api::certificates::v1::{
    CertificateSigningRequest as Csr, CertificateSigningRequestCondition as Condition,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::context::{Error, Patch};
use kube_lookout::{Action, Context, Controller, Manager};
use serde_json::json;

use self::authority::Authority;
use self::request::{KUBELET_CLIENT, Request, SIGNERS};
use crate::config::Settings;
use crate::number::seconds;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

const GROUP: &str = "certificates.k8s.io";

pub(crate) const REGISTRATION: Registration = Registration {
    name: "csr",
    group: "cluster",
    summary: "Approves nodes' certificate requests, signs approved requests, and deletes old ones",
    upstream: &[
        "certificatesigningrequest-approving-controller",
        "certificatesigningrequest-signing-controller",
        "certificatesigningrequest-cleaner-controller",
    ],
    permissions: &[
        may(&["get", "list", "watch", "delete"], GROUP, "certificatesigningrequests"),
        may(&["patch"], GROUP, "certificatesigningrequests/approval"),
        may(&["patch"], GROUP, "certificatesigningrequests/status"),
        may(&["approve"], GROUP, "signers").only(&[KUBELET_CLIENT]),
        may(&["sign"], GROUP, "signers").only(&SIGNERS),
        may(&["create"], "authorization.k8s.io", "subjectaccessreviews"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[
        &[
            CERTIFICATE.setting,
            KEY.setting,
            LIFETIME.setting,
            approver::RECHECK.setting,
            cleaner::SETTLED.setting,
            cleaner::PENDING.setting,
        ],
        OF_A_QUEUE,
    ],
    ..Registration::of(add_to)
};

const CERTIFICATE: Key<PathBuf> = Key::required("signingCertFile", "The authority's certificate, in PEM form");
const KEY: Key<PathBuf> = Key::required("signingKeyFile", "Its private key, in PEM form");
const LIFETIME: Key<Duration> = Key::new("signingDuration", "8760h", "The longest life of a certificate");

struct Signer {
    certificate: PathBuf,
    key: PathBuf,
    lifetime: Duration,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let [certificate, key] = [&CERTIFICATE, &KEY].map(|key| settings.get(key).map(|path| settings.locate(path)));
    let signer = Signer { certificate: certificate?, key: key?, lifetime: settings.get(&LIFETIME)? };
    Authority::load(&signer.certificate, &signer.key)?;
    manager.add(settings.tune(Controller::with_state("csr-signer", signer, sign))?);
    manager.add(settings.tune(approver::controller(settings)?)?);
    manager.add(settings.tune(cleaner::controller(settings)?)?);
    Ok(())
}

async fn sign(csr: Arc<Csr>, cx: Context<Csr, Signer>) -> anyhow::Result<Action> {
    let is_due =
        condition(&csr, "Approved").is_some() && ["Denied", "Failed"].iter().all(|it| condition(&csr, it).is_none());
    if !is_due || issued(&csr).is_some() || !SIGNERS.contains(&&*csr.spec.signer_name) {
        return Ok(Action::done());
    }
    match Request::check(&csr.spec) {
        Err(flaw) => {
            add_condition(&csr, "status", ["Failed", "SignerValidationFailure", &flaw.to_string()], &cx).await?
        }
        Ok(request) => {
            let Signer { certificate, key, lifetime } = cx.state();
            let lifetime = csr.spec.expiration_seconds.map_or(*lifetime, |asked| seconds(asked).min(*lifetime));
            // Read each time, so that the files can be rotated.
            let pem = Authority::load(certificate, key)?.issue(request, lifetime, Timestamp::now())?;
            let status = json!({"status": {"certificate": ByteString(pem.into_bytes())}});
            cx.patch(&csr, Patch::Merge(status)).subresource("status").await?;
        }
    }
    Ok(Action::done())
}

fn condition<'a>(csr: &'a Csr, type_: &str) -> Option<&'a Condition> {
    csr.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == type_ && it.status == "True")
}

fn issued(csr: &Csr) -> Option<&[u8]> {
    Some(&*csr.status.as_ref()?.certificate.as_ref()?.0).filter(|pem| !pem.is_empty())
}

async fn add_condition<S>(
    csr: &Csr,
    subresource: &str,
    [type_, reason, message]: [&str; 3],
    cx: &Context<Csr, S>,
) -> Result<(), Error> {
    let stored = csr.status.iter().flat_map(|status| status.conditions.iter().flatten()).map(|it| json!(it));
    let new = json!({"type": type_, "status": "True", "reason": reason, "message": message, "lastUpdateTime": Time(Timestamp::now())});
    let patch = Patch::Merge(json!({"status": {"conditions": Vec::from_iter(stored.chain([new]))}}));
    cx.patch(csr, patch).subresource(subresource).if_unchanged().await.map(drop)
}
