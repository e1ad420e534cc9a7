//! Who depends on whom. The objects stay in their informers, and only the edges are kept here.

use std::fmt;
use std::hash::{Hash, Hasher};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube_lookout::cache::OwnerRef;
use kube_lookout::hash::{HashMap, HashSet};
use kube_lookout::informer::State;
use kube_lookout::{Informer, Object, ObjectKey, ResourceType};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{Notify, watch};

use crate::kinds::{group_of, names_kind};

pub(super) const ORPHAN: &str = "orphan";
pub(super) const FOREGROUND: &str = "foregroundDeletion";

/// All that the collector reads or edits of an object.
#[derive(Serialize, Deserialize)]
pub(super) struct Owned {
    pub(super) metadata: Metadata,
}

#[derive(Serialize, Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Metadata {
    pub(super) owner_references: Vec<OwnerReference>,
    pub(super) finalizers: Vec<String>,
}

/// An object to look at.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct Item {
    pub(super) resource: ResourceType,
    pub(super) key: ObjectKey,
}

/// By group, and then by kind.
pub(super) type Informers = HashMap<String, HashMap<String, Informer<Owned>>>;

#[derive(Default)]
pub(super) struct Graph {
    pub(super) informers: watch::Sender<Informers>,
    /// Asks for a new discovery.
    pub(super) rediscover: Notify,
    /// Those whose first objects are all among the edges.
    pub(super) entered: Mutex<HashSet<ResourceType>>,
    /// By the UID of an owner.
    families: Mutex<HashMap<Box<str>, Family>>,
}

#[derive(Default)]
struct Family {
    dependents: HashSet<ByUid>,
    /// The resource of the owner, once that has been deleted.
    deleted_from: Option<ResourceType>,
}

struct ByUid(Object<Owned>);

impl Metadata {
    pub(super) fn has(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|other| other == finalizer)
    }
}

/// Whether it is being deleted, and has this finalizer.
pub(super) fn is_held_by(object: &Object<Owned>, finalizer: &str) -> bool {
    object.is_deleting() && object.view::<Owned>().is_ok_and(|it| it.metadata.has(finalizer))
}

pub(super) fn is_waiting(object: &Object<Owned>) -> bool {
    is_held_by(object, FOREGROUND)
}

impl Graph {
    /// For the kind that a reference names, at whichever version is watched.
    pub(super) fn informer(&self, api_version: &str, kind: &str) -> Option<Informer<Owned>> {
        let informers = self.informers.borrow();
        let kinds = informers.get(group_of(api_version))?;
        kinds.get(kind).or_else(|| kinds.values().find(|it| names_kind(kind, &it.resource().api().kind))).cloned()
    }

    pub(super) fn get(&self, Item { resource, key }: &Item) -> Option<Object<Owned>> {
        self.informer(&resource.api().api_version, &resource.api().kind)?.get(key.namespace(), key.name()).ok()?
    }

    /// The owner that a dependent names, if a cache has it.
    pub(super) fn owner(&self, reference: &OwnerRef<'_>, dependent: &Object<Owned>) -> Option<Object<Owned>> {
        let informer = self.informer(reference.api_version, reference.kind)?;
        let namespace = if informer.resource().is_namespaced() { dependent.namespace() } else { "" };
        informer.get(namespace, reference.name).ok()?.filter(|owner| owner.uid() == reference.uid)
    }

    /// It leaves out any that is in another namespace than a namespaced owner.
    pub(super) fn dependents(&self, owner: &Object<Owned>) -> Vec<Object<Owned>> {
        let families = self.families.lock();
        let all = families.get(owner.uid()).into_iter().flat_map(|family| &family.dependents).map(|it| it.0.clone());
        all.filter(|it| !owner.resource().is_namespaced() || it.namespace() == owner.namespace()).collect()
    }

    /// Its resource, if a watch has told of its very deletion. That may have gone with it, and then no request could tell.
    pub(super) fn saw_deleted(&self, owner: &str) -> Option<ResourceType> {
        self.families.lock().get(owner)?.deleted_from.clone()
    }

