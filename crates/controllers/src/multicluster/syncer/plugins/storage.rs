//! Claims go down. The volumes that they get come up, and so do the public classes.

use k8s_openapi::api::core::v1::{Namespace, PersistentVolume as Volume, PersistentVolumeClaim as Claim, Pod};
use k8s_openapi::api::storage::v1::StorageClass;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use kube_lookout::context::Error;
use kube_lookout::{Context, Object};

use super::upward::{copy_up, everyone_if_public, if_public, remove_stray};
use crate::ProviderError;
use crate::syncer::pair::is_copy_of;
use crate::syncer::tenant::NAMESPACE;
use crate::syncer::{Audience, Pair, SyncPlugin};

pub(super) struct Claims;
pub(super) struct Volumes;
pub(super) struct Classes;

impl SyncPlugin for Claims {
    type Object = Claim;
    const ID: &'static str = "persistentvolumeclaim";

    async fn downward(&self, pair: &Pair<Claim>) -> Result<(), ProviderError> {
        if is_ephemeral(pair).await? {
            return Ok(());
        }
        let shape = |copy: &mut Claim, original: &Claim| {
            let mut wanted = original.spec.clone().unwrap_or_default();
            // It could name a claim of another tenant.
            wanted.data_source_ref.iter_mut().for_each(|source| source.namespace = None);
            let resources = wanted.resources.clone();
            copy.spec.get_or_insert(wanted).resources = resources;
        };
        pair.copy_down(shape).await
    }

    /// The tenant's own binder binds it, once its volume has come up.
    async fn upward(&self, pair: &Pair<Claim>) -> Result<(), ProviderError> {
        let Some((original, copy)) = pair.both().await? else { return Ok(()) };
        if let Some(capacity) = copy.status.as_ref().and_then(|status| status.capacity.as_ref()) {
            let edit = |it: &mut Claim| it.status.get_or_insert_default().capacity = Some(capacity.clone());
            pair.in_tenant().update(&original, edit).status().await?;
        }
        Ok(())
    }
}

/// The shared cluster makes such a claim itself, for the pod's copy, which could use no other.
async fn is_ephemeral(pair: &Pair<Claim>) -> Result<bool, Error> {
    let Some(claim) = pair.tenant_object().await? else { return Ok(false) };
    let Some(owner) = claim.owner_references().iter().find(|it| it.kind == "Pod" && it.controller == Some(true)) else {
        return Ok(false);
    };
    let Some(volume) = pair.key().name().strip_prefix(&format!("{}-", owner.name)) else { return Ok(false) };
    let pod = pair.in_tenant().get::<Pod>((pair.key().namespace(), &owner.name)).await?;
    Ok(pod.is_none_or(|pod| {
        pod.spec.iter().flat_map(|it| it.volumes.iter().flatten()).any(|it| it.name == volume && it.ephemeral.is_some())
    }))
}

impl SyncPlugin for Volumes {
    type Object = Volume;
    const ID: &'static str = "persistentvolume";

    fn audience(&self, shared: &Object<Volume>) -> Audience {
        let claimant = shared.decode().ok().and_then(|it| it.spec.as_ref()?.claim_ref.as_ref()?.namespace.clone());
        claimant.map_or(Audience::Nobody, Audience::OwnerOf)
    }

    async fn patrol(&self, pair: &Pair<Volume>) -> Result<(), ProviderError> {
        remove_stray(pair, |shared, tenant| async move { wanted_volume(pair, &shared, &tenant).await }).await
    }

    async fn upward(&self, pair: &Pair<Volume>) -> Result<(), ProviderError> {
        copy_up(pair, wanted_volume(pair, pair.in_shared(), pair.in_tenant()).await?, |copy, wanted| {
            let claim_ref = copy.spec.take().and_then(|spec| spec.claim_ref);
            copy.spec = wanted.spec.clone();
            // The tenant's binder adds to the reference, and that is no drift.
            for spec in copy.spec.iter_mut() {
                let uid = spec.claim_ref.as_ref().and_then(|it| it.uid.clone());
                spec.claim_ref = claim_ref.clone().filter(|it| it.uid == uid).or(spec.claim_ref.take());
            }
        })
        .await
    }
}

/// The volume as the tenant should see it, if it is bound to the copy of one of the tenant's claims.
async fn wanted_volume(
    pair: &Pair<Volume>,
    shared: &Context<()>,
    tenant: &Context<()>,
) -> Result<Option<Volume>, Error> {
    let volume = shared.get::<Volume>(pair.key()).await?;
    let Some((volume, reference)) = volume.as_ref().and_then(|it| Some((it, it.spec.as_ref()?.claim_ref.as_ref()?)))
    else {
        return Ok(None);
    };
    let [Some(namespace), Some(name)] = [&reference.namespace, &reference.name] else { return Ok(None) };
    // The claim may be slow to show.
    pair.note(shared.get::<Namespace>(namespace).await?.filter(|it| pair.tenant().has_marked(it.annotations())));
    let copy = shared
        .get::<Claim>((namespace, name))
        .await?
        .filter(|it| it.uid() == reference.uid && pair.tenant().has_marked(it.annotations()));
    let Some((copy, home)) = copy.as_ref().and_then(|it| Some((it, it.annotations().get(NAMESPACE)?))) else {
        return Ok(None);
    };
    let is_bound = volume.status.as_ref().is_some_and(|status| status.phase.as_deref() == Some("Bound"));
    let claim = tenant.get::<Claim>((home, name)).await?.filter(|claim| is_bound && is_copy_of(&**copy, &**claim));
    Ok(claim.map(|claim| {
        let mut wanted = Volume { status: None, ..Volume::clone(volume) };
        let reference = k8s_openapi::api::core::v1::ObjectReference { resource_version: None, ..claim.object_ref(&()) };
        wanted.spec.get_or_insert_default().claim_ref = Some(reference);
        // With `provisioned-by`, a provisioner in the tenant would delete the shared storage.
        wanted.annotations_mut().retain(|key, _| !pair.tenant().is_opaque(key));
        wanted
    }))
}

impl SyncPlugin for Classes {
    type Object = StorageClass;
    const ID: &'static str = "storageclass";

    fn audience(&self, shared: &Object<StorageClass>) -> Audience {
        everyone_if_public(shared)
    }

    async fn patrol(&self, pair: &Pair<StorageClass>) -> Result<(), ProviderError> {
        remove_stray(pair, |shared, _| async move { if_public(pair, &shared).await }).await
    }

    async fn upward(&self, pair: &Pair<StorageClass>) -> Result<(), ProviderError> {
        let wanted = if_public(pair, pair.in_shared()).await?;
        let shape = |copy: &mut StorageClass, wanted: &StorageClass| {
            *copy =
                StorageClass { metadata: ObjectMeta { annotations: None, ..copy.metadata.clone() }, ..wanted.clone() }
        };
        copy_up(pair, wanted, shape).await
    }
}
