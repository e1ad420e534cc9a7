use std::fmt;

use serde::Deserialize;

use crate::error::Cause;
use crate::schema::{self, Message};
use crate::{Encoding, Metadata, RawObject, Result, json, protobuf};

/// An API version and kind, with its protobuf schema if it is built in.
#[derive(Clone)]
pub struct Kind {
    api_version: String,
    name: String,
    schema: Option<&'static Message>,
    is_metadata_only: bool,
}

const PARTIAL: (&str, &str) = ("meta.k8s.io/v1", "PartialObjectMetadata");

/// Whether decoding includes `metadata.managedFields`, which is often half of an object and seldom read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ManagedFields {
    /// Decode as if the object had none.
    Skip,
    /// Decode them.
    Keep,
}

impl Kind {
    /// Names a kind, such as `("apps/v1", "Deployment")`. Any kind can be read from JSON.
    pub fn new(api_version: &str, name: &str) -> Self {
        let schema = schema::find(api_version, name);
        Self { api_version: api_version.into(), name: name.into(), schema, is_metadata_only: false }
    }

    /// The same kind, sent as `PartialObjectMetadata`. Objects still decode with their own `apiVersion` and `kind`.
    pub fn metadata_only(self) -> Self {
        Self { schema: schema::find(PARTIAL.0, PARTIAL.1), is_metadata_only: true, ..self }
    }

    /// Whether it is sent as `PartialObjectMetadata`.
    pub fn is_metadata_only(&self) -> bool {
        self.is_metadata_only
    }

    /// The group and version, as in an object's `apiVersion`.
    pub fn api_version(&self) -> &str {
        &self.api_version
    }

    /// The name, as in an object's `kind`.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The encoding to ask a server for.
    ///
    /// Alpha versions get JSON although they have a schema: a release may give their field numbers new meanings.
    pub fn best_encoding(&self) -> Encoding {
        if self.schema.is_some() && !self.declared_as().0.contains("alpha") {
            Encoding::Protobuf
        } else {
            Encoding::Json
        }
    }

    /// Checks that no part of an object would be lost in decoding it.
    ///
    /// Protobuf with a field that the schema table lacks fails with an error that
    /// [`needs_json`](crate::Error::needs_json).
    pub fn check(&self, object: RawObject<'_>) -> Result<()> {
        match object.encoding {
            Encoding::Protobuf => protobuf::verify(self.schema()?, object.bytes),
            Encoding::Json => Ok(()),
        }
    }

    /// [Checks](Self::check) an object, and reads its metadata. The rest of a JSON object is not validated.
    pub fn scan<'a>(&self, object: RawObject<'a>) -> Result<Metadata<'a>> {
        #[derive(Deserialize)]
        struct Scanned<'a> {
            #[serde(borrow)]
            metadata: Metadata<'a>,
        }
        self.check(object)?;
        if object.encoding == Encoding::Json
            && let Some(metadata) = json::decode_member(object.bytes, "metadata")
        {
            return Ok(metadata);
        }
        Ok(self.decode::<Scanned>(object, ManagedFields::Skip)?.metadata)
    }

    /// Decodes an object into any serde type, always with `apiVersion` and `kind`.
    ///
    /// Protobuf appears as the server's JSON would, except that nulls and empty lists are absent, and that objects
    /// embedded in others (`volumeClaimTemplates`) have no `apiVersion` or `kind`.
    pub fn decode<'a, T: Deserialize<'a>>(&self, object: RawObject<'a>, managed_fields: ManagedFields) -> Result<T> {
        match object.encoding {
            Encoding::Protobuf => protobuf::decode(self, self.schema()?, object.bytes, managed_fields),
            Encoding::Json => json::decode(self, object.bytes, managed_fields),
        }
    }

    /// The members that begin every decoded object.
    pub(crate) fn type_members(&self) -> std::array::IntoIter<(&'static str, &str), 2> {
        [("apiVersion", self.api_version()), ("kind", self.name())].into_iter()
    }

    /// The API version and kind in a protobuf envelope.
    pub(crate) fn declared_as(&self) -> (&str, &str) {
        if self.is_metadata_only { PARTIAL } else { (&self.api_version, &self.name) }
    }

    pub(crate) fn schema(&self) -> Result<&'static Message> {
        self.schema.ok_or_else(|| Cause::UnknownKind(self.to_string()).into())
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.api_version, self.name)
    }
}

impl fmt::Debug for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Kind({self})")
    }
}
