//! What becomes of JSON that the server reads into a Go type, stores, and writes out again.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde_json::{Map, Value, json};

use super::error::Path;
use super::quantity;
use super::types::{List, Object, Presence, Scalar, Type};

/// Decodes `value` in place, and adds the paths of the fields that it drops to `unknown`.
pub(super) fn decode(of: &Type, value: &mut Value, path: Path, unknown: &mut Vec<String>) -> Result<(), String> {
    Decoder { unknown }.value(of, value, path, "")
}

/// The JSON of a Go value that was never set.
pub(super) fn zero(of: &Type) -> Value {
    match of {
        Type::Scalar(Scalar::Bool) => json!(false),
        Type::Scalar(Scalar::Int32 | Scalar::Int64 | Scalar::Float | Scalar::IntOrString) => json!(0),
        Type::Scalar(Scalar::String) => json!(""),
        Type::Scalar(Scalar::Quantity) => json!("0"),
        Type::Object(object) if object.additional.is_none() => {
            let mut fields = Map::new();
            add_unset_fields(object, &mut fields);
            Value::Object(fields)
        }
        _ => Value::Null,
    }
}

/// Go writes a whole number without a fraction, however it was sent.
pub(super) fn normalize_numbers(value: &mut Value) {
    match value {
        Value::Number(number) if number.is_f64() => {
            if let Some(whole) = number.as_f64().filter(|float| float.fract() == 0.0 && float.abs() < 2f64.powi(63)) {
                *value = json!(whole as i64);
            }
        }
        Value::Array(items) => items.iter_mut().for_each(normalize_numbers),
        Value::Object(fields) => fields.values_mut().for_each(normalize_numbers),
        _ => {}
    }
}

pub(super) fn json_type(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "bool",
        Value::Number(_) => "number",
        Value::String(_) => "string",
        Value::Array(_) => "array",
        Value::Object(_) => "object",
    }
}

/// Reads RFC 3339, and none of the other forms that jiff accepts.
pub(super) fn parse_time(text: &str) -> Option<Timestamp> {
    let separators = [(4, b'-'), (7, b'-'), (10, b'T'), (13, b':'), (16, b':')];
    let has_separators = separators.iter().all(|(position, byte)| text.as_bytes().get(*position) == Some(byte));
    let has_offset = text.ends_with('Z') || text.bytes().nth_back(2) == Some(b':');
    text.parse().ok().filter(|_| has_separators && has_offset)
}

struct Decoder<'a> {
    unknown: &'a mut Vec<String>,
}

impl Decoder<'_> {
    /// `parent` is the name of the nearest Go struct, which errors give.
    fn value(&mut self, of: &Type, value: &mut Value, path: Path, parent: &str) -> Result<(), String> {
        match (of, &mut *value) {
            // Only an item or a map's value is null here. Storage does not tell nil bytes from empty ones.
            (Type::Scalar(Scalar::Bytes), Value::Null) => *value = json!(""),
            (_, Value::Null) => *value = zero(of),
            (Type::Scalar(scalar), _) => {
                if !decode_scalar(*scalar, value)? {
                    return Err(wrong_type(of, value, path, parent));
                }
            }
            (Type::List(List { item: of, .. }) | Type::ObjectOr(of), Value::Array(items)) => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.value(of, item, path.index(index), parent)?;
                }
            }
            (Type::Object(object), Value::Object(fields)) => self.object(object, fields, path, parent)?,
            (Type::ObjectOr(of), Value::Object(_)) => self.value(of, value, path, parent)?,
            (Type::Deduced | Type::Json | Type::ObjectOr(_), _) => {}
            (Type::List(_) | Type::Object(_), _) => return Err(wrong_type(of, value, path, parent)),
        }
        Ok(())
    }

    fn object(&mut self, of: &Object, fields: &mut Map<String, Value>, path: Path, parent: &str) -> Result<(), String> {
        if let Some(values) = &of.additional {
            return fields.iter_mut().try_for_each(|(key, value)| self.value(values, value, path.field(key), parent));
        }
        let mut outcome = Ok(());
        fields.retain(|name, value| {
            let Some(field) = of.fields.get(name) else {
                self.unknown.push(path.field(name).to_string());
                return false;
            };
            if !value.is_null() && outcome.is_ok() {
                outcome = self.value(&field.value, value, path.field(name), of.name);
            }
            match field.presence {
                Presence::Optional | Presence::Nullable => !value.is_null(),
                Presence::OmitEmpty | Presence::Always => !is_empty(&field.value, value),
            }
        });
        add_unset_fields(of, fields);
        outcome
    }
}

