//! One object of a tenant, and its counterpart in the shared cluster.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use k8s_openapi::api::core::v1::Namespace;
use kube::api::ObjectMeta;
use kube::{Resource, ResourceExt};
use kube_lookout::context::{Error, Kind, Manifest, Target};
use kube_lookout::events::Event;
use kube_lookout::{Context, Object, ObjectKey, ResourceType};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::tenant::{CLUSTER, COPY, NAME, NAMESPACE, Tenant, Texts, UID, VC_NAME, VC_NAMESPACE, VC_UID, shortened};
use crate::ProviderError;
use crate::outcome::unless_terminating;

/// One pass over an object of a tenant, and its counterpart in the shared cluster.
///
/// Its own methods reach only what belongs to this tenant. A plugin that uses [`in_shared`](Self::in_shared) must see to that.
pub struct Pair<K> {
    tenant: Tenant,
    in_tenant: Context<()>,
    in_shared: Context<()>,
    key: ObjectKey,
    shared_name: String,
    has_found_any: AtomicBool,
    resource: ResourceType,
    /// What a new copy begins as.
    empty: fn() -> K,
}

struct Found<K> {
    object: Object<K>,
    value: Arc<K>,
}

/// A tenant that is attached, with access to it and to the shared cluster.
pub(super) struct Sides {
    pub(super) tenant: Tenant,
    pub(super) in_tenant: Context<()>,
    pub(super) in_shared: Context<()>,
}

