//! Kubernetes objects as bytes. This crate does no I/O.
//!
//! - [`ListDecoder`] and [`WatchDecoder`] cut a response into [`RawObject`]s as its bytes arrive.
//! - [`Kind::scan`] reads an object's [`Metadata`] and skips the rest.
//! - [`Kind::decode`] turns protobuf or JSON into any serde type. Protobuf appears as the server's JSON would, so
//!   one type reads both, and fields that the type does not name cost next to nothing.
//! - [`Transform`] drops or blanks fields, in either encoding.
//! - [`Packer`] compresses objects against their siblings, for keeping in memory.
//!
//! ```
//! use kube_lookout_wire::{Encoding, Kind, ManagedFields, RawObject};
//!
//! #[derive(serde::Deserialize)]
//! struct Settings {
//!     data: std::collections::BTreeMap<String, String>,
//! }
//!
//! let bytes = b"\x0a\x05\x0a\x03web\x12\x0b\x0a\x04port\x12\x03443";
//! let object = RawObject { encoding: Encoding::Protobuf, bytes };
//! let kind = Kind::new("v1", "ConfigMap");
//! assert_eq!(&*kind.scan(object)?.name, "web");
//! assert_eq!(kind.decode::<Settings>(object, ManagedFields::Skip)?.data["port"], "443");
//! # Ok::<(), kube_lookout_wire::Error>(())
//! ```

#[macro_use]
mod macros;

mod error;
mod json;
mod kind;
mod metadata;
mod object;
mod pack;
mod protobuf;
mod schema;
mod stream;
mod transform;

pub use error::Error;
pub use kind::{Kind, ManagedFields};
pub use metadata::{Metadata, Owner, Text};
pub use object::{Encoding, RawObject};
pub use pack::{Packed, Packer};
pub use stream::{EventType, Frame, ListDecoder, ListEnd, WatchDecoder};
pub use transform::{PathError, Scratch, Transform};

/// The largest object or watch frame that is accepted. By default, etcd stores at most 1.5 MiB.
pub const MAX_OBJECT_BYTES: usize = 32 << 20;

/// The deepest nesting of protobuf messages that is decoded. `serde_json` sets the same limit for JSON.
pub const MAX_DEPTH: usize = 128;

type Result<T> = std::result::Result<T, Error>;
