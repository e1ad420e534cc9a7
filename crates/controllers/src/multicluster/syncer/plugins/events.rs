//! Events about a tenant's pods, Services and claims come up. The tenant's server expires them.

use k8s_openapi::api::core::v1::{Event, ObjectReference, PersistentVolumeClaim, Pod, Service};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::Object;
use kube_lookout::context::{Error, Kind};

use crate::ProviderError;
use crate::outcome::unless_terminating;
use crate::syncer::tenant::UID;
use crate::syncer::{Audience, Pair, SyncPlugin};

pub(super) struct Events;

impl SyncPlugin for Events {
    type Object = Event;
    const ID: &'static str = "event";
    const WATCHES_TENANTS: bool = false;

    fn audience(&self, shared: &Object<Event>) -> Audience {
        Audience::OwnerOf(shared.namespace().into())
    }

    async fn patrol(&self, _: &Pair<Event>) -> Result<(), ProviderError> {
        Ok(())
    }

    async fn upward(&self, pair: &Pair<Event>) -> Result<(), ProviderError> {
        let Some(event) = pair.shared_object().await? else { return Ok(()) };
        let uid = match event.involved_object.kind.as_deref() {
            Some("Pod") => original_uid::<Pod>(&event.involved_object, pair).await?,
            Some("Service") => original_uid::<Service>(&event.involved_object, pair).await?,
            Some("PersistentVolumeClaim") => {
                original_uid::<PersistentVolumeClaim>(&event.involved_object, pair).await?
            }
            _ => None,
        };
        if uid.is_none() {
            return Ok(());
        }
        let (namespace, tenant) = (Some(pair.key().namespace().to_owned()), pair.in_tenant());
        let wanted = Event {
            metadata: ObjectMeta {
                namespace: namespace.clone(),
                name: Some(event.name_any()),
                ..ObjectMeta::default()
            },
            involved_object: ObjectReference {
                namespace,
                uid,
                resource_version: None,
                ..event.involved_object.clone()
            },
            related: None,
            ..Event::clone(&event)
        };
        match tenant.live().get::<Event>(pair.key()).await? {
            None => _ = unless_terminating(tenant.create(wanted).await)?,
            Some(copy) if (copy.count, &copy.series) == (wanted.count, &wanted.series) => {}
            Some(copy) => {
                _ = tenant.update(&copy, |it| *it = Event { metadata: it.metadata.clone(), ..wanted.clone() }).await?
            }
        }
        Ok(())
    }
}

async fn original_uid<K: Kind>(subject: &ObjectReference, pair: &Pair<Event>) -> Result<Option<String>, Error> {
    let copy = pair.copy_of::<K>(pair.key().namespace(), subject.name.as_deref().unwrap_or_default()).await?;
    Ok(copy.filter(|copy| copy.uid() == subject.uid).and_then(|copy| copy.annotations().get(UID).cloned()))
}
