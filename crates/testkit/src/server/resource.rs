//! One served version of a resource.

use std::fmt;
use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::definitions::Definition;
use super::failure::{Failure, qualified};
use super::json::Json;
use super::kinds::{self, Strategy};
use super::schema::{FieldError, Schema};
use super::store::ObjectId;

pub(super) struct Resource {
    pub(super) group: String,
    pub(super) version: String,
    pub(super) api_version: String,
    /// Empty if the resource is [undeclared](Origin::Undeclared) and the request does not say.
    pub(super) kind: String,
    pub(super) list_kind: String,
    pub(super) plural: String,
    pub(super) singular: String,
    pub(super) short_names: Vec<String>,
    pub(super) categories: Vec<String>,
    pub(super) is_namespaced: bool,
    pub(super) has_status: bool,
    pub(super) scale: Option<ScalePaths>,
    /// The fields that a selector may name, besides the name and the namespace.
    pub(super) selectable_fields: Vec<String>,
    pub(super) strategy: &'static Strategy,
    pub(super) origin: Origin,
    /// That of a built-in resource is looked up when it is first used.
    pub(super) schema: OnceLock<Schema>,
    pub(super) empty_status: OnceLock<Value>,
}

pub(super) enum Origin {
    BuiltIn,
    Custom(Arc<Definition>),
    /// Known only from the path of a request to a fixture.
    Undeclared,
}

/// Where an object has what its `scale` subresource shows, as paths such as `spec.replicas`.
#[derive(Clone)]
pub(super) struct ScalePaths {
    pub(super) desired: String,
    pub(super) current: String,
    pub(super) selector: String,
}

impl Resource {
    pub(super) fn new(api_version: &str, kind: &str, plural: &str, strategy: &'static Strategy) -> Self {
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        Self {
            group: group.into(),
            version: version.into(),
            api_version: api_version.into(),
            kind: kind.into(),
            list_kind: format!("{kind}List"),
            plural: plural.into(),
            singular: kind.to_lowercase(),
            short_names: Vec::new(),
            categories: Vec::new(),
            is_namespaced: true,
            has_status: false,
            scale: None,
            selectable_fields: strategy.selectable_fields.iter().map(|field| field.to_string()).collect(),
            strategy,
            origin: Origin::BuiltIn,
            schema: OnceLock::new(),
            empty_status: OnceLock::new(),
        }
    }

    pub(super) fn undeclared(api_version: &str, kind: &str, plural: &str, is_namespaced: bool) -> Self {
        let resource = Self::new(api_version, kind, plural, &kinds::CUSTOM);
        Self { is_namespaced, has_status: true, origin: Origin::Undeclared, ..resource }
    }

    pub(super) fn is_built_in(&self) -> bool {
        matches!(self.origin, Origin::BuiltIn)
    }

    pub(super) fn is(&self, group: &str, plural: &str) -> bool {
        self.plural == plural && self.group == group
    }

    /// Whether only the status subresource writes the status. An undeclared resource may be of either sort.
    pub(super) fn protects_status(&self) -> bool {
        self.has_status && !matches!(self.origin, Origin::Undeclared)
    }

    pub(super) fn schema(&self) -> &Schema {
        self.schema.get_or_init(|| Schema::built_in(&self.api_version, &self.kind).unwrap_or_else(Schema::schemaless))
    }

    /// The status of a new object. Null for a custom resource.
    pub(super) fn empty_status(&self) -> &Value {
        self.empty_status.get_or_init(|| {
            let mut object = json!({"apiVersion": self.api_version, "kind": self.kind, "metadata": {}});
            _ = self.schema().decode(&mut object);
            object["status"].take()
        })
    }

    pub(super) fn apply_defaults(&self, object: &mut Value) {
        object.set_default("metadata", json!({}));
        if self.is_built_in() {
            (self.strategy.apply_defaults)(object);
        } else {
            self.schema().apply_defaults(object);
        }
    }

    pub(super) fn id(&self, namespace: &str, name: &str) -> ObjectId {
        ObjectId::new(self.storage_group(), &self.plural, namespace, name)
    }

    fn storage_group(&self) -> &str {
        if self.is("events.k8s.io", "events") { "" } else { &self.group }
    }

    pub(super) fn not_found(&self, name: &str) -> Failure {
        Failure::not_found(&self.group, &self.plural, name)
    }

    pub(super) fn conflict(&self, name: &str, cause: impl fmt::Display) -> Failure {
        Failure::conflict(&self.group, &self.plural, name, cause)
    }

    /// `key` is `uid` or `resourceVersion`.
    pub(super) fn precondition_failed(&self, name: &str, key: &str, wanted: &str, stored: &str) -> Failure {
        let word = if key == "uid" { "UID" } else { "ResourceVersion" };
        self.conflict(
            name,
            format_args!("Precondition failed: {word} in precondition: {wanted}, {word} in object meta: {stored}"),
        )
    }

    pub(super) fn forbidden(&self, name: &str, cause: impl fmt::Display) -> Failure {
        Failure::forbidden(&self.group, &self.plural, name, cause)
    }

    pub(super) fn invalid(&self, name: &str, errors: &[FieldError]) -> Failure {
        Failure::invalid(self.storage_group(), &self.kind, name, errors)
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&qualified(&self.plural, &self.group))
    }
}