    /// The objects that name an owner which its cache lacks.
    pub(super) fn bereaved(&self) -> Vec<Item> {
        let dependents =
            Vec::from_iter(self.families.lock().values().flat_map(|it| &it.dependents).map(|it| it.0.clone()));
        let has_lost_one = |it: &&Object<Owned>| {
            let is_watched = |owner: &OwnerRef<'_>| {
                let informer = self.informer(owner.api_version, owner.kind);
                informer.is_some_and(|owners| it.resource().is_namespaced() || !owners.resource().is_namespaced())
            };
            !it.is_deleting() && it.owners().any(|owner| self.owner(&owner, it).is_none() && is_watched(&owner))
        };
        dependents.iter().filter(has_lost_one).map(Item::of).collect()
    }

    pub(super) fn has_anywhere(&self, resource: &ResourceType, uid: &str, except_in: &str) -> bool {
        let informer = self.all().into_iter().find(|informer| informer.resource() == resource);
        let objects = informer.map(|informer| informer.cached()).unwrap_or_default();
        objects.iter().any(|object| object.uid() == uid && resource.is_namespaced() && object.namespace() != except_in)
    }

    pub(super) fn watches(&self, resource: &ResourceType) -> bool {
        let (informers, api) = (self.informers.borrow(), resource.api());
        informers
            .get(&api.group)
            .and_then(|kinds| kinds.get(&api.kind))
            .is_some_and(|informer| informer.resource() == resource)
    }

    pub(super) fn is_working(&self, resource: &ResourceType) -> bool {
        let informer = self.informer(&resource.api().api_version, &resource.api().kind);
        informer.is_some_and(|informer| matches!(informer.state(), State::Live))
    }

    fn working_resources(&self) -> Vec<ResourceType> {
        self.all()
            .iter()
            .filter(|informer| informer.state().failure().is_none())
            .map(|it| it.resource().clone())
            .collect()
    }

    /// Whether it has the edges of every resource that can be listed.
    pub(super) fn is_complete(&self) -> bool {
        self.working_resources().iter().all(|resource| self.entered.lock().contains(resource))
    }

    pub(super) fn all(&self) -> Vec<Informer<Owned>> {
        self.informers.borrow().values().flat_map(HashMap::values).cloned().collect()
    }

    /// Replaces the edges of one state of an object with those of the next.
    pub(super) fn relink(&self, old: Option<&Object<Owned>>, new: Option<&Object<Owned>>) {
        let mut families = self.families.lock();
        for (object, owner) in new.into_iter().flat_map(|new| new.owners().map(move |owner| (new, owner))) {
            families.entry(owner.uid.into()).or_default().dependents.replace(ByUid(object.clone()));
        }
        let Some(old) = old else { return };
        for owner in old.owners().filter(|owner| !new.is_some_and(|new| new.owners().any(|kept| kept.uid == owner.uid)))
        {
            let Some(family) = families.get_mut(owner.uid) else { continue };
            family.dependents.remove(&ByUid(old.clone()));
            if family.dependents.is_empty() {
                families.remove(owner.uid);
            }
        }
    }

    pub(super) fn note_deleted(&self, owner: &Object<Owned>) {
        self.families
            .lock()
            .get_mut(owner.uid())
            .into_iter()
            .for_each(|family| family.deleted_from = Some(owner.resource().clone()));
    }

    /// Drops the edges of a resource that is no longer watched, and gives the objects that had them.
    pub(super) fn forget(&self, resource: &ResourceType) -> Vec<Object<Owned>> {
        self.entered.lock().remove(resource);
        let mut dropped = Vec::new();
        self.families.lock().retain(|_, family| {
            dropped.extend(family.dependents.extract_if(|it| it.0.resource() == resource).map(|it| it.0));
            !family.dependents.is_empty()
        });
        dropped
    }
}

impl Item {
    pub(super) fn of(object: &Object<Owned>) -> Self {
        Self { resource: object.resource().clone(), key: object.key() }
    }
}

impl fmt::Debug for Item {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.resource, self.key)
    }
}

impl PartialEq for ByUid {
    fn eq(&self, other: &Self) -> bool {
        self.0.uid() == other.0.uid()
    }
}

impl Eq for ByUid {}

impl Hash for ByUid {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.uid().hash(state);
    }
}
