//! Approves a node's request for a client certificate, if RBAC says that the requester may have it. It denies none.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use kube_lookout::context::{Error, Manifest};
use kube_lookout::{Action, Context, Controller};
use serde_json::json;

use super::request::{KUBELET_CLIENT, Request};
use super::{GROUP, add_condition, condition};
use crate::config::Settings;
use crate::setting::Key;

pub(super) const RECHECK: Key<Duration> =
    Key::new("recheckPeriod", "30s", "How often a requester who lacks the right is checked again");

pub(super) fn controller(settings: Settings<'_>) -> anyhow::Result<Controller<Csr, Duration, Error>> {
    Ok(Controller::with_state("csr-approver", settings.get(&RECHECK)?, reconcile))
}

async fn reconcile(csr: Arc<Csr>, cx: Context<Csr, Duration>) -> Result<Action, Error> {
    let is_open = csr.spec.signer_name == KUBELET_CLIENT
        && ["Approved", "Denied", "Failed"].iter().all(|it| condition(&csr, it).is_none());
    let Some(request) = is_open.then(|| Request::check(&csr.spec).ok()).flatten() else { return Ok(Action::done()) };
    let is_renewal = request.common_name() == csr.spec.username;
    for right in is_renewal.then_some("selfnodeclient").into_iter().chain(["nodeclient"]) {
        let attributes = json!({"group": GROUP, "version": "*", "resource": "certificatesigningrequests", "subresource": right, "verb": "create"});
        let asker = &csr.spec;
        let spec = json!({"user": asker.username, "uid": asker.uid, "groups": asker.groups, "extra": asker.extra, "resourceAttributes": attributes});
        let review = cx.create(Manifest::<SubjectAccessReview>::partial(json!({"spec": spec}))).await?;
        if review.status.as_ref().is_some_and(|status| status.allowed) {
            let message = format!("the requester may create certificatesigningrequests/{right}");
            return add_condition(&csr, "approval", ["Approved", "AutoApproved", &message], &cx)
                .await
                .map(|()| Action::done());
        }
    }
    Ok(Action::requeue_after(*cx.state()))
}
