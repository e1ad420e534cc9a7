//! What an invariant reads.

use std::any::Any;

use kube_lookout::ResourceType;
use kube_lookout::context::Kind;
use serde_json::Value;

use super::history::{Objects, title};
use super::outside::Model;
use crate::server::ObjectId;

/// The stored objects and the outside system, at one moment. A custom resource is at its storage version.
pub struct State<'a, S = ()> {
    objects: &'a Objects,
    outside: &'a S,
}

impl<'a, S: 'static> State<'a, S> {
    pub(super) fn new(objects: &'a Objects, outside: &'a dyn Model) -> Self {
        Self { objects, outside: (outside as &dyn Any).downcast_ref().expect("a simulation has one type of state") }
    }

    /// One object, by `namespace/name`, or by its name in the namespace `default`.
    ///
    /// # Panics
    /// If it does not fit `K`.
    pub fn get<K: Kind>(&self, name: &str) -> Option<K> {
        self.objects.get(&id_of(&ResourceType::of::<K>(), name)).map(|object| decode(object))
    }

    /// The objects of a kind in every namespace, ordered by namespace and name.
    ///
    /// # Panics
    /// If one does not fit `K`.
    pub fn list<K: Kind>(&self) -> Vec<K> {
        let resource = ResourceType::of::<K>();
        let is_of_kind = |id: &ObjectId| id.plural == resource.api().plural && id.group == resource.api().group;
        self.objects.iter().filter(|(id, _)| is_of_kind(id)).map(|(_, object)| decode(object)).collect()
    }

    /// The state of the outside system.
    pub fn outside(&self) -> &S {
        self.outside
    }
}

fn decode<K: Kind>(object: &Value) -> K {
    K::deserialize(object).unwrap_or_else(|error| panic!("{} does not fit its Rust type: {error}", title(object)))
}

/// `name` is `namespace/name`, or a name in the namespace `default`.
pub(super) fn id_of(resource: &ResourceType, name: &str) -> ObjectId {
    let (namespace, name) = name.split_once('/').unwrap_or(("default", name));
    ObjectId {
        group: resource.api().group.clone(),
        plural: resource.api().plural.clone(),
        namespace: if resource.is_namespaced() { namespace.into() } else { String::new() },
        name: name.into(),
    }
}
