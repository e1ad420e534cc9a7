//! What the API server does with an object because of its type: decoding, a CRD's defaults and validation, strategic
//! merge patches, and field ownership. All of it is pure functions on JSON.

mod apply;
mod crd;
mod decode;
mod error;
mod quantity;
mod strategic;
mod table;
#[cfg(test)]
mod tests;
mod types;

use std::sync::{Arc, LazyLock};

use serde_json::{Value, json};

pub(crate) use apply::{
    ApplyError, Writer, copy_owners_from_scale, copy_owners_to_scale, same_but_for_managed_fields_times,
};
use crd::{Nulls, Structural};
pub(crate) use error::FieldError;
use error::Path;
use types::Link;

/// The type of one version of a kind. It is cheap to clone.
#[derive(Clone)]
pub(crate) struct Schema {
    root: Link,
    /// The schema in the CRD, if the kind is a custom one.
    custom: Option<Arc<Structural>>,
}

impl Schema {
    pub(crate) fn built_in(api_version: &str, kind: &str) -> Option<Self> {
        Some(Self { root: table::kind(api_version, kind)?, custom: None })
    }

    /// Refuses a schema that is not structural. The errors' paths are relative to `openAPIV3Schema`.
    pub(crate) fn of_crd(open_api_v3_schema: &Value) -> Result<Self, Vec<FieldError>> {
        Structural::parse(open_api_v3_schema).map(Self::custom)
    }

    /// A custom kind that has ordinary metadata, and may have any other field.
    pub(crate) fn schemaless() -> Self {
        static SCHEMALESS: LazyLock<Schema> = LazyLock::new(|| Schema::custom(Structural::preserving_everything()));
        SCHEMALESS.clone()
    }

    fn custom(schema: Structural) -> Self {
        Self { root: schema.resource_type(), custom: Some(Arc::new(schema)) }
    }

    /// The parts of a CRD's schema that `validate` cannot enforce, such as CEL rules, by their paths in the schema.
    pub(crate) fn unmodelled(&self) -> Vec<String> {
        self.custom.as_ref().map_or_else(Vec::new, |schema| schema.unmodelled())
    }

    /// Brings a built-in object to the form that its Go type gives it, or prunes a custom one.
    ///
    /// Returns the paths of the unknown fields that were dropped. A value of the wrong type is an error, which the
    /// server answers with 400. Outside its metadata, a custom object's types are left to `validate`.
    pub(crate) fn decode(&self, object: &mut Value) -> Result<Vec<String>, String> {
        self.decode_with(Nulls::Drop, object)
    }

    /// `decode` for the result of `apply`. It keeps a custom object's nulls, as the real server does, so `validate`
    /// refuses an apply that sets a field to null or takes the last field out of an object that is still owned.
    pub(crate) fn decode_applied(&self, object: &mut Value) -> Result<Vec<String>, String> {
        self.decode_with(Nulls::KeepInvalid, object)
    }

    fn decode_with(&self, nulls: Nulls, object: &mut Value) -> Result<Vec<String>, String> {
        if !object.is_object() {
            return Err(format!("json: cannot unmarshal {} into an object", decode::json_type(object)));
        }
        // Unlike any other empty list, this one has a meaning: `track_update` takes it as a request to reset.
        let resets_owners = object["metadata"]["managedFields"].as_array().is_some_and(Vec::is_empty);
        let mut unknown = Vec::new();
        match &self.custom {
            Some(schema) => schema.prune_resource(object, nulls, &mut unknown)?,
            None => decode::decode(&self.root, object, Path::Root, &mut unknown)?,
        }
        if resets_owners {
            object["metadata"]["managedFields"] = json!([]);
        }
        unknown.sort();
        Ok(unknown)
    }

    /// Fills in a CRD's `default`s.
    pub(crate) fn apply_defaults(&self, object: &mut Value) {
        if let Some(schema) = &self.custom {
            schema.apply_defaults(object);
        }
    }

    /// Checks a custom object against its CRD. A value that is the same in `old` is accepted even if it is invalid.
    pub(crate) fn validate(&self, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        self.custom.as_ref().map_or_else(Vec::new, |schema| schema.validate_resource(object, old))
    }

    /// Applies a strategic merge patch. After an error, `target` may be partly patched.
    pub(crate) fn strategic_merge(&self, target: &mut Value, patch: &Value) -> Result<(), String> {
        match (target, patch) {
            (Value::Object(target), Value::Object(patch)) => strategic::merge_object(&self.root, target, patch),
            _ => Err("invalid JSON document".into()),
        }
    }

    /// Server-side apply: gives the merged object with its new managedFields.
    ///
    /// `config` is the request's body as it was sent. The result has yet to go through `decode_applied`.
    pub(crate) fn apply(
        &self,
        live: Option<&Value>,
        config: &Value,
        force: bool,
        writer: &Writer,
    ) -> Result<Value, ApplyError> {
        apply::apply(self, live, config, force, writer)
    }

    /// Sets the managedFields of `new`, which is decoded and has its defaults, for any write other than an apply.
    pub(crate) fn track_update(&self, live: Option<&Value>, new: &mut Value, writer: &Writer) {
        apply::track_update(self, live, new, writer);
    }

    /// Settles a write with the owners that used `api_version`, whose fields may have other names than in the version
    /// of the write. `self`, `live` and `new` are of `api_version`, and `object` has the managedFields.
    pub(crate) fn track_in_version(
        &self,
        api_version: &str,
        [live, new]: [&Value; 2],
        may_conflict: bool,
        object: &mut Value,
    ) -> Result<(), ApplyError> {
        apply::track_in_version(self, api_version, [live, new], may_conflict, object)
    }

    /// The object that a create is compared with.
    fn empty_object(&self) -> Value {
        if self.custom.is_some() { json!({}) } else { decode::zero(&self.root) }
    }
}
