//! The types of fields, for built-in and custom kinds alike.

use std::collections::BTreeMap;
use std::ops::Deref;
use std::sync::Arc;

use serde_json::Value;

use super::table;

pub(super) enum Type {
    Scalar(Scalar),
    List(List),
    Object(Object),
    /// Any JSON. Each field of an object has its own owners, and a list is atomic.
    Deduced,
    /// Any JSON, owned as a whole.
    Json,
    /// Like `Json`, except that an object, alone or in a list, is decoded as the given type.
    ObjectOr(Link),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scalar {
    Bool,
    Int32,
    Int64,
    Float,
    String,
    Bytes,
    Time,
    MicroTime,
    Quantity,
    IntOrString,
}

pub(super) struct List {
    pub item: Link,
    pub list_type: ListType,
}

/// How server-side apply tells the items of a list apart.
pub(super) enum ListType {
    Atomic,
    Set,
    /// By these fields, each with its default or null.
    Map(BTreeMap<String, Value>),
}

/// A struct, a map, or both at once.
#[derive(Default)]
pub(super) struct Object {
    /// The name of the Go struct, if there is one.
    pub name: &'static str,
    pub fields: BTreeMap<String, Field>,
    /// The type of every other field, if others are allowed.
    pub additional: Option<Link>,
    pub atomic: bool,
}

pub(super) struct Field {
    pub value: Link,
    pub presence: Presence,
    pub patch_strategy: PatchStrategy,
}

/// When Go writes a field in JSON.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Presence {
    /// A pointer with `omitempty`: whenever it is set, even to zero.
    Optional,
    /// A pointer without `omitempty`: always, as null if it is not set.
    Nullable,
    /// When it is not zero or empty.
    OmitEmpty,
    /// Always, as its zero value if it is not set.
    Always,
}

/// How a strategic merge patch treats a field.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PatchStrategy {
    /// An object is merged, and a list is replaced.
    Default,
    Replace,
    /// A list is merged by this key, which is empty for a list of scalars.
    Merge(&'static str),
}

/// A reference to a type. A built-in struct is referred to by its position in the table, as it may contain itself.
#[derive(Clone)]
pub(super) enum Link {
    BuiltIn(usize),
    Shared(Arc<Type>),
}

impl Deref for Link {
    type Target = Type;

    fn deref(&self) -> &Type {
        match self {
            Self::BuiltIn(position) => table::type_at(*position),
            Self::Shared(shared) => shared,
        }
    }
}

impl From<Type> for Link {
    fn from(value: Type) -> Self {
        Self::Shared(Arc::new(value))
    }
}

impl Type {
    /// The field of this name, if the type is a struct that declares it.
    pub(super) fn declared(&self, name: &str) -> Option<&Field> {
        match self {
            Self::Object(object) => object.fields.get(name),
            _ => None,
        }
    }

    /// The type of a field or of a list's items. It is deduced where the schema does not give it.
    pub(super) fn child(&self, name: &str) -> &Self {
        let link = match self {
            Self::Object(object) => object.fields.get(name).map(|field| &field.value).or(object.additional.as_ref()),
            Self::List(list) => Some(&list.item),
            _ => None,
        };
        link.map_or(&Self::Deduced, Link::deref)
    }
}
