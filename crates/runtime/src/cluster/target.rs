//! Ways to say which object is meant.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use serde::de::DeserializeOwned;

use crate::{Object, ObjectKey, ResourceType};

/// A Rust type that names its own resource: a `k8s-openapi` type, a `#[derive(CustomResource)]` type, or
/// `PartialObjectMeta` of either. Every such type has this trait already.
pub trait Kind: kube::Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static {}

impl<T: kube::Resource<DynamicType = (), Scope: 'static> + DeserializeOwned + Send + Sync + 'static> Kind for T {}

/// Names an object to read: `"name"` in the namespace of the object being reconciled, `("namespace", "name")`, or an
/// [`ObjectKey`]. A cluster-scoped kind ignores the namespace.
#[derive(Debug, Clone, Copy)]
pub struct Name<'a> {
    pub(crate) namespace: Option<&'a str>,
    pub(crate) name: &'a str,
}

impl<'a> From<&'a str> for Name<'a> {
    fn from(name: &'a str) -> Self {
        Self { namespace: None, name }
    }
}

impl<'a> From<&'a String> for Name<'a> {
    fn from(name: &'a String) -> Self {
        name.as_str().into()
    }
}

impl<'a, A: AsRef<str> + ?Sized, B: AsRef<str> + ?Sized> From<(&'a A, &'a B)> for Name<'a> {
    fn from((namespace, name): (&'a A, &'a B)) -> Self {
        Self { namespace: Some(namespace.as_ref()), name: name.as_ref() }
    }
}

impl<'a> From<&'a ObjectKey> for Name<'a> {
    fn from(key: &'a ObjectKey) -> Self {
        (key.namespace(), key.name()).into()
    }
}

/// An existing object to write to. A reference to an object that was read converts to it, and brings its UID, so that
/// the write cannot hit a successor of the same name.
pub struct Target<T> {
    pub(crate) address: Address,
    pub(crate) uid: Option<String>,
    pub(crate) version: Option<String>,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T: Kind> Target<T> {
    /// Whichever object has this name.
    pub fn named(namespace: &str, name: &str) -> Self {
        Self::new(Address::new(ResourceType::of::<T>(), namespace, name), None, None)
    }
}

impl<T> Target<T> {
    /// Whichever object has this name, of a resource that has no Rust type. `T` is any view of it.
    pub fn dynamic(resource: ResourceType, namespace: &str, name: &str) -> Self {
        Self::new(Address::new(resource, namespace, name), None, None)
    }

    /// Only the object that has this UID.
    #[must_use]
    pub fn with_uid(self, uid: &str) -> Self {
        Self { uid: Some(uid.into()), ..self }
    }

    pub(crate) fn cast<V>(&self) -> Target<V> {
        Target::new(self.address.clone(), self.uid.as_deref(), self.version.as_deref())
    }

    fn new(address: Address, uid: Option<&str>, version: Option<&str>) -> Self {
        let [uid, version] = [uid, version].map(|text| text.filter(|text| !text.is_empty()).map(String::from));
        Self { address, uid, version, decodes_to: PhantomData }
    }
}

impl<T: Kind> From<&T> for Target<T> {
    fn from(object: &T) -> Self {
        let metadata = object.meta();
        let [namespace, name] = [&metadata.namespace, &metadata.name].map(|text| text.as_deref().unwrap_or_default());
        let address = Address::new(ResourceType::of::<T>(), namespace, name);
        Self::new(address, metadata.uid.as_deref(), metadata.resource_version.as_deref())
    }
}

impl<T: Kind> From<&Arc<T>> for Target<T> {
    fn from(object: &Arc<T>) -> Self {
        Self::from(&**object)
    }
}

impl<T> From<&Object<T>> for Target<T> {
    fn from(object: &Object<T>) -> Self {
        let address = Address { resource: object.resource().clone(), key: object.key() };
        Self::new(address, Some(object.uid()), Some(object.resource_version()))
    }
}

/// Where an object is, or would be.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Address {
    pub(crate) resource: ResourceType,
    pub(crate) key: ObjectKey,
}

impl Address {
    pub(crate) fn new(resource: ResourceType, namespace: &str, name: &str) -> Self {
        Self { key: ObjectKey::new(if resource.is_namespaced() { namespace } else { "" }, name), resource }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:?}", self.resource, self.key)
    }
}
