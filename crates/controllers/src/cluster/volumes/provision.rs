//! Has a volume made for a claim, in this process or by another.

use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeSpec};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use kube_lookout::context::Error;
use kube_lookout::events::Event;

use super::claim::Context;
use super::{BOUND_BY_CONTROLLER, PROVISIONED_BY};
use crate::ProviderError;

pub(crate) const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// Keeps a volume that was made here until its storage has been dealt with.
pub(super) const FINALIZER: &str = "lookout/provisioned";
/// Keeps a claim from before its storage is made until the volume is stored, since nothing else would record that storage.
const CLAIM_FINALIZER: &str = "lookout/provisioning";
const REQUESTS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];

/// Makes and removes storage, for the classes that name it. See [`Config::provisioner`](crate::Config::provisioner).
///
/// After a failure or a crash, either call is made again, and must then succeed without a second effect.
pub trait Provisioner: Send + Sync + 'static {
    /// Makes storage under the request's name, and gives the source of its volume, such as `nfs`, and any `nodeAffinity`.
    /// A capacity, access modes or mount options that it leaves out are those that were asked for.
    ///
    /// If the claim is deleted or binds to another volume meanwhile, this is called once more, and the volume is then reclaimed
    /// like any other. An error from that call is taken to mean that there is no storage under the name.
    fn provision<'a>(
        &'a self,
        request: &'a VolumeRequest,
    ) -> BoxFuture<'a, Result<PersistentVolumeSpec, ProviderError>>;

    /// Removes the storage of a volume. It is called only once the server has said that no claim has the volume.
    fn delete<'a>(&'a self, volume: &'a PersistentVolume) -> BoxFuture<'a, Result<(), ProviderError>>;
}

/// What a [`Provisioner`] is asked for.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct VolumeRequest {
    /// The name that the volume will have, which is the same each time for one claim.
    pub name: String,
    /// The claim. A provisioner must refuse one whose selector, data source or attributes class it cannot honour.
    pub claim: Arc<PersistentVolumeClaim>,
    /// Its class, with the parameters.
    pub class: Arc<StorageClass>,
    /// The node of its first pod, if the class waits for one.
    pub node: Option<String>,
}

pub(super) async fn ask(class: Arc<StorageClass>, cx: &Context) -> anyhow::Result<()> {
    let (claim, name) = (cx.object().decode()?, class.provisioner.clone());
    let provisioner = cx.state().get(&name).cloned();
    if provisioner.is_none() && name.starts_with("kubernetes.io/") {
        cx.record(Event::warning(
            "ProvisioningFailed",
            format!("no volume suits it, and Lookout has no provisioner {name}"),
        ));
        return Ok(());
    }
    let mark = |claim: &mut PersistentVolumeClaim| {
        claim.annotations_mut().extend(REQUESTS.map(|key| (key.into(), name.clone())));
        if provisioner.is_some() && !is_held(claim) && claim.metadata.deletion_timestamp.is_none() {
            claim.finalizers_mut().push(CLAIM_FINALIZER.into());
        }
    };
    if provisioner.is_some() && cx.get::<PersistentVolume>(&volume_name(cx)).await?.is_some() {
        return Ok(release(cx).await?);
    }
    let claim = cx.update(&claim, mark).await?;
    match provisioner {
        Some(provisioner) if is_held(&claim) => {
            Ok(make(claim, class, provisioner, cx).await?.map_err(anyhow::Error::from_boxed)?)
        }
        Some(_) => Ok(()),
        None => {
            cx.record(Event::normal(
                "ExternalProvisioning",
                format!("waiting for {name}, or someone else, to make a volume"),
            ));
            Ok(())
        }
    }
}

