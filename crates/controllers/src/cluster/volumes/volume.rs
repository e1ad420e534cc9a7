//! The volume's side: its phase, and what becomes of it once its claim has gone.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolume as Volume, PersistentVolumeClaim as Claim};
use kube::ResourceExt;
use kube_lookout::Action;
use kube_lookout::context::{Error, Patch, Target};
use kube_lookout::events::Event;
use serde_json::json;

use super::provision::FINALIZER;
use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY, Provisioners, claim_ref, holder_uid, phase, set_phase, volume_name};

type Context = kube_lookout::Context<Volume, Provisioners>;

pub(super) async fn reconcile(volume: Arc<Volume>, cx: Context) -> anyhow::Result<Action> {
    let Some((reference, uid)) = claim_ref(&volume).zip(holder_uid(&volume)) else {
        let volume = set_phase(volume, "Available", None, &cx).await?;
        return Ok(let_go_if_deleted(&volume, &cx).await.map(|()| Action::done())?);
    };
    let [namespace, name] = [&reference.namespace, &reference.name].map(|it| it.as_deref().unwrap_or_default());
    let claim = match cx.get::<Claim>((namespace, name)).await?.filter(|claim| claim.uid().as_deref() == Some(uid)) {
        Some(claim) => Some(claim),
        // Nothing follows from this one, so it costs no request.
        None if phase(&volume) == "Released" && policy(&volume) == "Retain" => None,
        None => {
            cx.fetch(Target::<Claim>::named(namespace, name).with_uid(uid)).await?.map(|it| it.decode()).transpose()?
        }
    };
    match claim.as_deref().map(volume_name) {
        // The claim's own pass completes the binding.
        Some(None) => {}
        Some(Some(chosen)) if chosen == volume.name_any() => {
            // The cache may still have a claim that has gone.
            if !is_released(&volume) || cx.fetch(Target::<Claim>::named(namespace, name).with_uid(uid)).await?.is_some()
            {
                set_phase(volume.clone(), "Bound", None, &cx).await?;
            }
        }
        Some(Some(_)) if !(volume.annotations().contains_key(PROVISIONED_BY) && policy(&volume) == "Delete") => {
            unbind(&volume, &cx).await?
        }
        _ => reclaim(volume.clone(), &cx).await?,
    }
    Ok(Action::done())
}

/// A user's reservation stays.
async fn unbind(volume: &Volume, cx: &Context) -> Result<(), Error> {
    let patch = match volume.annotations().contains_key(BOUND_BY_CONTROLLER) {
        true => json!({"metadata": {"annotations": {BOUND_BY_CONTROLLER: null}}, "spec": {"claimRef": null}}),
        false => json!({"spec": {"claimRef": {"uid": null}}}),
    };
    let volume = cx.patch(volume, Patch::Merge(patch)).if_unchanged().await?;
    set_phase(volume, "Available", None, cx).await.map(drop)
}

async fn reclaim(volume: Arc<Volume>, cx: &Context) -> anyhow::Result<()> {
    let volume = if is_released(&volume) { volume } else { set_phase(volume, "Released", None, cx).await? };
    let maker = volume.annotations().get(PROVISIONED_BY);
    let is_external = maker.is_some_and(|maker| !maker.starts_with("kubernetes.io/"))
        || volume.annotations().contains_key("pv.kubernetes.io/migrated-to")
        || volume.spec.as_ref().is_some_and(|spec| spec.csi.is_some());
    let (reason, message) = match (policy(&volume), maker.and_then(|maker| cx.state().get(maker))) {
        ("Retain", _) => return Ok(let_go_if_deleted(&volume, cx).await?),
        ("Delete", Some(provisioner)) => return delete(volume.clone(), provisioner.clone(), cx).await,
        ("Delete", None) if is_external => return Ok(()),
        ("Delete", None) => ("VolumeFailedDelete", "it has no provisioner that could delete it".into()),
        (other, _) => ("VolumeFailedRecycle", format!("Lookout does not support the reclaim policy {other}")),
    };
    if phase(&volume) != "Failed" {
        set_phase(volume.clone(), "Failed", Some(&message), cx).await?;
        cx.record(Event::warning(reason, message));
    }
    Ok(let_go_if_deleted(&volume, cx).await?)
}

async fn delete(volume: Arc<Volume>, provisioner: Arc<dyn super::Provisioner>, cx: &Context) -> anyhow::Result<()> {
    // The object is deleted first, and only as it was read. From then on no claim can get it, while the finalizer holds it.
    if volume.metadata.deletion_timestamp.is_none() {
        let mut finalizers = volume.finalizers().to_vec();
        let held = if finalizers.iter().any(|name| name == FINALIZER) {
            volume
        } else {
            finalizers.push(FINALIZER.into());
            cx.patch(&volume, Patch::Merge(json!({"metadata": {"finalizers": finalizers}}))).if_unchanged().await?
        };
        return Ok(cx.delete(&held).if_unchanged().await?);
    }
    // Someone may just have chosen to keep the storage.
    if cx
        .fetch(&volume)
        .await?
        .is_none_or(|live| Some(live.resource_version()) != volume.metadata.resource_version.as_deref())
    {
        return Ok(());
    }
    let doomed = volume.clone();
    match cx.operation(volume.uid(), || async move { provisioner.delete(&doomed).await }) {
        Ok(None) => Ok(()),
        Ok(Some(_)) => Ok(drop_finalizer(&volume, cx).await?),
        Err(error) => {
            cx.record(Event::warning("VolumeFailedDelete", error.to_string()));
            Err(anyhow::Error::from_boxed(error))
        }
    }
}

/// For a volume whose storage is to stay.
async fn let_go_if_deleted(volume: &Volume, cx: &Context) -> Result<(), Error> {
    if volume.metadata.deletion_timestamp.is_some() { drop_finalizer(volume, cx).await } else { Ok(()) }
}

async fn drop_finalizer(volume: &Volume, cx: &Context) -> Result<(), Error> {
    cx.update(volume, |it| it.finalizers_mut().retain(|name| name != FINALIZER)).await.map(drop)
}

fn is_released(volume: &Volume) -> bool {
    matches!(phase(volume), "Released" | "Failed")
}

fn policy(volume: &Volume) -> &str {
    volume.spec.as_ref().and_then(|spec| spec.persistent_volume_reclaim_policy.as_deref()).unwrap_or("Retain")
}
