//! Deletes requests that have had their answer, or will never get one.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::certificates::v1::CertificateSigningRequest as Csr;
use kube_lookout::context::Error;
use kube_lookout::{Action, Context, Controller};

use super::{authority, condition, issued};
use crate::config::Settings;
use crate::number::time_left;
use crate::setting::Key;

pub(super) const SETTLED: Key<Duration> =
    Key::new("keepSettledFor", "1h", "How long an issued, denied or failed request is kept");
pub(super) const PENDING: Key<Duration> = Key::new("keepPendingFor", "24h", "How long any other request is kept");

pub(super) struct Ages {
    settled: Duration,
    pending: Duration,
}

pub(super) fn controller(settings: Settings<'_>) -> anyhow::Result<Controller<Csr, Ages, Error>> {
    Ok(Controller::with_state(
        "csr-cleaner",
        Ages { settled: settings.get(&SETTLED)?, pending: settings.get(&PENDING)? },
        reconcile,
    ))
}

async fn reconcile(csr: Arc<Csr>, cx: Context<Csr, Ages>) -> Result<Action, Error> {
    let approval = condition(&csr, "Approved");
    let answer = condition(&csr, "Denied").or(condition(&csr, "Failed")).or(issued(&csr).and(approval));
    let since =
        answer.or(approval).and_then(|it| it.last_update_time.as_ref()).or(csr.metadata.creation_timestamp.as_ref());
    let (now, kept_for) = (Timestamp::now(), if answer.is_some() { cx.state().settled } else { cx.state().pending });
    let expiry = issued(&csr).and_then(authority::expiry).map(|end| time_left(Duration::ZERO, end, now));
    match expiry.into_iter().chain([time_left(kept_for, since.map_or(now, |time| time.0), now)]).min().flatten() {
        Some(left) => Ok(Action::requeue_after(left)),
        None => cx.delete(&csr).if_unchanged().await.map(|()| Action::done()),
    }
}
