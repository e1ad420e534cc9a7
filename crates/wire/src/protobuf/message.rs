//! A protobuf message, seen by serde as a JSON object.

use serde::de::value::{BorrowedStrDeserializer, MapAccessDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::collections::Run;
use super::reader::{Fields, Wire, malformed};
use super::value::Value;
use crate::error::{Cause, Error};
use crate::schema::{Field, Message, Shape, Type};
use crate::{Kind, MAX_DEPTH, ManagedFields, Result};

pub(crate) fn decode<'de, T: Deserialize<'de>>(
    kind: &Kind,
    schema: &'static Message,
    bytes: &'de [u8],
    managed_fields: ManagedFields,
) -> Result<T> {
    let members = Members::new(schema, bytes, Position { depth: 0, managed_fields })?;
    T::deserialize(Object { type_members: kind.type_members(), type_value: None, members })
}

/// What a value needs to know of the messages around it.
#[derive(Clone, Copy)]
pub(super) struct Position {
    depth: usize,
    managed_fields: ManagedFields,
}

/// Go writes fields in order of number. Relying on it means that a list is one run of fields, never two.
#[inline]
pub(super) fn check_order(previous: &mut u32, number: u32) -> Result<()> {
    if number <= std::mem::replace(previous, number) {
        return Err(malformed("fields are out of order"));
    }
    Ok(())
}

#[derive(Clone, Copy)]
struct Cursor<'de> {
    message: &'static Message,
    fields: Fields<'de>,
    previous: u32,
}

enum Pending<'de> {
    One(Wire<'de>),
    Many(Fields<'de>, usize),
}

pub(super) struct Members<'de> {
    cursor: Cursor<'de>,
    /// The messages into which the current one is flattened. The generator checks that two are enough.
    enclosing: [Option<Cursor<'de>>; 2],
    pending: Option<(&'static Field, Pending<'de>)>,
    position: Position,
}

impl<'de> Members<'de> {
    #[inline]
    pub(super) fn new(message: &'static Message, bytes: &'de [u8], outer: Position) -> Result<Self> {
        if outer.depth >= MAX_DEPTH {
            return Err(Cause::TooDeep.into());
        }
        let cursor = Cursor { message, fields: Fields(bytes), previous: 0 };
        let position = Position { depth: outer.depth + 1, ..outer };
        Ok(Self { cursor, enclosing: [None; 2], pending: None, position })
    }

    /// Moves to the next field that JSON would show, and gives its name.
    fn advance(&mut self) -> Result<Option<&'static str>> {
        loop {
            let before = self.cursor.fields;
            let Some((number, value)) = self.cursor.fields.next()? else {
                let [Some(parent), grandparent] = self.enclosing else { return Ok(None) };
                (self.cursor, self.enclosing) = (parent, [grandparent, None]);
                continue;
            };
            let field = self.cursor.message.field(number)?;
            check_order(&mut self.cursor.previous, number)?;
            let pending = match (field.shape, field.value) {
                (Shape::Flattened, Type::Nested(message)) => {
                    self.enclosing = [Some(self.cursor), self.enclosing[0]];
                    self.cursor = Cursor { message, fields: Fields(value.bytes()?), previous: 0 };
                    continue;
                }
                (Shape::Repeated | Shape::Map, _) => {
                    let count = 1 + self.cursor.fields.take_run(number)?.1;
                    let run = Fields(&before.0[..before.0.len() - self.cursor.fields.0.len()]);
                    if self.hides(field) {
                        continue;
                    }
                    Pending::Many(run, count)
                }
                (Shape::OmitZero, _) if value.is_zero() => continue,
                _ if Value::is_null(field.value, value) => continue,
                _ => Pending::One(value),
            };
            self.pending = Some((field, pending));
            return Ok(Some(field.name));
        }
    }

    #[inline]
    fn hides(&self, field: &Field) -> bool {
        const METADATA_DEPTH: usize = 2;
        self.position.managed_fields == ManagedFields::Skip
            && self.position.depth == METADATA_DEPTH
            && field.name == "managedFields"
    }
}

impl<'de> MapAccess<'de> for Members<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        self.advance()?.map(|name| seed.deserialize(BorrowedStrDeserializer::new(name))).transpose()
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (field, pending) = self.pending.take().ok_or_else(value_before_key)?;
        let mut decoded = match pending {
            Pending::One(wire) => seed.deserialize(Value::new(field.value, wire, self.position)),
            Pending::Many(run, count) => {
                seed.deserialize(Run::new(field.shape, field.value, run, count, self.position))
            }
        };
        // In place, because `map_err` would copy a value that may be kilobytes long.
        if let Err(error) = &mut decoded {
            error.within(field.name);
        }
        decoded
    }
}

pub(super) fn value_before_key() -> Error {
    serde::de::Error::custom("a value was asked for before its key")
}

/// The outermost message, preceded by the `apiVersion` and `kind` that protobuf keeps in the envelope.
struct Object<'de, 'k> {
    type_members: std::array::IntoIter<(&'static str, &'k str), 2>,
    type_value: Option<&'k str>,
    members: Members<'de>,
}

impl<'de> MapAccess<'de> for Object<'de, '_> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some((name, value)) = self.type_members.next() else { return self.members.next_key_seed(seed) };
        self.type_value = Some(value);
        seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        match self.type_value.take() {
            Some(value) => seed.deserialize(StrDeserializer::new(value)),
            None => self.members.next_value_seed(seed),
        }
    }
}

impl<'de> Deserializer<'de> for Object<'de, '_> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_map(self)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        visitor.visit_enum(MapAccessDeserializer::new(self))
    }

    deserialize_present_value!();
    forward_to_deserialize_any!(ignored_any);
}
