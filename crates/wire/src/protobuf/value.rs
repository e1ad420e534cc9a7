//! One protobuf value, seen by serde as the JSON value that the server would write for it.

use base64::Engine;
use serde::Deserializer;
use serde::de::Visitor;
use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer};

use super::collections::Run;
use super::message::{Members, Position};
use super::reader::{Fields, Wire, malformed};
use super::time;
use crate::error::Cause;
use crate::schema::{Message, Shape, Type};
use crate::{Error, Result};

pub(super) struct Value<'de> {
    value_type: Type,
    wire: Wire<'de>,
    position: Position,
}

impl<'de> Value<'de> {
    #[inline]
    pub(super) fn new(value_type: Type, wire: Wire<'de>, position: Position) -> Self {
        Self { value_type, wire, position }
    }

    #[inline]
    pub(super) fn is_null(value_type: Type, wire: Wire<'_>) -> bool {
        match (value_type, wire) {
            (Type::Time | Type::MicroTime | Type::SchemaOrSchemas(_) | Type::SchemaOrTexts(_), _) => wire.is_zero(),
            (Type::Json, Wire::Bytes(wrapper)) => matches!(embedded_json(wrapper), Ok(b"null")),
            _ => false,
        }
    }

    fn visit_message<V: Visitor<'de>>(
        &self,
        message: &'static Message,
        wire: Wire<'de>,
        visitor: V,
    ) -> Result<V::Value> {
        visitor.visit_map(Members::new(message, wire.bytes()?, self.position)?)
    }

    /// Reduces the types that wrap another value, so that each visitor is compiled for few cases.
    fn unwrapped(self) -> Result<Unwrapped<'de>> {
        let plain = |value_type, wire| Ok(Unwrapped::Value(Self::new(value_type, wire, self.position)));
        let run = |item_type, (items, count)| {
            Ok(Unwrapped::Run(Run::new(Shape::Repeated, item_type, items, count, self.position)))
        };
        let mut fields = Fields(self.wire.bytes()?);
        let (zero, empty) = (Wire::Number(0), Wire::Bytes(&[]));
        match self.value_type {
            _ if Self::is_null(self.value_type, self.wire) => Ok(Unwrapped::Null),
            Type::Time => time::timestamp(fields, time::Precision::Seconds).map(Unwrapped::Text),
            Type::MicroTime => time::timestamp(fields, time::Precision::Microseconds).map(Unwrapped::Text),
            Type::Bytes => Ok(Unwrapped::Text(base64::engine::general_purpose::STANDARD.encode(fields.0))),
            Type::Quantity => {
                let [text] = fields.into_array("Quantity")?;
                plain(Type::Text, text.unwrap_or(Wire::Bytes(b"0")))
            }
            Type::IntOrString => match fields.into_array("IntOrString")? {
                [Some(Wire::Number(1)), _, text] => plain(Type::Text, text.unwrap_or(empty)),
                [None | Some(Wire::Number(0)), number, _] => plain(Type::Int, number.unwrap_or(zero)),
                _ => Err(malformed("an IntOrString is neither")),
            },
            Type::TextList => run(Type::Text, fields.take_run(1)?),
            Type::SchemaOrBool(schema) => match fields.into_array("JSONSchemaPropsOrBool")? {
                [_, Some(nested)] => plain(Type::Nested(schema), nested),
                [allows, None] => plain(Type::Bool, allows.unwrap_or(zero)),
            },
            Type::SchemaOrSchemas(schema) | Type::SchemaOrTexts(schema) => {
                let is_texts = matches!(self.value_type, Type::SchemaOrTexts(_));
                match (fields.next_if(1)?, fields.take_run(2)?) {
                    (Some(nested), (_, 0)) => plain(Type::Nested(schema), nested),
                    (_, items) => run(if is_texts { Type::Text } else { Type::Nested(schema) }, items),
                }
            }
            Type::Bool | Type::Int | Type::Double | Type::Text | Type::Nested(_) | Type::Json => {
                Ok(Unwrapped::Value(self))
            }
        }
    }

    fn json(&self) -> Result<serde_json::Deserializer<serde_json::de::SliceRead<'de>>> {
        Ok(serde_json::Deserializer::from_slice(embedded_json(self.wire.bytes()?)?))
    }
}

