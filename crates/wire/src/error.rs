use std::fmt;

use crate::{MAX_DEPTH, MAX_OBJECT_BYTES};

/// Why some bytes could not be read, and where in the object.
#[derive(Debug, Clone)]
pub struct Error(Box<Located>);

#[derive(Debug, Clone)]
struct Located {
    cause: Cause,
    /// Innermost first, because it is collected as the error travels outwards.
    path: Vec<String>,
}

#[derive(Debug, Clone, thiserror::Error)]
pub(crate) enum Cause {
    #[error("truncated {0}")]
    Truncated(&'static str),
    #[error("malformed protobuf: {0}")]
    MalformedProtobuf(&'static str),
    #[error("malformed JSON: {0}")]
    MalformedJson(&'static str),
    #[error("not Kubernetes protobuf: it does not begin with \"k8s\\0\"")]
    NoMagic,
    #[error("{message} has a field (number {number}) that this version of Lookout does not know")]
    UnknownField { message: &'static str, number: u32 },
    #[error("this version of Lookout has no protobuf schema for {0}")]
    UnknownKind(String),
    #[error("an embedded document is not JSON")]
    ForeignDocument,
    #[error("expected {expected}, but got {found:?}")]
    Unexpected { expected: String, found: String },
    #[error("an object is larger than the limit of {} MiB", MAX_OBJECT_BYTES >> 20)]
    TooLarge,
    #[error("messages are nested deeper than the limit of {MAX_DEPTH}")]
    TooDeep,
    #[error("{0}")]
    Serde(String),
}

impl Error {
    /// Whether the protobuf is beyond this crate's schema table, so that the object should be fetched as JSON.
    pub fn needs_json(&self) -> bool {
        matches!(
            self.0.cause,
            Cause::UnknownField { .. } | Cause::UnknownKind(_) | Cause::ForeignDocument | Cause::TooDeep
        )
    }

    /// Whether the input ended early.
    pub fn is_truncated(&self) -> bool {
        matches!(self.0.cause, Cause::Truncated(_))
    }

    /// The path of the field that could not be read, such as `spec.replicas`. Empty if it is not known.
    pub fn field(&self) -> String {
        Vec::from_iter(self.0.path.iter().rev().map(String::as_str)).join(".")
    }

    #[cold]
    pub(crate) fn within(&mut self, field: impl fmt::Display) {
        // The path to a value that is too deep is too long to help.
        if !matches!(self.0.cause, Cause::TooDeep) {
            self.0.path.push(field.to_string());
        }
    }
}

impl From<Cause> for Error {
    #[cold]
    fn from(cause: Cause) -> Self {
        Self(Box::new(Located { cause, path: Vec::new() }))
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Cause::Serde(error.to_string()).into()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (depth, field) in self.0.path.iter().enumerate().rev() {
            write!(f, "{field}{}", if depth == 0 { ": " } else { "." })?;
        }
        self.0.cause.fmt(f)
    }
}

impl std::error::Error for Error {}

impl serde::de::Error for Error {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Cause::Serde(message.to_string()).into()
    }
}
