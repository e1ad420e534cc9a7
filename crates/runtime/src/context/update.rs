use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::difference::{merge_patch, rebase};
use super::read::Reading;
use super::send::decode;
use super::{Context, Patch, Patching, Reconcile, Target};
use crate::Object;
use crate::cluster::{Error, ErrorKind, Interest, Result};

const MOST_ATTEMPTS: u32 = 8;

/// An update, which is made when it is awaited. See [`Context::update`].
#[must_use = "nothing is written until this is awaited"]
pub struct Updating<'a, K> {
    reconcile: Arc<Reconcile>,
    target: Target<K>,
    edit: Box<dyn FnMut(&mut K) + Send + 'a>,
    subresource: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct OnlyMetadata {
    metadata: ObjectMeta,
}

impl<T, S> Context<T, S> {
    /// Calls `edit` on the object, from a cache if one has it, and writes what it changed. After a conflict, it calls it again on the
    /// newer state, up to eight times. If it changes nothing, nothing is sent.
    ///
    /// Fields that `K` or the cache leaves out are kept. If an edited list has such fields, and its old and new items
    /// cannot be told apart by `name` or `type`, the update is refused.
    pub fn update<'a, K>(&self, target: impl Into<Target<K>>, edit: impl FnMut(&mut K) + Send + 'a) -> Updating<'a, K> {
        let target = target.into();
        // A stale state may look as if it needed no change. The reconciled object has a trigger of its own, with predicates.
        if self.reading == Reading::Tracked && self.reconcile.object_at(&target.address).is_none() {
            let caches = self.reconcile.cluster.running_caches(&target.address.resource);
            for cache in caches.iter().filter(|cache| cache.is_whole()) {
                self.reconcile.retained.track(cache, &Interest::object(&target.address.key), None);
            }
        }
        Updating::new(self.reconcile.clone(), target, edit)
    }
}

impl<'a, K> Updating<'a, K> {
    pub(super) fn new(reconcile: Arc<Reconcile>, target: Target<K>, edit: impl FnMut(&mut K) + Send + 'a) -> Self {
        reconcile.name(&target.address);
        Self { reconcile, target, edit: Box::new(edit), subresource: None }
    }

    /// Writes through the `status` subresource.
    pub fn status(self) -> Self {
        Self { subresource: Some("status".into()), ..self }
    }
}

impl<K: Serialize + DeserializeOwned + Send> Updating<'_, K> {
    async fn run(mut self) -> Result<Arc<K>> {
        let address = self.target.address.clone();
        let mut attempts = 0;
        let refuse = |why: &dyn std::fmt::Display| Error::invalid(format_args!("update {address}"), why);
        let mut cached = self.reconcile.peek(&address, true).map(Object::new).filter(|object| self.is_meant(object));
        loop {
            attempts += 1;
            let current = match cached.take() {
                Some(cached) => cached,
                None => self.read_live().await?,
            };
            let mut typed = current.view::<K>()?;
            let old = serde_json::to_value(&typed).map_err(|error| refuse(&error))?;
            (self.edit)(&mut typed);
            let new = serde_json::to_value(&typed).map_err(|error| refuse(&error))?;
            if new == old {
                return Ok(Arc::new(typed));
            }
            let stored = current.view::<Value>()?;
            let wanted = rebase(&old, &new, &stored).map_err(|lossy| refuse(&lossy))?;
            if wanted == stored {
                return Ok(Arc::new(typed));
            }
            let patch = Patch::Merge(merge_patch(&stored, &wanted));
            let patching =
                Patching::new(self.reconcile.clone(), Target::from(&current), patch, self.subresource.clone());
            match patching.if_unchanged().send().await {
                Err(error) if error.is_conflict() && attempts < MOST_ATTEMPTS => {}
                reply => return decode(&address, &reply?),
            }
        }
    }

    fn is_meant(&self, object: &Object<K>) -> bool {
        let Target { uid, version, .. } = &self.target;
        let is_older = version.as_deref().is_some_and(|version| object.entry.is_older_than(version));
        uid.as_deref().is_none_or(|uid| uid == object.uid()) && !is_older
    }

    async fn read_live(&mut self) -> Result<Object<K>> {
        let address = &self.target.address;
        let found = self.reconcile.refresh_entry(address).await?.map(Object::new);
        found.filter(|object| self.target.uid.as_deref().is_none_or(|uid| uid == object.uid())).ok_or_else(|| {
            let error = Error::new(ErrorKind::NotFound, format_args!("update {address}"), "it has been deleted");
            self.reconcile.remember(&error);
            error
        })
    }
}

impl<'a, K: Serialize + DeserializeOwned + Send + Sync + 'a> IntoFuture for Updating<'a, K> {
    type Output = Result<Arc<K>>;
    type IntoFuture = BoxFuture<'a, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.run().boxed()
    }
}

impl Reconcile {
    /// Gives `None` if the object has gone.
    pub(crate) async fn update_metadata<K>(
        self: &Arc<Self>,
        target: &Target<K>,
        mut edit: impl FnMut(&mut ObjectMeta) + Send,
    ) -> Result<Option<ObjectMeta>> {
        match Updating::new(self.clone(), target.cast(), |object: &mut OnlyMetadata| edit(&mut object.metadata)).await {
            Err(error) if error.is_not_found() => Ok(None),
            updated => Ok(Some(updated?.metadata.clone())),
        }
    }
}
