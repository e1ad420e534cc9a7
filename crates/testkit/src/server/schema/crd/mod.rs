//! The schema in a CustomResourceDefinition.

mod formats;
mod prune;
mod structure;
mod validate;

use std::collections::BTreeMap;

use regex::Regex;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub(super) use self::prune::Nulls;
use super::decode::normalize_numbers;
use super::error::{FieldError, Path};
use super::table;
use super::types::{Field, Link, List, ListType, Object, PatchStrategy, Presence, Scalar, Type};

/// One level of an `openAPIV3Schema`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Structural {
    #[serde(rename = "type")]
    type_name: String,
    nullable: bool,
    default: Option<Value>,
    properties: BTreeMap<String, Structural>,
    additional_properties: Option<Additional>,
    items: Option<Box<Structural>>,

    #[serde(rename = "x-kubernetes-preserve-unknown-fields")]
    preserves_unknown_fields: bool,
    #[serde(rename = "x-kubernetes-embedded-resource")]
    is_embedded_resource: bool,
    #[serde(rename = "x-kubernetes-int-or-string")]
    is_int_or_string: bool,
    #[serde(rename = "x-kubernetes-list-type")]
    list_type: String,
    #[serde(rename = "x-kubernetes-list-map-keys")]
    list_map_keys: Vec<String>,
    #[serde(rename = "x-kubernetes-map-type")]
    map_type: String,
    #[serde(rename = "x-kubernetes-validations")]
    cel_rules: Vec<Value>,

    required: Vec<String>,
    #[serde(rename = "enum")]
    allowed: Vec<Value>,
    format: String,
    pattern: Option<Pattern>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    exclusive_minimum: bool,
    exclusive_maximum: bool,
    multiple_of: Option<f64>,
    min_length: Option<usize>,
    max_length: Option<usize>,
    min_items: Option<usize>,
    max_items: Option<usize>,
    unique_items: bool,
    min_properties: Option<usize>,
    max_properties: Option<usize>,
    all_of: Vec<Structural>,
    any_of: Vec<Structural>,
    one_of: Vec<Structural>,
    not: Option<Box<Structural>>,

    description: String,
    title: String,
    #[serde(rename = "$ref")]
    reference: Option<String>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum Additional {
    Allowed(bool),
    Schema(Box<Structural>),
}

struct Pattern {
    text: String,
    /// None if the regex crate does not accept the pattern. Its syntax differs a little from Go's.
    regex: Option<Regex>,
}

impl<'de> Deserialize<'de> for Pattern {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        Ok(Self { regex: Regex::new(&text).ok(), text })
    }
}

/// The fields that every resource has, whether or not its schema declares them.
const RESOURCE_FIELDS: [&str; 3] = ["apiVersion", "kind", "metadata"];

impl Structural {
    pub(super) fn parse(json: &Value) -> Result<Self, Vec<FieldError>> {
        let mut json = json.clone();
        normalize_numbers(&mut json);
        let unreadable = |error| vec![FieldError::invalid_at(Path::Root, "\"object\"", error)];
        let schema = Self::deserialize(&json).map_err(unreadable)?;
        let errors = schema.structural_errors();
        if errors.is_empty() { Ok(schema) } else { Err(errors) }
    }

    pub(super) fn preserving_everything() -> Self {
        Self { type_name: "object".into(), preserves_unknown_fields: true, ..Self::default() }
    }

    pub(super) fn unmodelled(&self) -> Vec<String> {
        let mut paths = Vec::new();
        self.visit(Path::Root, Place::Root, &mut |schema, path, _| {
            let keywords = [
                ("x-kubernetes-validations", !schema.cel_rules.is_empty()),
                ("pattern", schema.pattern.as_ref().is_some_and(|pattern| pattern.regex.is_none())),
                ("format", formats::is_unmodelled(&schema.format)),
            ];
            paths.extend(keywords.iter().filter(|(_, found)| *found).map(|(name, _)| path.field(name).to_string()));
        });
        paths
    }

