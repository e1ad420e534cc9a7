//! The claim's side of a binding. Each of its four writes is guarded by a version, and any can be taken up after a crash.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume as Volume, PersistentVolumeClaim as Claim};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::{Resource, ResourceExt};
use kube_lookout::context::{Error, Patch};
use kube_lookout::events::Event;
use kube_lookout::{Action, Query};
use serde_json::{Value, json};

use super::{
    BOUND_BY_CONTROLLER, Provisioners, claim_ref, class_of_claim, holder_uid, matching, provision, set_phase,
    volume_name,
};

const BIND_COMPLETED: &str = "pv.kubernetes.io/bind-completed";
const DEFAULT_CLASS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

pub(super) type Context = kube_lookout::Context<Claim, Provisioners>;

pub(super) async fn reconcile(claim: Arc<Claim>, cx: Context) -> anyhow::Result<Action> {
    let is_deleting = claim.metadata.deletion_timestamp.is_some();
    match volume_name(&claim) {
        _ if is_deleting => {}
        name if claim.annotations().contains_key(BIND_COMPLETED) => keep_bound(&claim, name, &cx).await?,
        Some(name) => take_named(&claim, name, &cx).await?,
        None => find_volume(&claim, &cx).await?,
    }
    if is_deleting || volume_name(&claim).is_some() {
        provision::finish(claim, &cx).await?;
    }
    Ok(Action::done())
}

async fn keep_bound(claim: &Claim, name: Option<&str>, cx: &Context) -> Result<(), Error> {
    let (mut reason, mut note) = ("ClaimLost", "its volume no longer exists");
    // A volume may be newer than the cache, so only the server can say that it is lost.
    for (reader, name) in [cx.clone(), cx.live()].into_iter().filter_map(|reader| Some((reader, name?))) {
        match reader.get::<Volume>(name).await? {
            Some(volume) if claim_ref(&volume).is_none() || matching::is_meant_for(&volume, claim) => {
                return bind(claim, volume, cx).await;
            }
            Some(_) => (reason, note) = ("ClaimMisbound", "its volume is bound to another claim"),
            None => {}
        }
    }
    if phase(claim) != "Lost" {
        write_status(json!({"phase": "Lost", "accessModes": null, "capacity": null}), cx).await?;
        cx.record(Event::warning(reason, note));
    }
    Ok(())
}

async fn take_named(claim: &Claim, name: &str, cx: &Context) -> Result<(), Error> {
    let Some(volume) = cx.get::<Volume>(name).await? else { return Ok(()) };
    match (claim_ref(&volume), matching::flaw(&volume, claim)) {
        (None, Some(flaw)) => cx.record(Event::warning("VolumeMismatch", format!("the volume {name} {flaw}"))),
        (Some(_), _) if !matching::is_meant_for(&volume, claim) => {
            cx.record(Event::warning("FailedBinding", format!("the volume {name} belongs to another claim")));
        }
        _ => bind(claim, volume, cx).await?,
    }
    Ok(())
}

async fn find_volume(claim: &Claim, cx: &Context) -> anyhow::Result<()> {
    let name = class_of_claim(claim);
    let class = match name.filter(|name| !name.is_empty()) {
        Some(name) => cx.get::<StorageClass>(name).await?,
        None => None,
    };
    let waits =
        class.as_ref().is_some_and(|class| class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"));
    if let Some(volume) = matching::best(claim, waits, cx).await? {
        return Ok(bind(claim, volume, cx).await?);
    }
    let event = match (name, class) {
        _ if waits && !claim.annotations().contains_key(provision::SELECTED_NODE) => {
            Event::normal("WaitForFirstConsumer", "it will be bound once a pod that uses it is scheduled")
        }
        (_, Some(class)) => return provision::ask(class, cx).await,
        (None, _) if let Some(default) = default_class(cx).await? => {
            let patch = Patch::Merge(json!({"spec": {"storageClassName": default}}));
            let claim = cx.patch(claim, patch).if_unchanged().await?;
            return Box::pin(find_volume(&claim, cx)).await;
        }
        (None | Some(""), _) => Event::normal("FailedBinding", "no volume suits it, and it has no storage class"),
        (Some(name), _) => Event::warning("ProvisioningFailed", format!("there is no storage class {name}")),
    };
    cx.record(event);
    Ok(())
}

/// The newest, if there are several.
async fn default_class(cx: &Context) -> Result<Option<String>, Error> {
    let mut defaults = Vec::new();
    for class in cx.list::<StorageClass>(&Query::all()).await? {
        let class = class.decode()?;
        if DEFAULT_CLASS.iter().any(|key| class.annotations().get(*key).is_some_and(|value| value == "true")) {
            defaults.push((std::cmp::Reverse(class.creation_timestamp()), class.name_any()));
        }
    }
    Ok(defaults.into_iter().min().map(|(_, name)| name))
}

async fn bind(claim: &Claim, mut volume: Arc<Volume>, cx: &Context) -> Result<(), Error> {
    if holder_uid(&volume).is_none() {
        if volume.metadata.deletion_timestamp.is_some() {
            return Ok(());
        }
        // Bound to a claim that has gone, the volume would be released, and perhaps deleted.
        if cx
            .fetch(claim)
            .await?
            .is_none_or(|live| live.is_deleting() || live.resource_version() != cx.object().resource_version())
        {
            return Ok(());
        }
        let mut patch = json!({"spec": {"claimRef": claim.object_ref(&())}});
        if claim_ref(&volume).is_none() {
            patch["metadata"] = json!({"annotations": {BOUND_BY_CONTROLLER: "yes"}});
        }
        volume = cx.patch(&volume, Patch::Merge(patch)).if_unchanged().await?;
    }
    // The claim may have gone since it was cached.
    if matches!(super::phase(&volume), "Released" | "Failed") && cx.fetch(claim).await?.is_none() {
        return Ok(());
    }
    let volume = set_phase(volume, "Bound", None, cx).await?;

    if !claim.annotations().contains_key(BIND_COMPLETED) {
        let mut patch =
            json!({"metadata": {"annotations": {BIND_COMPLETED: "yes"}}, "spec": {"volumeName": volume.name_any()}});
        if volume_name(claim).is_none() {
            patch["metadata"]["annotations"][BOUND_BY_CONTROLLER] = json!("yes");
        }
        cx.patch(claim, Patch::Merge(patch)).if_unchanged().await?;
    }
    let offered = volume.spec.clone().unwrap_or_default();
    let mut status = json!({"phase": "Bound", "accessModes": offered.access_modes});
    // From then on, whoever resizes or modifies the volume keeps these.
    if phase(claim) != "Bound" {
        status["capacity"] = json!(offered.capacity);
        status["currentVolumeAttributesClassName"] = json!(offered.volume_attributes_class_name);
    } else if claim.status.as_ref().is_some_and(|status| status.access_modes == offered.access_modes) {
        return Ok(());
    }
    write_status(status, cx).await
}

async fn write_status(status: Value, cx: &Context) -> Result<(), Error> {
    cx.patch(&cx.object(), Patch::Merge(json!({"status": status}))).subresource("status").await.map(drop)
}

fn phase(claim: &Claim) -> &str {
    claim.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}
