//! Compares the fields of an object with those of a Rust type, by watching the type decode it.

use std::cell::RefCell;

use serde::de::value::{MapDeserializer, SeqDeserializer};
use serde::de::{DeserializeOwned, IntoDeserializer, Visitor};
use serde::{Deserializer, forward_to_deserialize_any};
use serde_json::{Error, Value};

use super::pointer::{Pointer, child, is_within};

/// It leaves out `metadata`, and what serde does not show: the contents of enums, and structs with `#[serde(flatten)]`.
#[derive(Default)]
pub(super) struct Coverage {
    /// Fields of the type that the object lacks.
    pub(super) absent: Vec<Pointer>,
    /// Fields of the object that the type lacks.
    pub(super) ignored: Vec<Pointer>,
}

impl Coverage {
    pub(super) fn of<T: DeserializeOwned>(object: &Value) -> Self {
        let coverage: RefCell<Self> = RefCell::default();
        // The decoding whose result is used reports any error.
        _ = T::deserialize(Watcher { value: object, pointer: Pointer::new(), coverage: &coverage });
        let mut coverage = coverage.into_inner();
        let is_content = |it: &Pointer| !["/apiVersion", "/kind", "/metadata"].iter().any(|part| is_within(it, part));
        coverage.absent.retain(is_content);
        coverage.ignored.retain(is_content);
        coverage
    }
}

struct Watcher<'a> {
    value: &'a Value,
    pointer: Pointer,
    coverage: &'a RefCell<Coverage>,
}

impl<'a> Deserializer<'a> for Watcher<'a> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        let at = |pointer: Pointer, value: &'a Value| Watcher { value, pointer, coverage: self.coverage };
        match self.value {
            Value::Object(members) => {
                let members = members.iter().map(|(key, member)| (&**key, at(child(&self.pointer, key), member)));
                visitor.visit_map(MapDeserializer::new(members))
            }
            Value::Array(items) => {
                let items = items.iter().enumerate().map(|(index, item)| at(child(&self.pointer, index), item));
                visitor.visit_seq(SeqDeserializer::new(items))
            }
            scalar => scalar.deserialize_any(visitor),
        }
    }

    fn deserialize_struct<V: Visitor<'a>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        let absent = fields.iter().filter(|field| self.value.get(field).is_none());
        self.coverage.borrow_mut().absent.extend(absent.map(|field| child(&self.pointer, field)));
        self.deserialize_any(visitor)
    }

    fn deserialize_ignored_any<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        self.coverage.borrow_mut().ignored.push(self.pointer);
        visitor.visit_unit()
    }

    fn deserialize_option<V: Visitor<'a>>(self, visitor: V) -> Result<V::Value, Error> {
        if self.value.is_null() { visitor.visit_none() } else { visitor.visit_some(self) }
    }

    fn deserialize_newtype_struct<V: Visitor<'a>>(self, _name: &'static str, visitor: V) -> Result<V::Value, Error> {
        visitor.visit_newtype_struct(self)
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Error> {
        self.value.deserialize_enum(name, variants, visitor)
    }

    forward_to_deserialize_any! {
        <W: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf
        unit unit_struct seq tuple tuple_struct map identifier
    }
}

impl<'a> IntoDeserializer<'a, Error> for Watcher<'a> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}
