//! Names the quotas for which something has been freed. An addition names none, since admission has counted it.

use std::time::Duration;

use futures::channel::mpsc;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, Service};
use kube_lookout::context::Kind;
use kube_lookout::hash::HashMap;
use kube_lookout::{Event, Informer, Manager, Object, ObjectKey, Query, ResourceType, clock};
use parking_lot::Mutex;

use super::scopes;
use super::usage::{self, Meter};
use crate::kinds::cached;

const SYNC_PATIENCE: Duration = Duration::from_secs(5);

type Keys = BoxStream<'static, ObjectKey>;
type Watcher = Box<dyn Fn(&ResourceType) -> Informer<()> + Send + Sync>;

/// A resource that is only counted is watched from when a quota first names it, through the informer that the garbage
/// collector has for it.
pub(super) struct Watches {
    quotas: Informer<ResourceQuota>,
    watch: Watcher,
    followed: Mutex<HashMap<ResourceType, (Informer<()>, stream::AbortHandle)>>,
    more: mpsc::UnboundedSender<Keys>,
}

impl Watches {
    pub(super) fn new(manager: &Manager) -> anyhow::Result<(Self, impl Stream<Item = ObjectKey> + use<>)> {
        let quotas = cached::<ResourceQuota>(manager)?;
        let of_pod = |pod: &Pod| {
            (usage::of_pod(pod, clock::now()), scopes::has_deadline(pod), pod.metadata.deletion_timestamp.clone())
        };
        let of_claim = |claim: &_| (usage::of_claim(claim), scopes::attribute_classes(claim));
        let fixed = [
            freed(cached(manager)?, &quotas, differs_in(of_pod)),
            freed(cached::<PersistentVolumeClaim>(manager)?, &quotas, differs_in(of_claim)),
            freed(cached::<Service>(manager)?, &quotas, differs_in(usage::of_service)),
        ];
        let (more, later) = mpsc::unbounded();
        let watches = Self { quotas, watch: Box::new(manager.metadata_informers()), followed: Mutex::default(), more };
        Ok((watches, stream::iter(fixed).chain(later).flatten_unordered(None)))
    }

    pub(super) async fn follow(&self, resource: &ResourceType) -> anyhow::Result<Informer<()>> {
        let informer = {
            let mut followed = self.followed.lock();
            let unused = followed
                .extract_if(|other, _| other != resource && limiting(&self.quotas, &Query::all(), other).is_empty());
            unused.for_each(|(_, (_, subscription))| subscription.abort());
            let start = || {
                let informer = (self.watch)(resource);
                let (keys, subscription) = stream::abortable(subscribe(&informer, self.quotas.clone(), |_, _| false));
                _ = self.more.unbounded_send(keys.boxed());
                (informer, subscription)
            };
            followed.entry(resource.clone()).or_insert_with(start).0.clone()
        };
        informer.wait_for_sync(SYNC_PATIENCE).await?;
        Ok(informer)
    }
}

fn differs_in<K: Kind, V: PartialEq>(part: impl Fn(&K) -> V) -> impl Fn(&Object<K>, &Object<K>) -> bool {
    move |old, new| old.view().ok().zip(new.view().ok()).is_none_or(|(old, new)| part(&old) != part(&new))
}

/// It subscribes only once it is read, and so costs a standby nothing.
fn freed<K: Kind>(
    objects: Informer<K>,
    quotas: &Informer<ResourceQuota>,
    matters: impl Fn(&Object<K>, &Object<K>) -> bool + Send + 'static,
) -> Keys {
    let quotas = quotas.clone();
    stream::once(async move { subscribe(&objects, quotas, matters) }).flatten().boxed()
}

fn subscribe<K: Send + Sync + 'static>(
    objects: &Informer<K>,
    quotas: Informer<ResourceQuota>,
    matters: impl Fn(&Object<K>, &Object<K>) -> bool + Send + 'static,
) -> Keys {
    let resource = objects.resource().clone();
    let affected = move |event| {
        let around = |object: &Object<K>| limiting(&quotas, &Query::namespace(object.namespace()), &resource);
        match event {
            Event::Deleted { object, .. } => around(&object),
            Event::Updated { old, new } => {
                Some(around(&new)).filter(|it| !it.is_empty() && matters(&old, &new)).unwrap_or_default()
            }
            // Whatever went before this subscription began.
            Event::Synced { .. } => limiting(&quotas, &Query::all(), &resource),
            _ => Vec::new(),
        }
    };
    objects.subscribe().map(affected).flat_map(stream::iter).boxed()
}

fn limiting(quotas: &Informer<ResourceQuota>, query: &Query, resource: &ResourceType) -> Vec<ObjectKey> {
    let limits = |quota: &ResourceQuota| {
        quota.spec.iter().flat_map(|spec| spec.hard.iter().flatten()).any(|(name, _)| Meter::of(name).reads(resource))
    };
    let found = if *query == Query::all() { quotas.cached() } else { quotas.list(query).unwrap_or_default() };
    found.iter().filter(|quota| quota.decode().is_ok_and(|quota| limits(&quota))).map(Object::key).collect()
}
