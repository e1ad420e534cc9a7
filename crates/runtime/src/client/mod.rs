//! Reaching a cluster: finding its configuration, and asking what it serves.

mod connect;
mod discovery;
mod http_source;
mod transport;

pub use connect::{Connect, ConnectError};
pub use discovery::{Discovery, ServedResource, UnknownResource};
