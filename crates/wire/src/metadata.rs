use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::de::{IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// The part of an object's metadata that a cache needs, borrowed from its bytes. Absent text is empty.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
#[non_exhaustive]
pub struct Metadata<'a> {
    /// Unique within the namespace.
    pub name: Text<'a>,
    /// The prefix from which the name was made.
    pub generate_name: Text<'a>,
    /// Empty for a cluster-scoped object.
    pub namespace: Text<'a>,
    /// Unique over time.
    pub uid: Text<'a>,
    /// Changes with every write.
    pub resource_version: Text<'a>,
    /// Changes with the spec; zero for kinds that do not count.
    pub generation: i64,
    /// Whether `deletionTimestamp` is set.
    #[serde(rename = "deletionTimestamp", deserialize_with = "is_set")]
    pub deleting: bool,
    /// Keys and values, in the order sent.
    #[serde(deserialize_with = "pairs")]
    pub labels: Vec<(Text<'a>, Text<'a>)>,
    /// The owner references.
    #[serde(rename = "ownerReferences", deserialize_with = "null_as_default")]
    pub owners: Vec<Owner<'a>>,
}

/// A reference to an object's owner.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", bound(deserialize = "'de: 'a"))]
#[non_exhaustive]
pub struct Owner<'a> {
    /// The owner's group and version.
    pub api_version: Text<'a>,
    /// The owner's kind.
    pub kind: Text<'a>,
    /// The owner's name.
    pub name: Text<'a>,
    /// The owner's UID.
    pub uid: Text<'a>,
    /// Whether this owner is the object's controller.
    #[serde(deserialize_with = "null_as_default")]
    pub controller: bool,
    /// Whether foreground deletion of the owner waits for the object.
    #[serde(deserialize_with = "null_as_default")]
    pub block_owner_deletion: bool,
}

/// A string that is borrowed from the input, unless JSON escapes force a copy.
#[derive(Debug, Default, Clone, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(transparent)]
pub struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

impl Deref for Text<'_> {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

fn is_set<'de, D: Deserializer<'de>>(deserializer: D) -> Result<bool, D::Error> {
    Ok(Option::<IgnoredAny>::deserialize(deserializer)?.is_some())
}

pub(crate) fn null_as_default<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: Deserialize<'de> + Default,
{
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

fn pairs<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(Text<'de>, Text<'de>)>, D::Error> {
    struct Pairs;

    impl<'de> Visitor<'de> for Pairs {
        type Value = Vec<(Text<'de>, Text<'de>)>;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a map of strings")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(Vec::new())
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
            let mut pairs = Vec::with_capacity(map.size_hint().unwrap_or(8));
            while let Some(pair) = map.next_entry()? {
                pairs.push(pair);
            }
            Ok(pairs)
        }
    }

    deserializer.deserialize_any(Pairs)
}