/// For a claim that is being deleted or has a volume. Any storage that was being made for it still gets a volume.
pub(super) async fn finish(claim: Arc<PersistentVolumeClaim>, cx: &Context) -> anyhow::Result<()> {
    if !is_held(&claim) {
        return Ok(());
    }
    let name = claim.annotations().get(REQUESTS[0]).cloned().unwrap_or_default();
    let provisioner = cx.state().get(&name).cloned();
    if cx.get::<PersistentVolume>(&volume_name(cx)).await?.is_none() {
        let class_name = super::class_of_claim(&claim).unwrap_or_default();
        // The class may have been deleted with the claim. No pod has used the storage, so it need not be retained.
        let class = cx.get::<StorageClass>(class_name).await?.filter(|class| class.provisioner == name);
        let class = class.unwrap_or_else(|| {
            let metadata = ObjectMeta { name: Some(class_name.into()), ..ObjectMeta::default() };
            let reclaim_policy = Some("Delete".into());
            Arc::new(StorageClass { metadata, provisioner: name.clone(), reclaim_policy, ..StorageClass::default() })
        });
        let Some(provisioner) = provisioner else {
            let note = format!("Lookout has no provisioner {name}, so any storage named {} stays", volume_name(cx));
            cx.record(Event::warning("ProvisioningFailed", note));
            return Ok(release(cx).await?);
        };
        if make(claim, class, provisioner, cx).await?.is_ok() {
            return Ok(());
        }
    }
    Ok(release(cx).await?)
}

/// Has the storage made, and stores its volume once it is. The inner error is the provisioner's.
async fn make(
    claim: Arc<PersistentVolumeClaim>,
    class: Arc<StorageClass>,
    provisioner: Arc<dyn Provisioner>,
    cx: &Context,
) -> Result<Result<(), ProviderError>, Error> {
    let node = claim.annotations().get(SELECTED_NODE).cloned();
    let request = VolumeRequest { name: volume_name(cx), claim, class, node };
    let asked = request.clone();
    match cx.operation(&request.name, || async move { provisioner.provision(&asked).await }) {
        Ok(None) => {}
        Ok(Some(source)) => {
            let volume = request.volume(PersistentVolumeSpec::clone(&source));
            // Even one that does not suit is stored, so that its storage goes with the claim.
            cx.create(volume.clone()).await?;
            cx.record(match super::matching::flaw(&volume, &request.claim) {
                Some(flaw) => Event::warning("ProvisioningFailed", format!("the volume that was made {flaw}")),
                None => Event::normal("ProvisioningSucceeded", format!("made the volume {}", request.name)),
            });
            release(cx).await?;
        }
        Err(error) => {
            cx.record(Event::warning("ProvisioningFailed", error.to_string()));
            return Ok(Err(error));
        }
    }
    Ok(Ok(()))
}

async fn release(cx: &Context) -> Result<(), Error> {
    cx.update(&cx.object(), |claim| claim.finalizers_mut().retain(|name| name != CLAIM_FINALIZER)).await.map(drop)
}

fn is_held(claim: &PersistentVolumeClaim) -> bool {
    claim.finalizers().iter().any(|name| name == CLAIM_FINALIZER)
}

fn volume_name(cx: &Context) -> String {
    format!("pvc-{}", cx.object().uid())
}

impl VolumeRequest {
    fn volume(&self, made: PersistentVolumeSpec) -> PersistentVolume {
        let wanted = self.claim.spec.clone().unwrap_or_default();
        let annotations =
            [(PROVISIONED_BY.into(), self.class.provisioner.clone()), (BOUND_BY_CONTROLLER.into(), "yes".into())];
        let metadata = ObjectMeta {
            name: Some(self.name.clone()),
            annotations: Some(annotations.into()),
            finalizers: Some(vec![FINALIZER.into()]),
            ..ObjectMeta::default()
        };
        let spec = PersistentVolumeSpec {
            claim_ref: Some(self.claim.object_ref(&())),
            storage_class_name: Some(self.class.name_any()),
            persistent_volume_reclaim_policy: self.class.reclaim_policy.clone(),
            volume_mode: wanted.volume_mode,
            volume_attributes_class_name: wanted.volume_attributes_class_name,
            capacity: made.capacity.or(wanted.resources.and_then(|it| it.requests)),
            access_modes: made.access_modes.or(wanted.access_modes),
            mount_options: made.mount_options.or(self.class.mount_options.clone()),
            ..made
        };
        PersistentVolume { metadata, spec: Some(spec), status: None }
    }
}
