//! Whether an applied configuration fits its type.

use std::collections::BTreeSet;

use serde_json::Value;

use super::field_set::display_step;
use super::parts::item_step;
use crate::server::schema::types::{ListType, Scalar, Type};

/// Gives one line for each problem. A line is a path, which is empty for the value itself, then `: ` and the reason.
pub(super) fn problems(of: &Type, value: &Value) -> Vec<String> {
    let mut found = Vec::new();
    match (of, value) {
        (_, Value::Null) | (Type::Deduced | Type::Json | Type::ObjectOr(_), _) => {}
        (Type::Scalar(scalar), _) => {
            let (expected, fits) = match scalar {
                Scalar::Bool => ("boolean", value.is_boolean()),
                Scalar::Int32 | Scalar::Int64 | Scalar::Float => ("numeric (int or float)", value.is_number()),
                Scalar::String => ("string", value.is_string()),
                _ => ("any scalar", !value.is_object() && !value.is_array()),
            };
            found.extend((!fits).then(|| format!(": expected {expected}, got {value}")));
        }
        (Type::Object(object), Value::Object(fields)) => {
            for (name, value) in fields {
                if object.additional.is_none() && !object.fields.contains_key(name) {
                    found.push(format!(".{name}: field not declared in schema"));
                    break;
                }
                found.extend(problems(of.child(name), value).iter().map(|rest| format!(".{name}{rest}")));
            }
        }
        (Type::List(list), Value::Array(items)) => {
            let mut seen = BTreeSet::new();
            for (index, item) in items.iter().enumerate() {
                if let Some(reason) = why_unidentified(&list.list_type, item) {
                    found.push(format!(": element {index}: {reason}"));
                    break;
                }
                let is_atomic = matches!(list.list_type, ListType::Atomic);
                let step = if is_atomic { format!("i:{index}") } else { item_step(of, item) };
                if seen.contains(&step) {
                    found.push(format!(": duplicate entries for key {}", display_step(&step)));
                }
                found.extend(problems(&list.item, item).iter().map(|rest| display_step(&step) + rest));
                seen.insert(step);
            }
        }
        (Type::Object(_), _) => found.push(format!(": expected map, got {value}")),
        (Type::List(_), _) => found.push(format!(": expected list, got {value}")),
    }
    found
}

fn why_unidentified(list_type: &ListType, item: &Value) -> Option<String> {
    let reason = match (list_type, item) {
        (ListType::Map(keys), Value::Object(fields)) => {
            let has_key = keys.iter().any(|(name, default)| fields.contains_key(name) || !default.is_null());
            return (!has_key).then(|| {
                let names: Vec<_> = keys.keys().map(|name| format!("{name:?}")).collect();
                format!(
                    "associative list with keys has an element that omits all key fields [{}] (and doesn't have \
                     default values for any key fields)",
                    names.join(" ")
                )
            });
        }
        (ListType::Map(_), Value::Null) => "associative list with keys may not have a null element",
        (ListType::Map(_), _) => "associative list with keys may not have non-map elements",
        (ListType::Set, Value::Object(_)) => "associative list without keys has an element that's a map type",
        (ListType::Set, Value::Array(_)) => "not supported: associative list with lists as elements",
        (ListType::Set, Value::Null) => "associative list without keys has an element that's an explicit null",
        _ => return None,
    };
    Some(reason.into())
}
