//! Errors about one field, in the API server's words.

use std::fmt::{self, Display};

use serde_json::Value;

/// One of the `causes` in a Status.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct FieldError {
    pub field: String,
    /// Such as `FieldValueInvalid`.
    pub reason: &'static str,
    /// Such as `Invalid value: 0: must be positive`. It does not begin with the field.
    pub message: String,
}

impl FieldError {
    pub(super) fn at(path: Path, reason: &'static str, message: String) -> Self {
        Self { field: path.to_string(), reason, message }
    }

    pub(super) fn missing_at(path: Path, detail: &str) -> Self {
        let separator = if detail.is_empty() { "" } else { ": " };
        Self::at(path, "FieldValueRequired", format!("Required value{separator}{detail}"))
    }

    pub(super) fn invalid_at(path: Path, value: impl Display, detail: impl Display) -> Self {
        Self::at(path, "FieldValueInvalid", format!("Invalid value: {value}: {detail}"))
    }

    pub(super) fn forbidden_at(path: Path, detail: &str) -> Self {
        Self::at(path, "FieldValueForbidden", format!("Forbidden: {detail}"))
    }

    pub(super) fn unsupported_at(path: Path, value: &Value, supported: &[Value]) -> Self {
        let quote =
            |value: &Value| if value.is_string() { value.to_string() } else { format!("{:?}", value.to_string()) };
        let supported = supported.iter().map(quote).collect::<Vec<_>>().join(", ");
        Self::at(path, "FieldValueNotSupported", format!("Unsupported value: {value}: supported values: {supported}"))
    }
}

/// Where a value is, such as `spec.ports[0].name`. It becomes a string only if an error needs it.
#[derive(Clone, Copy)]
pub(super) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Key(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
}

impl<'a> Path<'a> {
    pub(super) fn field(&'a self, name: &'a str) -> Self {
        Self::Field(self, name)
    }

    pub(super) fn key(&'a self, key: &'a str) -> Self {
        Self::Key(self, key)
    }

    pub(super) fn index(&'a self, index: usize) -> Self {
        Self::Index(self, index)
    }
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => f.write_str(name),
            Self::Field(parent, name) => write!(f, "{parent}.{name}"),
            Self::Key(parent, key) => write!(f, "{parent}[{key}]"),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
        }
    }
}
