//! Validation of a custom object against its schema.

use std::fmt::Display;

use serde_json::{Map, Value, json};

use super::{Additional, Structural, formats};
use crate::server::schema::error::{FieldError, Path};

impl Structural {
    pub(in crate::server::schema) fn validate_resource(&self, object: &Value, old: Option<&Value>) -> Vec<FieldError> {
        let mut errors = self.value_errors(object, old, Path::Root);
        self.visit_values(object, Path::Root, &mut |schema, value, path| {
            schema.check_embedded(value, path, &mut errors)
        });
        // An object that already has a duplicate in any list may have more.
        let duplicates = self.duplicates(object);
        if !duplicates.is_empty() && old.is_none_or(|old| self.duplicates(old).is_empty()) {
            errors.extend(duplicates);
        }
        for error in errors.iter_mut().filter(|error| error.field.is_empty()) {
            error.field = "<nil>".into();
        }
        errors
    }

    pub(super) fn value_errors(&self, value: &Value, old: Option<&Value>, path: Path) -> Vec<FieldError> {
        let mut check = Check { schema: self, path, errors: Vec::new() };
        if old != Some(value) {
            check.value(value, old);
        }
        check.errors
    }

    /// Calls `visitor` with each object and list that the schema describes.
    fn visit_values(&self, value: &Value, path: Path, visitor: &mut dyn FnMut(&Self, &Value, Path)) {
        visitor(self, value, path);
        for (name, value) in value.as_object().into_iter().flatten() {
            if let Some(schema) = self.properties.get(name) {
                schema.visit_values(value, path.field(name), visitor);
            } else if let Some(schema) = self.additional() {
                schema.visit_values(value, path.key(name), visitor);
            }
        }
        if let (Some(schema), Some(items)) = (&self.items, value.as_array()) {
            items.iter().enumerate().for_each(|(index, item)| schema.visit_values(item, path.index(index), visitor));
        }
    }

    fn check_embedded(&self, value: &Value, path: Path, errors: &mut Vec<FieldError>) {
        if !self.is_embedded_resource || !value.is_object() {
            return;
        }
        for name in ["apiVersion", "kind"] {
            match value.get(name) {
                None => errors.push(FieldError::missing_at(path.field(name), "")),
                Some(text) if text == "" => {
                    errors.push(FieldError::invalid_at(path.field(name), text, "must not be empty"))
                }
                Some(_) => {}
            }
        }
    }

    fn duplicates(&self, object: &Value) -> Vec<FieldError> {
        let mut errors = Vec::new();
        self.visit_values(object, Path::Root, &mut |schema, value, path| {
            let Some(items) = value.as_array().filter(|_| matches!(&*schema.list_type, "set" | "map")) else { return };
            let keys: Vec<_> = items.iter().map(|item| schema.item_key(item)).collect();
            for (index, key) in keys.iter().enumerate() {
                if keys[..index].iter().filter(|&earlier| earlier == key).count() == 1 {
                    let message = format!("Duplicate value: {key}");
                    errors.push(FieldError::at(path.index(index), "FieldValueDuplicate", message));
                }
            }
        });
        errors
    }

    /// What identifies an item of a list with this schema.
    fn item_key(&self, item: &Value) -> Value {
        if self.list_type != "map" {
            return item.clone();
        }
        let mut key: Map<_, _> =
            self.list_map_keys.iter().filter_map(|name| Some((name.clone(), item.get(name)?.clone()))).collect();
        key.sort_keys();
        Value::Object(key)
    }
}

/// The check of one value against one schema.
struct Check<'a> {
    schema: &'a Structural,
    path: Path<'a>,
    errors: Vec<FieldError>,
}

