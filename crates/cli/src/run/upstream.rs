//! Finds out whether the cluster's own kube-controller-manager is running.

use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::{Api, Client};
use tokio::time::{Instant, sleep, timeout};

pub(crate) const NAMESPACE: &str = "kube-system";
pub(crate) const LEASE: &str = "kube-controller-manager";
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const REQUEST_DEADLINE: Duration = Duration::from_secs(10);

/// Who holds its Lease. Clocks differ, so a Lease counts as held only if it is seen to change within its duration.
pub(super) async fn lease_holder(client: Client) -> Option<String> {
    let leases = Api::namespaced(client, NAMESPACE);
    await_renewal(&leases).await.unwrap_or_else(|error| {
        tracing::warn!("cannot tell whether kube-controller-manager is running: {}", kube_lookout::report(&*error));
        None
    })
}

async fn await_renewal(leases: &Api<Lease>) -> anyhow::Result<Option<String>> {
    let Some(first) = read_held(leases).await? else { return Ok(None) };
    let seconds = first.lease_duration_seconds.unwrap_or(15);
    let deadline = Instant::now() + Duration::from_secs(seconds.try_into().unwrap_or(0));
    tracing::info!("watching the Lease of kube-controller-manager for up to {seconds} s");
    while Instant::now() < deadline {
        sleep(POLL_INTERVAL).await;
        let latest = read_held(leases).await?;
        if latest.as_ref() != Some(&first) {
            return Ok(latest.and_then(|lease| lease.holder_identity));
        }
    }
    Ok(None)
}

async fn read_held(leases: &Api<Lease>) -> anyhow::Result<Option<LeaseSpec>> {
    let lease = timeout(REQUEST_DEADLINE, leases.get_opt(LEASE)).await.context("no answer")??;
    let is_held = |spec: &LeaseSpec| spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    Ok(lease.and_then(|lease| lease.spec).filter(is_held))
}
