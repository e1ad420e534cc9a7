//! Pruning and defaulting of custom objects.

use serde_json::Value;

use super::{RESOURCE_FIELDS, Structural};
use crate::server::schema::decode::{decode, normalize_numbers};
use crate::server::schema::error::Path;
use crate::server::schema::table;

/// What becomes of a field that is null, and is neither nullable nor has a default.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::server::schema) enum Nulls {
    Drop,
    /// It stays if its schema gives it a type, so that validation refuses it.
    KeepInvalid,
}

impl Structural {
    /// Drops unknown fields, and adds their paths to `unknown`.
    pub(in crate::server::schema) fn prune_resource(
        &self,
        object: &mut Value,
        nulls: Nulls,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        normalize_numbers(object);
        self.drop_nulls(object, nulls);
        self.prune(object, Path::Root, false, unknown)
    }

    /// `in_preserving_list` is set for the items of a list whose own schema preserves unknown fields.
    pub(super) fn prune(
        &self,
        value: &mut Value,
        path: Path,
        in_preserving_list: bool,
        unknown: &mut Vec<String>,
    ) -> Result<(), String> {
        let preserves = in_preserving_list || self.preserves_unknown_fields;
        let is_resource = self.is_embedded_resource || matches!(path, Path::Root);
        match value {
            Value::Array(items) if self.items.is_some() || !preserves => {
                let unspecified = Self::default();
                let schema = self.items.as_deref().unwrap_or(&unspecified);
                for (index, item) in items.iter_mut().enumerate() {
                    schema.prune(item, path.index(index), preserves, unknown)?;
                }
            }
            Value::Object(fields) => {
                let is_resource_field = |name: &str| is_resource && RESOURCE_FIELDS.contains(&name);
                let keeps_all = preserves || self.additional_properties.is_some();
                fields.retain(|name, _| {
                    let is_known = keeps_all || is_resource_field(name) || self.properties.contains_key(name);
                    unknown.extend((!is_known).then(|| path.field(name).to_string()));
                    is_known
                });
                for (name, value) in fields {
                    let path = path.field(name);
                    match self.field(name) {
                        _ if is_resource && name == "metadata" => decode(&table::object_meta(), value, path, unknown)?,
                        _ if is_resource_field(name) && !value.is_string() => {
                            return Err(format!("{path}: Invalid value: {value}: must be a string"));
                        }
                        Some(schema) => schema.prune(value, path, false, unknown)?,
                        None if self.additional_properties.is_some() => {
                            Self::default().prune(value, path, false, unknown)?;
                        }
                        None => {}
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn drop_nulls(&self, value: &mut Value, nulls: Nulls) {
        match (value, &self.items) {
            (Value::Object(fields), _) => fields.retain(|name, value| {
                let Some(schema) = self.field(name) else { return true };
                schema.drop_nulls(value, nulls);
                let has_type = !schema.type_name.is_empty() || schema.is_int_or_string;
                !value.is_null()
                    || schema.nullable
                    || schema.default.is_some()
                    || (has_type && nulls == Nulls::KeepInvalid)
            }),
            (Value::Array(items), Some(schema)) => items.iter_mut().for_each(|item| schema.drop_nulls(item, nulls)),
            _ => {}
        }
    }

    pub(in crate::server::schema) fn apply_defaults(&self, value: &mut Value) {
        if let Some(default) = self.default.as_ref().filter(|_| value.is_null() && !self.nullable) {
            *value = default.clone();
        }
        match (value, &self.items) {
            (Value::Object(fields), _) => {
                for (name, schema) in &self.properties {
                    if let Some(default) = schema.default.as_ref().filter(|_| !fields.contains_key(name)) {
                        fields.insert(name.clone(), default.clone());
                    }
                }
                for (name, value) in fields {
                    if let Some(schema) = self.field(name) {
                        schema.apply_defaults(value);
                    }
                }
            }
            (Value::Array(items), Some(schema)) => items.iter_mut().for_each(|item| schema.apply_defaults(item)),
            _ => {}
        }
    }
}