impl Check<'_> {
    fn value(&mut self, value: &Value, old: Option<&Value>) {
        self.type_of(value);
        if !value.is_null() {
            self.junctors(value);
        }
        match value {
            Value::String(text) => self.string(value, text),
            Value::Number(number) => self.number(value, number.as_f64().unwrap_or_default()),
            Value::Array(items) => self.list(items, old),
            Value::Object(fields) => self.object(fields, old),
            Value::Null | Value::Bool(_) => {}
        }
        if !self.schema.allowed.is_empty() && !self.schema.allowed.contains(value) {
            self.errors.push(FieldError::unsupported_at(self.path, value, &self.schema.allowed));
        }
    }

    fn invalid(&mut self, value: impl Display, rule: impl Display) {
        self.errors.push(FieldError::invalid_at(self.path, value, format_args!("{} in body {rule}", self.path)));
    }

    fn wrong_type(&mut self, expected: &str, found: &str) {
        let message = format!("Invalid value: {found:?}: {} in body must be of type {expected}: {found:?}", self.path);
        self.errors.push(FieldError::at(self.path, "FieldValueTypeInvalid", message));
    }

    /// Reports an error that the server attaches to no field.
    fn invalid_object(&mut self, detail: impl Display) {
        self.errors.push(FieldError::invalid_at(Path::Root, "\"\"", detail));
    }

    fn type_of(&mut self, value: &Value) {
        let found = match value {
            Value::Null if self.schema.nullable => return,
            Value::Null => "null",
            Value::Bool(_) => "boolean",
            Value::Number(number) if number.is_i64() => "integer",
            Value::Number(_) => "number",
            Value::String(_) => "string",
            Value::Array(_) => "array",
            Value::Object(_) => "object",
        };
        let expected = if self.schema.is_int_or_string { "integer,string" } else { &self.schema.type_name };
        if !(expected.is_empty() || expected.contains(found) || (expected == "number" && found == "integer")) {
            self.wrong_type(expected, found);
        }
    }

    fn string(&mut self, value: &Value, text: &str) {
        let schema = self.schema;
        let length = text.chars().count();
        let pattern = schema.pattern.as_ref();
        if let Some(max) = schema.max_length.filter(|&max| length > max) {
            let message = format!("Too long: may not be more than {max} {}", if max == 1 { "byte" } else { "bytes" });
            self.errors.push(FieldError::at(self.path, "FieldValueTooLong", message));
        } else if let Some(min) = schema.min_length.filter(|&min| length < min) {
            self.invalid(value, format_args!("should be at least {min} chars long"));
        } else if let Some(pattern) = pattern.filter(|it| it.regex.as_ref().is_some_and(|regex| !regex.is_match(text)))
        {
            self.invalid(value, format_args!("should match '{}'", pattern.text));
        }
        if !formats::accepts(&schema.format, text) {
            self.wrong_type(&schema.format, text);
        }
    }

    fn number(&mut self, value: &Value, number: f64) {
        let schema = self.schema;
        let is_whole = |quotient: f64| (quotient - quotient.round()).abs() <= 1e-9 * quotient.abs().min(1e3);
        if let Some(factor) = schema.multiple_of.filter(|factor| !is_whole(number / factor)) {
            self.invalid(value, format_args!("should be a multiple of {factor}"));
        }
        let or_equal = |exclusive| if exclusive { "" } else { " or equal to" };
        if let Some(min) = schema.minimum.filter(|&min| number < min || (schema.exclusive_minimum && number == min)) {
            self.invalid(value, format_args!("should be greater than{} {min}", or_equal(schema.exclusive_minimum)));
        }
        if let Some(max) = schema.maximum.filter(|&max| number > max || (schema.exclusive_maximum && number == max)) {
            self.invalid(value, format_args!("should be less than{} {max}", or_equal(schema.exclusive_maximum)));
        }
    }

    fn count(&mut self, count: usize, min: Option<usize>, max: Option<usize>, unit: &str) {
        if let Some(min) = min.filter(|&min| count < min) {
            self.invalid(count, format_args!("should have at least {min} {unit}"));
        } else if let Some(max) = max.filter(|&max| count > max) {
            let message =
                format!("Too many: {count}: must have at most {max} {}", if max == 1 { "item" } else { "items" });
            self.errors.push(FieldError::at(self.path, "FieldValueTooMany", message));
        }
    }

    fn list(&mut self, items: &[Value], old: Option<&Value>) {
        let schema = self.schema;
        if let Some(item_schema) = &schema.items {
            // Only the items of a map list can be matched with the old ones.
            let old_items = old.and_then(Value::as_array).filter(|_| schema.list_type == "map");
            for (index, item) in items.iter().enumerate() {
                let has_same_key = |old: &&Value| schema.list_map_keys.iter().all(|key| old.get(key) == item.get(key));
                let old = old_items.and_then(|old_items| old_items.iter().find(has_same_key));
                self.errors.extend(item_schema.value_errors(item, old, self.path.index(index)));
            }
        }
        self.count(items.len(), schema.min_items, schema.max_items, "items");
    }

    fn object(&mut self, fields: &Map<String, Value>, old: Option<&Value>) {
        let schema = self.schema;
        self.count(fields.len(), schema.min_properties, schema.max_properties, "properties");
        for (name, value) in fields {
            if let Some(field) = schema.field(name) {
                self.errors.extend(field.value_errors(value, old.and_then(|old| old.get(name)), self.path.field(name)));
            } else if matches!(schema.additional_properties, Some(Additional::Allowed(false))) {
                let detail = format!("{} in body is a forbidden property", self.path.field(name));
                self.errors.push(FieldError::invalid_at(self.path, json!(name), detail));
            }
        }
        for name in schema.required.iter().filter(|&name| !fields.contains_key(name)) {
            self.errors.push(FieldError::missing_at(self.path.field(name), ""));
        }
    }

    fn junctors(&mut self, value: &Value) {
        let schema = self.schema;
        let path = self.path;
        let outcomes = |choices: &[Structural]| -> Vec<_> {
            choices.iter().map(|choice| choice.value_errors(value, None, path)).collect()
        };
        let passed = |outcomes: &[Vec<FieldError>]| outcomes.iter().filter(|errors| errors.is_empty()).count();
        let closest = |outcomes: Vec<Vec<FieldError>>| outcomes.into_iter().min_by_key(Vec::len).unwrap_or_default();

        let any_of = outcomes(&schema.any_of);
        if !any_of.is_empty() && passed(&any_of) == 0 {
            self.invalid_object(format_args!("\"{path}\" must validate at least one schema (anyOf)"));
            self.errors.extend(closest(any_of));
        }
        let one_of = outcomes(&schema.one_of);
        if !one_of.is_empty() && passed(&one_of) != 1 {
            let found = match passed(&one_of) {
                0 => "none valid".into(),
                count => format!("{count} valid alternatives"),
            };
            self.invalid_object(format_args!(
                "\"{path}\" must validate one and only one schema (oneOf). Found {found}"
            ));
            self.errors.extend(closest(one_of));
        }
        let all_of = outcomes(&schema.all_of);
        if passed(&all_of) < all_of.len() {
            let none = if passed(&all_of) == 0 { ". None validated" } else { "" };
            self.errors.extend(all_of.into_iter().flatten());
            self.invalid_object(format_args!("\"{path}\" must validate all the schemas (allOf){none}"));
        }
        if schema.not.as_ref().is_some_and(|not| not.value_errors(value, None, path).is_empty()) {
            self.invalid_object(format_args!("\"{path}\" must not validate the schema (not)"));
        }
    }
}
