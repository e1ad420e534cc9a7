//! What the Go types say about each protobuf message: enough to present it as the server's JSON.

#[rustfmt::skip]
mod generated;

use crate::Result;
use crate::error::Cause;

pub(crate) struct Message {
    pub(crate) name: &'static str,
    /// Sorted by number.
    fields: &'static [Field],
}

pub(crate) struct Field {
    pub(crate) number: u32,
    /// The name in JSON.
    pub(crate) name: &'static str,
    pub(crate) shape: Shape,
    pub(crate) value: Type,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Shape {
    /// In JSON whenever it is in protobuf: a pointer, a struct, or a scalar without `omitempty`.
    Kept,
    /// Always in protobuf, but in JSON only when it is not zero.
    OmitZero,
    Repeated,
    Map,
    /// A message whose fields JSON shows as its parent's own.
    Flattened,
}

#[derive(Clone, Copy)]
pub(crate) enum Type {
    Bool,
    Int,
    Double,
    Text,
    Bytes,
    Nested(&'static Message),
    Time,
    MicroTime,
    Quantity,
    IntOrString,
    /// A message that wraps a JSON document.
    Json,
    /// A message that wraps a list of strings.
    TextList,
    SchemaOrSchemas(&'static Message),
    SchemaOrTexts(&'static Message),
    SchemaOrBool(&'static Message),
}

pub(crate) fn find(api_version: &str, kind: &str) -> Option<&'static Message> {
    // The server leaves the version out of its discovery documents.
    let api_version = if api_version.is_empty() { "v1" } else { api_version };
    let found = generated::KINDS.binary_search_by(|&(version, name, _)| (version, name).cmp(&(api_version, kind)));
    found.ok().map(|position| generated::KINDS[position].2)
}

impl Message {
    #[inline]
    pub(crate) fn field(&self, number: u32) -> Result<&'static Field> {
        // Numbers start at one and have few gaps, so the field is at or just before this position.
        let candidates = &self.fields[..self.fields.len().min(number as usize)];
        let found = candidates.iter().rev().find(|field| field.number == number);
        found.ok_or_else(|| Cause::UnknownField { message: self.name, number }.into())
    }

    /// Finds a field by its name in JSON.
    pub(crate) fn field_named(&self, name: &str) -> Option<&'static Field> {
        self.fields.iter().find_map(|field| match (field.shape, field.value) {
            (Shape::Flattened, Type::Nested(message)) => message.field_named(name),
            _ => (field.name == name).then_some(field),
        })
    }
}

const fn kept(number: u32, name: &'static str, value: Type) -> Field {
    Field { number, name, shape: Shape::Kept, value }
}

const fn omit_zero(number: u32, name: &'static str, value: Type) -> Field {
    Field { number, name, shape: Shape::OmitZero, value }
}

const fn repeated(number: u32, name: &'static str, value: Type) -> Field {
    Field { number, name, shape: Shape::Repeated, value }
}

const fn map(number: u32, name: &'static str, value: Type) -> Field {
    Field { number, name, shape: Shape::Map, value }
}

const fn flattened(number: u32, message: &'static Message) -> Field {
    Field { number, name: "", shape: Shape::Flattened, value: Type::Nested(message) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_in_the_table_is_found() {
        for &(api_version, kind, message) in generated::KINDS {
            assert!(find(api_version, kind).is_some_and(|found| std::ptr::eq(found, message)), "{api_version} {kind}");
        }
    }
}