enum Unwrapped<'de> {
    Null,
    Text(String),
    Value(Value<'de>),
    Run(Run<'de>),
}

impl<'de> Deserializer<'de> for Value<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        match self.value_type {
            Type::Text => {
                let bytes = self.wire.bytes()?;
                match str::from_utf8(bytes) {
                    Ok(text) => visitor.visit_borrowed_str(text),
                    Err(_) => visitor.visit_string(repair_utf8(bytes)),
                }
            }
            Type::Nested(message) => self.visit_message(message, self.wire, visitor),
            Type::Bool => visitor.visit_bool(self.wire.number()? != 0),
            Type::Int => visit_integer(self.wire.number()?.cast_signed(), visitor),
            // Go writes a whole number without a fraction, so JSON readers get an integer.
            Type::Double => match f64::from_bits(self.wire.number()?) {
                whole if whole.fract() == 0.0 && whole.abs() < 2f64.powi(53) => visit_integer(whole as i64, visitor),
                number => visitor.visit_f64(number),
            },
            Type::Json => Ok(self.json()?.deserialize_any(visitor)?),
            _ => match self.unwrapped()? {
                Unwrapped::Null => visitor.visit_unit(),
                Unwrapped::Text(text) => visitor.visit_string(text),
                Unwrapped::Value(value) => value.deserialize_any(visitor),
                Unwrapped::Run(run) => run.deserialize_any(visitor),
            },
        }
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        if Self::is_null(self.value_type, self.wire) { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(self, name: &'static str, visitor: V) -> Result<V::Value> {
        match self.value_type {
            Type::Json => Ok(self.json()?.deserialize_newtype_struct(name, visitor)?),
            _ => visitor.visit_newtype_struct(self),
        }
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value> {
        match self.value_type {
            Type::Text => visitor.visit_enum(BorrowedStrDeserializer::new(self.wire.text()?)),
            Type::Nested(message) => visitor.visit_enum(MapAccessDeserializer::new(Members::new(
                message,
                self.wire.bytes()?,
                self.position,
            )?)),
            Type::Json => Ok(self.json()?.deserialize_enum(name, variants, visitor)?),
            Type::IntOrString | Type::Quantity => match self.unwrapped()? {
                Unwrapped::Value(value) => value.deserialize_enum(name, variants, visitor),
                _ => visitor.visit_unit(),
            },
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    serde::forward_to_deserialize_any! {
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map struct identifier
    }
}

/// Calls the method that `serde_json` would call, since a visitor may implement only that one.
fn visit_integer<'de, V: Visitor<'de>>(number: i64, visitor: V) -> Result<V::Value> {
    match u64::try_from(number) {
        Ok(natural) => visitor.visit_u64(natural),
        Err(_) => visitor.visit_i64(number),
    }
}

/// Like Go's JSON encoder, replaces each invalid byte.
fn repair_utf8(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        text.push_str(chunk.valid());
        text.extend(chunk.invalid().iter().map(|_| char::REPLACEMENT_CHARACTER));
    }
    text
}

/// The document inside a `RawExtension`, `FieldsV1` or `JSON` message.
pub(crate) fn embedded_json(wrapper: &[u8]) -> Result<&[u8]> {
    let [document] = Fields(wrapper).into_array("RawExtension")?;
    match document.map_or(Ok(&[][..]), Wire::bytes)? {
        [] => Ok(b"null"),
        // CBOR and nested protobuf, which only the server can convert.
        [0x80..=0xff | b'k', ..] => Err(Cause::ForeignDocument.into()),
        document => Ok(document),
    }
}
