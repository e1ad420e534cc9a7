//! Kubernetes protobuf: the byte format, the envelope, and its presentation to serde.

mod collections;
mod envelope;
mod message;
mod reader;
mod time;
mod value;
mod verify;

pub(crate) use envelope::{DeclaredType, Envelope, MAGIC};
pub(crate) use message::decode;
pub(crate) use reader::{FieldHead, Fields};
pub(crate) use verify::verify;
