//! The rules that a CRD's schema must itself obey.

use serde_json::{Value, json};

use super::{Additional, Place, Structural};
use crate::server::schema::error::{FieldError, Path};

impl Structural {
    pub(super) fn structural_errors(&self) -> Vec<FieldError> {
        let mut errors = Vec::new();
        self.visit(Path::Root, Place::Root, &mut |schema, path, place| {
            schema.check_keywords(path, &mut errors);
            if place == Place::Junctor {
                schema.check_only_restricts(path, &mut errors);
            } else {
                schema.check_type(path, place, &mut errors);
                schema.check_list_type(path, &mut errors);
                schema.check_default(path, &mut errors);
            }
        });
        // The one place where a junctor may name types is the `anyOf` that spells out an int-or-string.
        let mut allowed = Vec::new();
        self.visit(Path::Root, Place::Root, &mut |schema, path, _| {
            if schema.any_of.iter().map(|choice| &choice.type_name).eq(["integer", "string"]) {
                allowed.extend([0, 1].map(|index| path.field("anyOf").index(index).field("type").to_string()));
            }
        });
        errors.retain(|error| !allowed.contains(&error.field));
        errors
    }

    fn check_keywords(&self, path: Path, errors: &mut Vec<FieldError>) {
        let restricts_additional = !matches!(self.additional_properties, None | Some(Additional::Allowed(true)));
        let forbidden = [
            ("$ref", self.reference.is_some(), "$ref is not supported"),
            (
                "uniqueItems",
                self.unique_items,
                "uniqueItems cannot be set to true since the runtime complexity becomes quadratic",
            ),
            (
                "additionalProperties",
                restricts_additional && !self.properties.is_empty(),
                "additionalProperties and properties are mutual exclusive",
            ),
        ];
        for (keyword, _, detail) in forbidden.into_iter().filter(|(_, found, _)| *found) {
            errors.push(FieldError::forbidden_at(path.field(keyword), detail));
        }
        let choices: [(&str, &str, &[&str]); 3] = [
            ("type", &self.type_name, &["array", "boolean", "integer", "number", "object", "string"]),
            ("x-kubernetes-list-type", &self.list_type, &["atomic", "set", "map"]),
            ("x-kubernetes-map-type", &self.map_type, &["atomic", "granular"]),
        ];
        for (keyword, value, supported) in choices {
            if !value.is_empty() && !supported.contains(&value) {
                let supported: Vec<Value> = supported.iter().map(|&choice| choice.into()).collect();
                errors.push(FieldError::unsupported_at(path.field(keyword), &value.into(), &supported));
            }
        }
    }

    fn check_only_restricts(&self, path: Path, errors: &mut Vec<FieldError>) {
        let keywords = [
            ("type", !self.type_name.is_empty(), "empty"),
            ("title", !self.title.is_empty(), "empty"),
            ("description", !self.description.is_empty(), "empty"),
            ("default", self.default.is_some(), "undefined"),
            ("additionalProperties", self.additional_properties.is_some(), "undefined"),
            ("nullable", self.nullable, "false"),
            ("x-kubernetes-preserve-unknown-fields", self.preserves_unknown_fields, "false"),
            ("x-kubernetes-embedded-resource", self.is_embedded_resource, "false"),
            ("x-kubernetes-int-or-string", self.is_int_or_string, "false"),
            ("x-kubernetes-list-type", !self.list_type.is_empty(), "undefined"),
            ("x-kubernetes-list-map-keys", !self.list_map_keys.is_empty(), "empty"),
            ("x-kubernetes-map-type", !self.map_type.is_empty(), "undefined"),
            ("x-kubernetes-validations", !self.cel_rules.is_empty(), "empty"),
        ];
        for (keyword, _, expected) in keywords.into_iter().filter(|(_, found, _)| *found) {
            errors.push(FieldError::forbidden_at(path.field(keyword), &format!("must be {expected} to be structural")));
        }
    }

    fn check_type(&self, path: Path, place: Place, errors: &mut Vec<FieldError>) {
        let type_path = path.field("type");
        if self.is_embedded_resource && self.type_name != "object" {
            errors.push(self.wrong_type(path, "must be object if x-kubernetes-embedded-resource is true"));
        } else if self.type_name.is_empty() && !self.is_int_or_string && !self.preserves_unknown_fields {
            let detail = match place {
                Place::Root => "must not be empty at the root",
                Place::Item => "must not be empty for specified array items",
                _ => "must not be empty for specified object fields",
            };
            errors.push(FieldError::missing_at(type_path, detail));
        }
        if self.type_name == "array" && self.items.is_none() {
            errors.push(FieldError::missing_at(path.field("items"), "must be specified"));
        }
        if self.is_embedded_resource && !self.preserves_unknown_fields && self.properties.is_empty() {
            let detail = "must not be empty if x-kubernetes-embedded-resource is true without \
                          x-kubernetes-preserve-unknown-fields";
            errors.push(FieldError::missing_at(path.field("properties"), detail));
        }
        if place != Place::Root {
            return;
        }
        if !matches!(&*self.type_name, "" | "object") {
            errors.push(self.wrong_type(path, "must be object at the root"));
        }
        if self.additional_properties.is_some() {
            errors.push(FieldError::forbidden_at(path.field("additionalProperties"), "must not be used at the root"));
        }
        let mut metadata_fields = self.properties.get("metadata").into_iter().flat_map(|meta| meta.properties.keys());
        if metadata_fields.any(|name| name != "name" && name != "generateName") {
            let detail =
                "must not specify anything other than name and generateName, but metadata is implicitly specified";
            errors.push(FieldError::forbidden_at(path.field("properties").key("metadata"), detail));
        }
    }

    fn wrong_type(&self, path: Path, detail: &str) -> FieldError {
        match &*self.type_name {
            "" => FieldError::missing_at(path.field("type"), detail),
            name => FieldError::invalid_at(path.field("type"), json!(name), detail),
        }
    }

    fn check_list_type(&self, path: Path, errors: &mut Vec<FieldError>) {
        if !self.list_type.is_empty() && self.type_name != "array" {
            errors.push(self.wrong_type(path, "must be array if x-kubernetes-list-type is specified"));
        }
        let Some(items) = self.items.as_ref().filter(|_| self.list_type == "map") else { return };
        let keys_path = path.field("x-kubernetes-list-map-keys");
        if self.list_map_keys.is_empty() {
            errors.push(FieldError::missing_at(keys_path, "must not be empty if x-kubernetes-list-type is map"));
        }
        for name in &self.list_map_keys {
            match items.properties.get(name) {
                None => {
                    let detail = "entries must all be names of item properties";
                    errors.push(FieldError::invalid_at(keys_path, json!(self.list_map_keys), detail));
                }
                Some(key) if key.default.is_none() && !items.required.contains(name) => {
                    errors.push(FieldError::missing_at(
                        path.field("items").field("properties").key(name).field("default"),
                        "this property is in x-kubernetes-list-map-keys, so it must have a default or be a required \
                         property",
                    ));
                }
                Some(_) => {}
            }
        }
    }

    fn check_default(&self, path: Path, errors: &mut Vec<FieldError>) {
        let Some(default) = &self.default else { return };
        let path = path.field("default");
        let mut unknown = Vec::new();
        if self.prune(&mut default.clone(), path, false, &mut unknown).is_err() || !unknown.is_empty() {
            errors.push(FieldError::invalid_at(path, default, "must not have unknown fields"));
        }
        errors.extend(self.value_errors(default, None, path));
    }
}
