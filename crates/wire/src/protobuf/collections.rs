//! A run of repeated fields, seen by serde as a JSON array or object.

use serde::Deserializer;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, MapAccess, SeqAccess, Visitor};

use super::message::{Position, value_before_key};
use super::reader::{Fields, Wire};
use super::value::Value;
use crate::schema::{Shape, Type};
use crate::{Error, Result};

/// Splits a map entry into its key and value. Either is left out when it is zero.
#[inline]
pub(crate) fn map_entry(entry: Wire<'_>, value_type: Type) -> Result<(Wire<'_>, Wire<'_>)> {
    let [key, value] = Fields(entry.bytes()?).into_array("a map entry")?;
    let zero = match value_type {
        Type::Bool | Type::Int | Type::Double => Wire::Number(0),
        _ => Wire::Bytes(&[]),
    };
    Ok((key.unwrap_or(Wire::Bytes(&[])), value.unwrap_or(zero)))
}

pub(super) struct Run<'de> {
    shape: Shape,
    item_type: Type,
    items: Fields<'de>,
    count: usize,
    taken: usize,
    entry: Option<(Wire<'de>, Wire<'de>)>,
    position: Position,
}

impl<'de> Run<'de> {
    #[inline]
    pub(super) fn new(shape: Shape, item_type: Type, items: Fields<'de>, count: usize, position: Position) -> Self {
        Self { shape, item_type, items, count, taken: 0, entry: None, position }
    }

    #[inline]
    fn next_item(&mut self) -> Result<Option<Wire<'de>>> {
        let item = self.items.next()?.map(|(_, item)| item);
        self.taken += usize::from(item.is_some());
        Ok(item)
    }
}

impl<'de> Deserializer<'de> for Run<'de> {
    type Error = Error;

    fn deserialize_any<V: Visitor<'de>>(mut self, visitor: V) -> Result<V::Value> {
        let value = if self.shape == Shape::Map { visitor.visit_map(&mut self) } else { visitor.visit_seq(&mut self) }?;
        // A tuple or array that is too short must fail, as it does on JSON.
        if self.taken < self.count {
            return Err(serde::de::Error::invalid_length(self.count, &"fewer elements"));
        }
        Ok(value)
    }

    fn deserialize_enum<V: Visitor<'de>>(self, _: &str, _: &[&str], visitor: V) -> Result<V::Value> {
        match self.shape {
            Shape::Map => visitor.visit_enum(MapAccessDeserializer::new(self)),
            _ => self.deserialize_any(visitor),
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value> {
        visitor.visit_unit()
    }

    deserialize_present_value!();
}

impl<'de> SeqAccess<'de> for Run<'de> {
    type Error = Error;

    fn next_element_seed<T: DeserializeSeed<'de>>(&mut self, seed: T) -> Result<Option<T::Value>> {
        let Some(item) = self.next_item()? else { return Ok(None) };
        match seed.deserialize(Value::new(self.item_type, item, self.position)) {
            Ok(item) => Ok(Some(item)),
            Err(mut error) => {
                error.within(self.taken - 1);
                Err(error)
            }
        }
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.count - self.taken)
    }
}

impl<'de> MapAccess<'de> for Run<'de> {
    type Error = Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>> {
        let Some(item) = self.next_item()? else { return Ok(None) };
        let (key, _) = *self.entry.insert(map_entry(item, self.item_type)?);
        seed.deserialize(Value::new(Type::Text, key, self.position)).map(Some)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value> {
        let (key, value) = self.entry.take().ok_or_else(value_before_key)?;
        let mut decoded = seed.deserialize(Value::new(self.item_type, value, self.position));
        if let Err(error) = &mut decoded {
            error.within(key.text().unwrap_or("?"));
        }
        decoded
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.count - self.taken)
    }
}