    /// Calls `visitor` with this schema and every schema in it.
    fn visit(&self, path: Path, place: Place, visitor: &mut dyn FnMut(&Self, Path, Place)) {
        visitor(self, path, place);
        let inner = |inner| if place == Place::Junctor { place } else { inner };
        for (name, schema) in &self.properties {
            schema.visit(path.field("properties").key(name), inner(Place::Field), visitor);
        }
        let single = [
            ("additionalProperties", self.additional(), inner(Place::Field)),
            ("items", self.items.as_deref(), inner(Place::Item)),
            ("not", self.not.as_deref(), Place::Junctor),
        ];
        for (keyword, schema, place) in single {
            if let Some(schema) = schema {
                schema.visit(path.field(keyword), place, visitor);
            }
        }
        for (keyword, schemas) in [("allOf", &self.all_of), ("anyOf", &self.any_of), ("oneOf", &self.one_of)] {
            for (index, schema) in schemas.iter().enumerate() {
                schema.visit(path.field(keyword).index(index), Place::Junctor, visitor);
            }
        }
    }

    fn additional(&self) -> Option<&Self> {
        match &self.additional_properties {
            Some(Additional::Schema(schema)) => Some(schema),
            _ => None,
        }
    }

    fn field(&self, name: &str) -> Option<&Self> {
        self.properties.get(name).or_else(|| self.additional())
    }

    /// The type by which server-side apply merges objects of this schema.
    pub(super) fn resource_type(&self) -> Link {
        self.object_type(true, self.preserves_unknown_fields).into()
    }

    /// Below a schema that preserves unknown fields, an apply may have unknown fields at any depth.
    fn merge_type(&self, accepts_unknown: bool) -> Link {
        let accepts_unknown = accepts_unknown || self.preserves_unknown_fields;
        Link::from(match (&*self.type_name, &self.items) {
            ("object", _) => self.object_type(self.is_embedded_resource, accepts_unknown),
            ("array", Some(items)) => {
                let key = |name: &String| (name.clone(), items.field(name).and_then(|key| key.default.clone()).into());
                let list_type = match &*self.list_type {
                    "set" => ListType::Set,
                    "map" => ListType::Map(self.list_map_keys.iter().map(key).collect()),
                    _ => ListType::Atomic,
                };
                Type::List(List { item: items.merge_type(accepts_unknown), list_type })
            }
            ("boolean", _) => Type::Scalar(Scalar::Bool),
            ("integer" | "number", _) => Type::Scalar(Scalar::Float),
            ("string", _) if matches!(&*self.format, "" | "byte") => Type::Scalar(Scalar::String),
            ("string", _) => Type::Scalar(Scalar::IntOrString),
            _ if self.map_type == "atomic" => Type::Json,
            _ => Type::Deduced,
        })
    }

    fn object_type(&self, is_resource: bool, accepts_unknown: bool) -> Type {
        let field = |value| Field { value, presence: Presence::Optional, patch_strategy: PatchStrategy::Default };
        let declared = self.properties.iter().map(|(name, of)| (name.clone(), field(of.merge_type(accepts_unknown))));
        let mut fields: BTreeMap<_, _> = declared.collect();
        if is_resource {
            let text = Link::from(Type::Scalar(Scalar::String));
            let types = [text.clone(), text, table::object_meta()];
            fields.extend(RESOURCE_FIELDS.map(String::from).into_iter().zip(types.map(field)));
        }
        let additional = match &self.additional_properties {
            Some(Additional::Schema(schema)) => Some(schema.merge_type(accepts_unknown)),
            Some(Additional::Allowed(allowed)) => allowed.then(|| Type::Deduced.into()),
            None => (accepts_unknown || fields.is_empty()).then(|| Type::Deduced.into()),
        };
        Type::Object(Object { name: "", fields, additional, atomic: self.map_type == "atomic" })
    }
}

/// Where a schema is in the one that contains it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Place {
    Root,
    Field,
    Item,
    /// Anywhere below `allOf`, `anyOf`, `oneOf` or `not`, where a schema may only restrict values.
    Junctor,
}
