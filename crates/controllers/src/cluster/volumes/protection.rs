//! Holds a deleted claim until no pod uses it, and a deleted volume until no claim does.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolume as Volume, PersistentVolumeClaim as Claim, Pod};
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager, Query};
use serde::Deserialize;

use super::{holder_uid, phase};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "volume-protection",
    group: "cluster",
    on_by_default: true,
    summary: "Keeps claims and volumes from being removed while they are in use",
    upstream: &["persistentvolumeclaim-protection-controller", "persistentvolume-protection-controller"],
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "persistentvolumeclaims"),
        may(&["get", "list", "watch", "patch"], "", "persistentvolumes"),
        may(&["list", "watch"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[RECHECK.setting]],
    ..Registration::of(add_to)
};

const RECHECK: Key<Duration> =
    Key::new("recheckPeriod", "1m", "How often one that is held is looked at, besides on each change");

#[derive(Deserialize, PartialEq)]
struct User {
    metadata: Metadata,
    spec: Spec,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    uid: String,
    deletion_grace_period_seconds: Option<i64>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    volumes: Vec<k8s_openapi::api::core::v1::Volume>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let recheck = settings.get(&RECHECK)?;
    let claims = Controller::with_state("claim-protection", recheck, async |_, _| Ok(Action::done()));
    manager
        .add(settings.tune(claims.finalizer("kubernetes.io/pvc-protection", release_claim).sharded().reads::<Pod>())?);
    let volumes = Controller::with_state(REGISTRATION.name, recheck, async |_, _| Ok(Action::done()));
    manager.add(settings.tune(volumes.finalizer("kubernetes.io/pv-protection", release_volume))?);
    Ok(())
}

async fn release_claim(claim: Arc<Claim>, cx: Context<Claim, Duration>) -> Result<Cleanup, Error> {
    // A pod may be newer than the cache, so only the server can say that there is none.
    for reader in [cx.clone(), cx.live()] {
        let pods = reader.list_views::<Pod, User>(&Query::namespace(cx.object().namespace())).await?;
        if pods.iter().any(|(key, pod)| pod.uses(key.name(), &claim)) {
            return Ok(Cleanup::NotYet(*cx.state()));
        }
    }
    Ok(Cleanup::Done)
}

async fn release_volume(volume: Arc<Volume>, cx: Context<Volume, Duration>) -> Result<Cleanup, Error> {
    // One that has a claim but not yet the phase is half way to being bound.
    let is_bound =
        |it: &Volume| phase(it) == "Bound" || holder_uid(it).is_some() && !matches!(phase(it), "Released" | "Failed");
    let is_held = is_bound(&volume)
        || cx.fetch(&volume).await?.map(|live| live.decode()).transpose()?.is_some_and(|it| is_bound(&it));
    Ok(if is_held { Cleanup::NotYet(*cx.state()) } else { Cleanup::Done })
}

impl User {
    fn uses(&self, name: &str, claim: &Claim) -> bool {
        // Such a pod may be waiting for the very claim that was made for it.
        let has_stopped = self.metadata.deletion_grace_period_seconds == Some(0);
        let is_its_own = !has_stopped && claim.owner_references().iter().any(|owner| owner.uid == self.metadata.uid);
        !self.spec.node_name.is_empty()
            && self.spec.volumes.iter().any(|volume| match &volume.persistent_volume_claim {
                Some(source) => source.claim_name == claim.name_any(),
                None => {
                    volume.ephemeral.is_some() && is_its_own && claim.name_any() == format!("{name}-{}", volume.name)
                }
            })
    }
}
