use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use kube_lookout_wire::{Error, Kind, ManagedFields, Metadata, Packed, Packer, RawObject};
use serde_json::Value;

use super::common::{Common, Interner};
use super::{DecodedCache, Labels, ObjectKey, OwnerRef, ordinal};
use crate::ResourceType;
use crate::reflector::Received;

/// What all the entries of one cache need in order to be decoded.
pub(crate) struct Origin {
    pub(crate) resource: ResourceType,
    pub(crate) kind: Kind,
    /// `None` for Secrets, whose values must not outlive their readers.
    pub(super) decoded: Option<Arc<DecodedCache>>,
}

impl Origin {
    pub(crate) fn new(resource: ResourceType, metadata_only: bool, decoded: &Arc<DecodedCache>) -> Self {
        Self {
            kind: resource.wire_kind(metadata_only),
            decoded: (!resource.holds_secrets()).then(|| decoded.clone()),
            resource,
        }
    }

    /// For objects that were read from the server, and belong to no cache.
    pub(crate) fn uncached(resource: ResourceType, metadata_only: bool) -> Arc<Self> {
        Arc::new(Self { kind: resource.wire_kind(metadata_only), decoded: None, resource })
    }
}

/// One state of one object.
pub(crate) struct Entry {
    pub(super) common: Arc<Common>,
    /// The name, the UID, then the version.
    identity: Box<str>,
    uid_start: u32,
    version_start: u32,
    pub(super) generation: i64,
    pub(super) deleting: bool,
    pub(super) was_decoded: AtomicBool,
    /// Whether it has failed to decode into some reader's type.
    pub(super) is_unfit: AtomicBool,
    /// Unique in the process, but for a [copy](EntryMaker::copy).
    pub(super) serial: u64,
    pub(super) packed: Packed,
}

impl Entry {
    /// An entry that shares nothing and is not compressed, for an object that will not be kept long.
    pub(crate) fn alone(origin: &Arc<Origin>, object: RawObject<'_>) -> Result<Arc<Self>, Error> {
        let metadata = origin.kind.scan(object)?;
        Ok(Self::new(&metadata, Interner::default().intern(origin, &metadata), Packed::plain(object), next_serial()))
    }

    fn new(metadata: &Metadata<'_>, common: Arc<Common>, packed: Packed, serial: u64) -> Arc<Self> {
        let Metadata { name, uid, resource_version, .. } = metadata;
        Arc::new(Self {
            common,
            identity: [&**name, uid, resource_version].concat().into(),
            uid_start: name.len() as u32,
            version_start: (name.len() + uid.len()) as u32,
            generation: metadata.generation,
            deleting: metadata.deleting,
            was_decoded: AtomicBool::new(false),
            is_unfit: AtomicBool::new(false),
            serial,
            packed,
        })
    }

    pub(crate) fn key(&self) -> ObjectKey {
        ObjectKey::new(self.namespace(), self.name())
    }

    pub(crate) fn resource(&self) -> &ResourceType {
        &self.common.origin.resource
    }

    pub(crate) fn is_deleting(&self) -> bool {
        self.deleting
    }

    pub(crate) fn generation(&self) -> i64 {
        self.generation
    }

    pub(crate) fn is_metadata_only(&self) -> bool {
        self.common.origin.kind.is_metadata_only()
    }

