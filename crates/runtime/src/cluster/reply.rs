//! What the server answered about one object. Most writers need little of it, so the rest is parsed on demand.

use std::sync::{Arc, OnceLock};

use kube_lookout_wire::{Encoding, RawObject};
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Address, Error, ErrorKind, Observed, Result};
use crate::cache::{Entry, Origin};

pub(crate) struct Reply {
    pub(crate) metadata: Metadata,
    kind: String,
    json: Vec<u8>,
    value: OnceLock<Value>,
}

/// Empty for a reply that is not an object.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Metadata {
    name: String,
    pub(crate) uid: String,
    pub(crate) resource_version: String,
    pub(crate) generation: i64,
    pub(crate) deletion_timestamp: Option<IgnoredAny>,
    deletion_grace_period_seconds: Option<i64>,
    finalizers: Option<Vec<IgnoredAny>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Head {
    kind: String,
    metadata: Metadata,
}

impl Reply {
    pub(super) fn parse(json: Vec<u8>) -> serde_json::Result<Self> {
        // A subresource may answer with any JSON.
        let Head { kind, metadata } =
            serde_json::from_slice(&json).or_else(|_| serde_json::from_slice(&json).map(|_: Value| Head::default()))?;
        Ok(Self { metadata, kind, json, value: OnceLock::new() })
    }

    /// Whether it is that object, and not a `Status` or a subresource.
    pub(crate) fn is_object_at(&self, address: &Address) -> bool {
        self.kind == *address.resource.api().kind && self.metadata.name == address.key.name()
    }

    /// The server also answers with the object when a delete, or the removal of the last finalizer, has ended it.
    pub(crate) fn observed(&self, was_delete: bool) -> Observed<'_> {
        let Metadata { uid, resource_version, deletion_timestamp, .. } = &self.metadata;
        let is_gone = if deletion_timestamp.is_some() { !self.lingers() } else { was_delete };
        if is_gone { Observed::Gone { uid, version: resource_version } } else { Observed::Exists(self) }
    }

    /// Whether anything keeps the object, once it is marked for deletion.
    fn lingers(&self) -> bool {
        self.metadata.finalizers.as_ref().is_some_and(|all| !all.is_empty())
            || self.metadata.deletion_grace_period_seconds.is_some_and(|seconds| seconds > 0)
            || self.kind == "Namespace" && !self.value()["spec"]["finalizers"][0].is_null()
    }

    pub(crate) fn raw(&self) -> RawObject<'_> {
        RawObject { encoding: Encoding::Json, bytes: &self.json }
    }

    /// Null if it is nested too deeply to be parsed.
    pub(crate) fn value(&self) -> &Value {
        self.value.get_or_init(|| serde_json::from_slice(&self.json).unwrap_or_default())
    }

    pub(crate) fn to_value(&self, address: &Address) -> Result<Value> {
        serde_json::from_slice(&self.json).map_err(|error| unreadable(address, error))
    }

    /// The object in the form that caches give.
    pub(crate) fn to_entry(&self, address: &Address) -> Result<Arc<Entry>> {
        Entry::alone(&Origin::uncached(address.resource.clone(), false), self.raw())
            .map_err(|error| unreadable(address, error))
    }
}

fn unreadable(address: &Address, error: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Undecodable, format_args!("read {address}"), error)
}

/// A member of an object's metadata, or nothing.
pub(crate) fn text<'a>(object: &'a Value, member: &str) -> &'a str {
    object["metadata"][member].as_str().unwrap_or_default()
}