fn add_unset_fields(of: &Object, fields: &mut Map<String, Value>) {
    for (name, field) in &of.fields {
        if matches!(field.presence, Presence::Always | Presence::Nullable) && !fields.contains_key(name) {
            let unset = if field.presence == Presence::Always { zero(&field.value) } else { Value::Null };
            fields.insert(name.clone(), unset);
        }
    }
}

fn is_empty(of: &Type, value: &Value) -> bool {
    match (of, value) {
        (_, Value::Null) => true,
        (Type::Scalar(Scalar::IntOrString), _) => false,
        (Type::Scalar(_), Value::Bool(set)) => !set,
        (Type::Scalar(_), Value::Number(number)) => number.as_f64() == Some(0.0),
        (Type::Scalar(_), Value::String(text)) => text.is_empty(),
        (Type::List(_), Value::Array(items)) => items.is_empty(),
        (Type::Object(object), Value::Object(fields)) => object.additional.is_some() && fields.is_empty(),
        _ => false,
    }
}

/// Gives false if the value has the wrong JSON type.
fn decode_scalar(scalar: Scalar, value: &mut Value) -> Result<bool, String> {
    match (scalar, &*value) {
        (Scalar::Bool, Value::Bool(_)) | (Scalar::String | Scalar::IntOrString, Value::String(_)) => {}
        (Scalar::Int32 | Scalar::IntOrString, Value::Number(number)) => {
            return Ok(number.as_i64().is_some_and(|number| i32::try_from(number).is_ok()));
        }
        (Scalar::Int64, Value::Number(number)) => return Ok(number.is_i64()),
        (Scalar::Float, Value::Number(_)) => normalize_numbers(value),
        (Scalar::Bytes, Value::String(text)) => {
            let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
            *value = BASE64_STANDARD.encode(bytes.map_err(|error| format!("illegal base64 data: {error}"))?).into();
        }
        (Scalar::Time | Scalar::MicroTime, Value::String(text)) => *value = canonical_time(scalar, text)?,
        (Scalar::Quantity, Value::String(text)) => *value = quantity::canonical(text.trim())?.into(),
        (Scalar::Quantity, Value::Number(number)) => *value = quantity::canonical(&number.to_string())?.into(),
        _ => return Ok(false),
    }
    Ok(true)
}

fn canonical_time(scalar: Scalar, text: &str) -> Result<Value, String> {
    let is_micro = scalar == Scalar::MicroTime;
    let fraction_digits = || text.bytes().skip(20).take_while(u8::is_ascii_digit).count();
    let Some(time) = parse_time(text).filter(|_| !is_micro || fraction_digits() == 6) else {
        let layout = if is_micro { "2006-01-02T15:04:05.000000Z07:00" } else { "2006-01-02T15:04:05Z07:00" };
        return Err(format!("parsing time {text:?} as {layout:?}: cannot parse it"));
    };
    let text = if is_micro { format!("{time:.6}") } else { format!("{time:.0}") };
    // Go writes its zero time as null.
    Ok(if text.starts_with("0001-01-01T00:00:00") { Value::Null } else { text.into() })
}

fn wrong_type(of: &Type, value: &Value, path: Path, parent: &str) -> String {
    let expected = match of {
        Type::Scalar(Scalar::Bool) => "bool",
        Type::Scalar(Scalar::Int32 | Scalar::IntOrString) => "int32",
        Type::Scalar(Scalar::Int64) => "int64",
        Type::Scalar(Scalar::Float) => "float64",
        Type::Scalar(Scalar::Bytes) => "[]uint8",
        Type::Scalar(_) => "string",
        Type::Object(object) if object.additional.is_none() => object.name,
        Type::Object(_) => "map",
        _ => "list",
    };
    format!("json: cannot unmarshal {} into Go struct field {parent}.{path} of type {expected}", json_type(value))
}
