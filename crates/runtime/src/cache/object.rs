use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use kube_lookout_wire::{Encoding, ManagedFields, RawObject};
use serde::de::DeserializeOwned;

use super::{Entry, Labels, ObjectKey, OwnerRef, condition_times};
use crate::ResourceType;
use crate::report::SECRET_WITHHELD;

/// One state of one object, which decodes to `T`. It is a single pointer, and never changes.
pub struct Object<T> {
    pub(crate) entry: Arc<Entry>,
    decodes_to: PhantomData<fn() -> T>,
}

/// An object that does not fit a reader's type. Other objects, and other readers of this one, are not affected.
#[derive(Debug, Clone, thiserror::Error)]
#[error("cannot read {resource} {key:?} as {type_name}: {cause}")]
pub struct DecodeError {
    resource: ResourceType,
    key: ObjectKey,
    type_name: &'static str,
    cause: String,
}

impl DecodeError {
    /// The object that does not fit.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    pub(super) fn new<V>(entry: &Entry, cause: String) -> Self {
        entry.is_unfit.store(true, Ordering::Relaxed);
        let resource = entry.resource().clone();
        // A deserializer quotes the value that it cannot use.
        let cause = if resource.holds_secrets() { SECRET_WITHHELD.into() } else { cause };
        Self { resource, key: entry.key(), type_name: std::any::type_name::<V>(), cause }
    }
}

impl<T> Object<T> {
    pub(crate) fn new(entry: Arc<Entry>) -> Self {
        Self { entry, decodes_to: PhantomData }
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.entry.name()
    }

    /// Empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.entry.namespace()
    }

    /// The namespace and name.
    pub fn key(&self) -> ObjectKey {
        self.entry.key()
    }

    /// Tells this object from an earlier or later one of the same name.
    pub fn uid(&self) -> &str {
        self.entry.uid()
    }

    /// Tells this state from the object's others.
    pub fn resource_version(&self) -> &str {
        self.entry.resource_version()
    }

    /// Counts changes to the spec; zero for kinds that do not count them.
    pub fn generation(&self) -> i64 {
        self.entry.generation
    }

    /// Whether it has a `deletionTimestamp`.
    pub fn is_deleting(&self) -> bool {
        self.entry.deleting
    }

    /// The labels.
    pub fn labels(&self) -> Labels<'_> {
        self.entry.labels()
    }

    /// The owner references.
    pub fn owners(&self) -> impl Iterator<Item = OwnerRef<'_>> {
        self.entry.common.owners()
    }

    /// The owner that controls it, if one does.
    pub fn controller(&self) -> Option<OwnerRef<'_>> {
        self.entry.controller()
    }

    /// The resource that it belongs to.
    pub fn resource(&self) -> &ResourceType {
        self.entry.resource()
    }

    /// The encoding in which the server sent it.
    pub fn encoding(&self) -> Encoding {
        self.entry.packed.encoding()
    }

    /// Decodes the whole object, without `managedFields`. An object that is read again is kept decoded for a while.
    pub fn decode(&self) -> Result<Arc<T>, DecodeError>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        // Most states are read once. Keeping those would push out the rest, and free them only when they are cold.
        let was_decoded =
            self.entry.was_decoded.load(Ordering::Relaxed) || self.entry.was_decoded.swap(true, Ordering::Relaxed);
        let cache = self.entry.common.origin.decoded.as_ref().filter(|_| was_decoded);
        if let Some(value) = cache.and_then(|cache| cache.get(&self.entry)) {
            return Ok(value);
        }
        let value = Arc::new(self.view::<T>()?);
        cache.inspect(|cache| cache.insert(&self.entry, value.clone()));
        Ok(value)
    }

    /// Decodes into any serde type, without `managedFields`. Fields that the type does not name are skipped.
    pub fn view<V: DeserializeOwned>(&self) -> Result<V, DecodeError> {
        view(&self.entry, ManagedFields::Skip)
    }

    /// Like [`view`](Self::view), but with `metadata.managedFields`.
    pub fn view_with_managed_fields<V: DeserializeOwned>(&self) -> Result<V, DecodeError> {
        view(&self.entry, ManagedFields::Keep)
    }
}

pub(super) fn view<V: DeserializeOwned>(entry: &Entry, managed_fields: ManagedFields) -> Result<V, DecodeError> {
    let kind = &entry.common.origin.kind;
    let decoded = entry.packed.unpack(|object| kind.decode(object, managed_fields)).or_else(|error| {
        let Some(repaired) = with_condition_times_repaired(entry, managed_fields) else { return Err(error) };
        kind.decode(RawObject { encoding: Encoding::Json, bytes: repaired.as_bytes() }, managed_fields)
    });
    decoded.map_err(|error| match error.field() {
        field if entry.resource().holds_secrets() && !field.is_empty() => {
            DecodeError { cause: format!("{field}: {SECRET_WITHHELD}"), ..DecodeError::new::<V>(entry, String::new()) }
        }
        _ => DecodeError::new::<V>(entry, error.to_string()),
    })
}

fn with_condition_times_repaired(entry: &Entry, managed_fields: ManagedFields) -> Option<String> {
    let mut whole = entry.packed.unpack(|object| entry.common.origin.kind.decode(object, managed_fields)).ok()?;
    condition_times::repair(&mut whole).then(|| whole.to_string())
}

impl<T> Clone for Object<T> {
    fn clone(&self) -> Self {
        Self::new(self.entry.clone())
    }
}

impl<T> fmt::Debug for Object<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({} {} at {})", self.resource(), self.key(), self.resource_version())
    }
}
