//! Kubernetes protobuf: the byte format, the envelope, and its presentation to serde.

mod collections;
mod envelope;
mod message;
mod reader;
mod time;
mod value;
mod verify;
mod writer;

pub(crate) use collections::map_entry;
pub(crate) use envelope::{DeclaredType, Envelope, MAGIC};
pub(crate) use message::decode;
pub(crate) use reader::{FieldHead, Fields, Wire};
pub(crate) use value::embedded_json;
pub(crate) use verify::verify;
pub(crate) use writer::{write_field, write_varint};
