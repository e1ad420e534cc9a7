//! Cutting list and watch responses into objects, as their bytes arrive.

mod buffer;
mod json_list;
mod list;
mod protobuf_list;
mod watch;

pub use list::{ListDecoder, ListEnd};
pub use watch::{EventType, Frame, WatchDecoder};