    pub(crate) fn labels(&self) -> Labels<'_> {
        self.common.labels()
    }

    pub(crate) fn controller(&self) -> Option<OwnerRef<'_>> {
        self.common.owners().find(|owner| owner.controller)
    }

    pub(crate) fn is_unfit(&self) -> bool {
        self.is_unfit.load(Ordering::Relaxed)
    }

    /// The memory that it keeps, counting its part of what siblings share.
    pub(crate) fn bytes(&self) -> usize {
        let shared = self.common.bytes().div_ceil(Arc::strong_count(&self.common));
        size_of::<Self>() + self.identity.len() + self.packed.stored_len() + shared
    }

    pub(crate) fn is_older_than(&self, version: &str) -> bool {
        ordinal(self.resource_version()) < ordinal(version)
    }

    pub(crate) fn name(&self) -> &str {
        &self.identity[..self.uid_start as usize]
    }

    pub(crate) fn namespace(&self) -> &str {
        self.common.namespace()
    }

    pub(crate) fn uid(&self) -> &str {
        &self.identity[self.uid_start as usize..self.version_start as usize]
    }

    pub(crate) fn resource_version(&self) -> &str {
        &self.identity[self.version_start as usize..]
    }

    /// Whether the server has sent this very state again. Without a version, there is no telling.
    pub(crate) fn is_state(&self, metadata: &Metadata<'_>) -> bool {
        let version = self.resource_version();
        !version.is_empty() && version == &*metadata.resource_version && self.uid() == &*metadata.uid
    }

    /// A restored server hands out its versions a second time, so equal versions do not prove equal content.
    pub(crate) fn has_content(&self, sent: RawObject<'_>) -> bool {
        let decode = |object: RawObject<'_>| self.common.origin.kind.decode::<Value>(object, ManagedFields::Keep).ok();
        // The two encodings differ in their nulls, so across them only the version can be compared.
        sent.encoding != self.packed.encoding()
            || self.packed.unpack(|held| held == sent || decode(held).is_some_and(|held| Some(held) == decode(sent)))
    }

    pub(crate) fn is_same_state(&self, other: &Self) -> bool {
        self.serial == other.serial
    }
}

/// Turns the objects of one watch into entries that share what they can.
pub(crate) struct EntryMaker {
    origin: Arc<Origin>,
    packer: Packer,
    interner: Interner,
}

impl EntryMaker {
    pub(crate) fn new(origin: Arc<Origin>) -> Self {
        let packer = if origin.resource.holds_secrets() { Packer::isolating() } else { Packer::sharing() };
        Self { origin, packer, interner: Interner::default() }
    }

    /// Lets go of what only objects that are gone had in common.
    pub(crate) fn sweep(&mut self) {
        self.packer.sweep();
        self.interner.sweep();
    }

    /// Makes later entries share nothing with earlier ones but the dictionary.
    pub(crate) fn forget(&mut self) {
        self.packer.forget();
        self.interner = Interner::default();
    }

    pub(crate) fn make(&mut self, item: &Received<'_>) -> Arc<Entry> {
        self.build(item, next_serial())
    }

    /// The same state, in new allocations.
    pub(crate) fn copy(&mut self, entry: &Entry) -> Option<Arc<Entry>> {
        entry.packed.unpack(|object| {
            let metadata = self.origin.kind.scan(object).ok()?;
            let copy = self.build(&Received { object, metadata }, entry.serial);
            copy.is_unfit.store(entry.is_unfit(), Ordering::Relaxed);
            Some(copy)
        })
    }

    fn build(&mut self, Received { object, metadata }: &Received<'_>, serial: u64) -> Arc<Entry> {
        let Metadata { namespace, generate_name, .. } = metadata;
        let family = (!generate_name.is_empty()).then_some((&**namespace, &**generate_name));
        Entry::new(metadata, self.interner.intern(&self.origin, metadata), self.packer.pack(*object, family), serial)
    }
}

fn next_serial() -> u64 {
    static SERIAL: AtomicU64 = AtomicU64::new(0);
    SERIAL.fetch_add(1, Ordering::Relaxed)
}

#[cfg(test)]
impl Entry {
    /// A ConfigMap in `default`. The members of `metadata` are added to its own.
    pub(crate) fn for_test(name: &str, uid: &str, version: u64, metadata: &Value) -> Arc<Self> {
        let mut object = serde_json::json!({"metadata": metadata});
        for (member, value) in
            [("namespace", "default"), ("name", name), ("uid", uid), ("resourceVersion", &version.to_string())]
        {
            object["metadata"][member] = value.into();
        }
        let origin = Origin::uncached(ResourceType::of::<k8s_openapi::api::core::v1::ConfigMap>(), false);
        let json = object.to_string();
        Self::alone(&origin, RawObject { encoding: kube_lookout_wire::Encoding::Json, bytes: json.as_bytes() }).unwrap()
    }
}
