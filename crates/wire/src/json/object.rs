//! Adds the `apiVersion` and `kind` that items of built-in lists lack, and hides `managedFields`.

use std::fmt;

use serde::de::value::{BorrowedStrDeserializer, StrDeserializer};
use serde::de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, forward_to_deserialize_any};

use super::locate::locate;
use crate::{Kind, ManagedFields, Text};

pub(crate) fn decode<'de, T: Deserialize<'de>>(
    kind: &Kind,
    bytes: &'de [u8],
    managed_fields: ManagedFields,
) -> crate::Result<T> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = T::deserialize(Edited { inner: &mut json, edit: Edit::Object(kind, managed_fields) });
    let value = value.map_err(|error| locate(&error, bytes))?;
    json.end()?;
    Ok(value)
}

#[derive(Clone, Copy)]
enum Edit<'k> {
    Object(&'k Kind, ManagedFields),
    Metadata,
}

/// Carries an edit through each of serde's roles: seed, deserializer and visitor.
struct Edited<'k, T> {
    inner: T,
    edit: Edit<'k>,
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Edited<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<S::Value, D::Error> {
        self.inner.deserialize(Edited { inner: deserializer, edit: self.edit })
    }
}

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Edited<'_, D> {
    type Error = D::Error;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, D::Error> {
        self.inner.deserialize_map(Edited { inner: visitor, edit: self.edit })
    }

    deserialize_present_value!();
    forward_to_deserialize_any!(enum ignored_any);
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Edited<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<V::Value, A::Error> {
        let type_members = match self.edit {
            Edit::Object(kind, _) => Some(kind.type_members()),
            Edit::Metadata => None,
        };
        self.inner.visit_map(Members { map, edit: self.edit, type_members, next: Next::AsSent })
    }
}

enum Next<'k> {
    AsSent,
    Metadata,
    Added(&'k str),
}

struct Members<'k, A> {
    map: A,
    edit: Edit<'k>,
    type_members: Option<std::array::IntoIter<(&'static str, &'k str), 2>>,
    next: Next<'k>,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Members<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        if let Some((name, value)) = self.type_members.as_mut().and_then(Iterator::next) {
            self.next = Next::Added(value);
            return seed.deserialize(BorrowedStrDeserializer::new(name)).map(Some);
        }
        while let Some(key) = self.map.next_key::<Text>()? {
            self.next = match (self.edit, &*key) {
                (Edit::Object(..), "apiVersion" | "kind") | (Edit::Metadata, "managedFields") => {
                    self.map.next_value::<IgnoredAny>()?;
                    continue;
                }
                (Edit::Object(_, ManagedFields::Skip), "metadata") => Next::Metadata,
                _ => Next::AsSent,
            };
            return seed.deserialize(StrDeserializer::new(&key)).map(Some);
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        match self.next {
            Next::AsSent => self.map.next_value_seed(seed),
            Next::Metadata => self.map.next_value_seed(Edited { inner: seed, edit: Edit::Metadata }),
            Next::Added(value) => seed.deserialize(StrDeserializer::new(value)),
        }
    }
}
