//! Binds claims to volumes, has volumes made and removed, and keeps both from being deleted while in use.

mod claim;
pub(crate) mod ephemeral;
pub(crate) mod matching;
pub(crate) mod protection;
mod provision;
mod volume;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{ObjectReference, PersistentVolume as Volume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::{Context, Controller, Manager};

pub(crate) use self::provision::SELECTED_NODE;
pub use self::provision::{Provisioner, VolumeRequest};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FIRST_RETRY, LONGEST_RETRY, SYNC_TIMEOUT, TIMEOUT, WORKERS};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "volume-binder",
    group: "cluster",
    on_by_default: true,
    summary: "Binds claims to volumes, asks for new volumes, and reclaims released ones",
    upstream: &["persistentvolume-binder-controller"],
    needs_every_namespace: true,
    permissions: &[
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "persistentvolumes"),
        may(&["get", "list", "watch", "patch"], "", "persistentvolumeclaims"),
        may(&["patch"], "", "persistentvolumes/status"),
        may(&["patch"], "", "persistentvolumeclaims/status"),
        may(&["list", "watch"], "storage.k8s.io", "storageclasses"),
        MAY_RECORD_EVENTS,
    ],
    // More workers would mostly race for the same volume.
    settings: &[&[
        WORKERS.with_default("1").setting,
        TIMEOUT.setting,
        SYNC_TIMEOUT.setting,
        FIRST_RETRY.setting,
        LONGEST_RETRY.setting,
    ]],
    ..Registration::of(add_to)
};

/// On a side whose pointer was chosen here, and not by a user.
pub(crate) const BOUND_BY_CONTROLLER: &str = "pv.kubernetes.io/bound-by-controller";
const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";
/// It is older than the field, and overrides it.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(crate) type Provisioners = BTreeMap<String, Arc<dyn Provisioner>>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let provisioners = &settings.parts().provisioners;
    let claims = Controller::with_state(REGISTRATION.name, provisioners.clone(), claim::reconcile);
    manager.add(settings.tune(claims.including_deleting().reads::<StorageClass>())?);
    let volumes = Controller::with_state("volume-reclaimer", provisioners.clone(), volume::reconcile);
    manager.add(settings.tune(volumes.including_deleting())?);
    Ok(())
}

/// `None` if it may still get the default class.
pub(crate) fn class_of_claim(claim: &Claim) -> Option<&str> {
    claim
        .annotations()
        .get(CLASS_ANNOTATION)
        .or_else(|| claim.spec.as_ref()?.storage_class_name.as_ref())
        .map(|it| &**it)
}

fn volume_name(claim: &Claim) -> Option<&str> {
    claim.spec.as_ref()?.volume_name.as_deref().filter(|name| !name.is_empty())
}

fn claim_ref(volume: &Volume) -> Option<&ObjectReference> {
    volume.spec.as_ref()?.claim_ref.as_ref()
}

/// A reference without one only reserves the volume.
fn holder_uid(volume: &Volume) -> Option<&str> {
    claim_ref(volume)?.uid.as_deref().filter(|uid| !uid.is_empty())
}

fn phase(volume: &Volume) -> &str {
    volume.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

/// Only if the volume is as it was read, since the phase follows from that.
async fn set_phase<T, S>(
    volume: Arc<Volume>,
    wanted: &str,
    message: Option<&str>,
    cx: &Context<T, S>,
) -> Result<Arc<Volume>, Error> {
    if phase(&volume) == wanted {
        return Ok(volume);
    }
    let status = serde_json::json!({"status": {"phase": wanted, "message": message}});
    cx.patch(&volume, kube_lookout::context::Patch::Merge(status)).subresource("status").await
}