impl<K: Resource + Serialize + DeserializeOwned + Clone + Send + Sync + 'static> Pair<K> {
    pub(super) fn new(
        Sides { tenant, in_tenant, in_shared }: Sides,
        resource: ResourceType,
        empty: fn() -> K,
        key: ObjectKey,
        shared_name: String,
    ) -> Self {
        let shared_name = if is_namespace(&resource) { tenant.shared_namespace(key.name()) } else { shared_name };
        Self { tenant, in_tenant, in_shared, key, shared_name, has_found_any: AtomicBool::new(false), resource, empty }
    }

    /// Whose object it is.
    pub fn tenant(&self) -> &Tenant {
        &self.tenant
    }

    /// Its namespace and name in the tenant.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// Reads and writes in the tenant.
    pub fn in_tenant(&self) -> &Context<()> {
        &self.in_tenant
    }

    /// Reads and writes anywhere in the shared cluster.
    pub fn in_shared(&self) -> &Context<()> {
        &self.in_shared
    }

    /// The tenant's object.
    pub async fn tenant_object(&self) -> Result<Option<Arc<K>>, Error> {
        Ok(self.note(self.read(&self.in_tenant, &self.key).await?.map(|found| found.value)))
    }

    /// The copy of it in the shared cluster, unless that was made from an earlier object of its name.
    pub async fn both(&self) -> Result<Option<(Arc<K>, Arc<K>)>, Error> {
        let pair = self.tenant_object().await?.zip(self.copy().await?);
        Ok(pair.filter(|(original, copy)| is_copy_of(&**copy, &**original)))
    }

    /// The copy in the shared cluster of another of the tenant's objects, if it has one.
    pub async fn copy_of<O: Kind>(&self, namespace: &str, name: &str) -> Result<Option<Arc<O>>, Error> {
        let Some(shared) = self.own_namespace(namespace).await? else { return Ok(None) };
        Ok(self.in_shared.get::<O>((&shared, name)).await?.filter(|copy| self.tenant.has_marked(copy.annotations())))
    }

    /// The name that a namespace of the tenant has in the shared cluster, if it is there and is no one else's.
    pub async fn own_namespace(&self, namespace: &str) -> Result<Option<String>, Error> {
        let name = self.tenant.shared_namespace(namespace);
        let is_own =
            |marks: &Texts| self.tenant.has_marked(marks) && marks.get(NAMESPACE).is_some_and(|it| it == namespace);
        Ok(self.in_shared.get::<Namespace>(&name).await?.filter(|found| is_own(found.annotations())).map(|_| name))
    }

    /// Makes or updates the copy of the tenant's object, with its labels and annotations. `shape` gives it the rest, and is
    /// first given an empty object, which has no UID. A refusal by the shared cluster becomes a Warning in the tenant.
    pub async fn copy_down(&self, shape: impl Fn(&mut K, &K) + Send + Sync) -> Result<(), ProviderError> {
        let Some(original) = self.tenant_object().await? else { return Ok(()) };
        let Some(place) = self.shared_key().await? else { return Ok(()) };
        let edit = |copy: &mut K| {
            self.mark(copy.meta_mut(), &original);
            shape(copy, &original);
        };
        let written = match self.read(&self.in_shared, &place).await? {
            None if original.meta().deletion_timestamp.is_some() => return Ok(()),
            None => {
                let mut copy = (self.empty)();
                copy.meta_mut().namespace = Some(place.namespace().to_owned()).filter(|it| !it.is_empty());
                copy.meta_mut().name = Some(place.name().into());
                // Caches pack the objects that share it against one another.
                copy.meta_mut().generate_name.clone_from(&original.meta().generate_name);
                edit(&mut copy);
                let manifest = Manifest::dynamic(self.resource.clone(), serde_json::to_value(copy)?);
                unless_terminating(self.in_shared.create(manifest).await).map(drop)
            }
            Some(other) if !self.is_own(&other.value) => {
                self.warn(&original, "NameTaken", "the shared cluster has something else under its name".into());
                return Ok(());
            }
            Some(copy) if !is_copy_of(&*copy.value, &*original) || copy.object.is_deleting() => return Ok(()),
            Some(copy) => self.in_shared.update(&copy.object, edit).await.map(drop),
        };
        match written {
            Err(error) if error.status().is_some_and(|status| matches!(status.code, 400 | 403 | 422)) => {
                self.warn(&original, "FailedSync", error.message());
                Err(error.into())
            }
            written => Ok(written?),
        }
    }

    /// Brings the labels and annotations that [flow up](super::VirtualClusterSpec::transparent_meta_prefixes) to the tenant's
    /// object, with any more that are given.
    pub async fn copy_metadata_up(&self, more_annotations: Option<(String, String)>) -> Result<(), ProviderError> {
        let Some((original, copy)) = self.both().await? else { return Ok(()) };
        let flowing =
            |all: &Texts| Texts::from_iter(all.clone().into_iter().filter(|(key, _)| self.tenant.is_transparent(key)));
        let (labels, mut annotations) = (flowing(copy.labels()), flowing(copy.annotations()));
        annotations.extend(more_annotations);
        let lacks = |has: &Texts, wanted: &Texts| wanted.iter().any(|(key, value)| has.get(key) != Some(value));
        if lacks(original.labels(), &labels) || lacks(original.annotations(), &annotations) {
            let edit = |it: &mut K| {
                it.labels_mut().extend(labels.clone());
                it.annotations_mut().extend(annotations.clone());
            };
            self.in_tenant.update(self.target(&original), edit).await?;
        }
        Ok(())
    }

    /// Deletes the copy if the tenant's own server says that its original has gone, or has been replaced.
    pub async fn remove_orphan(&self) -> Result<(), ProviderError> {
        let Some(Found { object, value: copy }) = self.find_copy().await?.filter(|it| !it.object.is_deleting()) else {
            return Ok(());
        };
        if self.tenant_object().await?.is_some_and(|original| is_copy_of(&*copy, &*original)) {
            return Ok(());
        }
        // This fails while the tenant does not serve the kind.
        let original = Target::<K>::dynamic(self.resource.clone(), self.key.namespace(), self.key.name());
        let live = self.in_tenant.fetch(original).await?;
        if live.is_some_and(|original| copy.annotations().get(UID).is_some_and(|uid| uid == original.uid())) {
            return Ok(());
        }
        Ok(self.in_shared.delete(&object).await?)
    }

    /// Records a Warning in the tenant.
    pub fn warn(&self, original: &K, reason: &str, note: String) {
        self.in_tenant.recorder().record(self.target(original), Event::warning(reason, note));
    }

    /// Whatever has its name in the tenant's part of the shared cluster, copy or not.
    pub(super) async fn shared_object(&self) -> Result<Option<Arc<K>>, Error> {
        Ok(self.find_shared().await?.map(|found| found.value))
    }

    pub(super) async fn copy(&self) -> Result<Option<Arc<K>>, Error> {
        Ok(self.find_copy().await?.map(|found| found.value))
    }

    pub(super) fn target(&self, object: &K) -> Target<K> {
        let named = Target::dynamic(self.resource.clone(), &object.namespace().unwrap_or_default(), &object.name_any());
        named.with_uid(&object.uid().unwrap_or_default())
    }

    async fn find_shared(&self) -> Result<Option<Found<K>>, Error> {
        let Some(place) = self.shared_key().await? else { return Ok(None) };
        self.read(&self.in_shared, &place).await
    }

    async fn find_copy(&self) -> Result<Option<Found<K>>, Error> {
        Ok(self.note(self.find_shared().await?.filter(|copy| self.is_own(&copy.value))))
    }

    async fn read(&self, side: &Context<()>, key: &ObjectKey) -> Result<Option<Found<K>>, Error> {
        let Some(object) = side.get_as::<K>(&self.resource, key).await? else { return Ok(None) };
        Ok(Some(Found { value: object.decode()?, object }))
    }

    /// The key is kept for as long as there is something on either side.
    pub(super) fn note<T>(&self, found: Option<T>) -> Option<T> {
        found.inspect(|_| self.has_found_any.store(true, Ordering::Relaxed))
    }

    pub(super) fn has_found_any(&self) -> bool {
        self.has_found_any.load(Ordering::Relaxed)
    }

    async fn shared_key(&self) -> Result<Option<ObjectKey>, Error> {
        let namespace = match self.key.namespace() {
            "" => Some(String::new()),
            namespace => self.own_namespace(namespace).await?,
        };
        Ok(namespace.map(|namespace| ObjectKey::new(&namespace, &self.shared_name)))
    }

    fn is_own(&self, copy: &K) -> bool {
        let marks = copy.annotations();
        let original_name =
            marks.get(if is_namespace(&self.resource) { NAMESPACE } else { NAME }).or(copy.meta().name.as_ref());
        // A copy that 0.1.0 made lacks this mark until it is next synced.
        let is_no_child = || copy.owner_references().iter().all(|owner| owner.controller != Some(true));
        self.tenant.has_marked(marks)
            && original_name.is_some_and(|name| name == self.key.name())
            && marks.get(COPY).map_or_else(is_no_child, |mark| *mark == self.copy_mark())
    }

    fn copy_mark(&self) -> String {
        format!("{}/{}", self.resource, self.shared_name)
    }

    /// The syncer's own keys are all opaque, so none of them can come from the tenant.
    fn mark(&self, copy: &mut ObjectMeta, original: &K) {
        let Self { tenant, key, .. } = self;
        let merged = |own: Option<Texts>, theirs: &Texts| {
            let own = own.into_iter().flatten().filter(|(key, _)| tenant.is_opaque(key));
            Texts::from_iter(own.chain(theirs.clone().into_iter().filter(|(key, _)| !tenant.is_opaque(key))))
        };
        let (mut labels, mut marks) =
            (merged(copy.labels.take(), original.labels()), merged(copy.annotations.take(), original.annotations()));
        let owner = [(VC_NAME.to_owned(), tenant.name.clone()), (VC_NAMESPACE.to_owned(), tenant.namespace.clone())];
        let namespace = if is_namespace(&self.resource) { key.name() } else { key.namespace() };
        let identity = [
            (CLUSTER, tenant.key()),
            (NAMESPACE, namespace),
            (VC_UID, &tenant.uid),
            (COPY, &self.copy_mark()),
            (UID, &original.uid().unwrap_or_default()),
        ];
        marks.extend(identity.map(|(key, value)| (key.into(), value.into())).into_iter().chain(owner.clone()));
        marks.extend((self.shared_name != key.name()).then(|| (NAME.into(), key.name().into())));
        if !is_namespace(&self.resource) {
            marks.insert(
                "tenancy.x-k8s.io/ownerReferences".into(),
                serde_json::json!(original.meta().owner_references).to_string(),
            );
            labels.extend(owner.map(|(key, value)| (key, shortened(value))));
        }
        (copy.labels, copy.annotations) = (Some(labels).filter(|it| !it.is_empty()), Some(marks));
    }
}

pub(super) fn is_copy_of(copy: &impl ResourceExt, original: &impl ResourceExt) -> bool {
    copy.annotations().get(UID) == original.meta().uid.as_ref()
}

fn is_namespace(resource: &ResourceType) -> bool {
    resource.api().group.is_empty() && resource.api().plural == "namespaces"
}
