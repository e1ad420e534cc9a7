//! Why an object does not decode, in a form that can be acted on.

use serde::de::DeserializeOwned;
use serde_json::Value;
use serde_path_to_error::Segment;

use super::pointer::{Pointer, child};

/// Tells whether an object decodes as some type.
pub(super) type Check = fn(&Value) -> Result<(), Mismatch>;

pub(super) struct Mismatch {
    /// For a missing field, the object that lacks it.
    pub(super) pointer: Pointer,
    /// serde gives the kind of an error only as text.
    message: String,
}

pub(super) fn check<T: DeserializeOwned>(object: &Value) -> Result<(), Mismatch> {
    let Err(error) = serde_path_to_error::deserialize::<_, T>(object) else { return Ok(()) };
    let pointer = error.path().iter().fold(Pointer::new(), |parent, segment| match segment {
        Segment::Seq { index } => child(&parent, index),
        Segment::Map { key } | Segment::Enum { variant: key } => child(&parent, key),
        Segment::Unknown => parent,
    });
    Err(Mismatch { pointer, message: error.inner().to_string() })
}

impl Mismatch {
    pub(super) fn missing_field(&self) -> Option<Pointer> {
        let field = self.message.strip_prefix("missing field `")?.strip_suffix('`')?;
        Some(child(&self.pointer, field))
    }

    /// The variants of an enum, if the value is none of them.
    pub(super) fn expected_variants(&self) -> impl Iterator<Item = &str> {
        let rest = self.message.strip_prefix("unknown variant").and_then(|rest| rest.rsplit_once(", expected"));
        rest.into_iter().flat_map(|(_, expected)| expected.split('`').skip(1).step_by(2))
    }
}
