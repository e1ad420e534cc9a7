//! Reaching a cluster: finding its configuration, and asking what it serves.
//!
//! A request passes from `sender` (pace and retries) through `session` (credentials) and `pool` to a `socket`, which
//! `dial` and `tls` open.

mod batched;
mod connect;
mod credentials;
mod dial;
mod discovery;
mod document;
mod http_source;
mod installation;
mod kubeconfig;
mod pool;
mod sender;
mod session;
mod socket;
mod tls;
pub(crate) mod traffic;
pub(crate) mod transport;
mod untrusted;
mod user_entry;
mod warnings;

pub(crate) use batched::Lists;
pub use connect::{Connect, ConnectError};
pub use discovery::{Discovery, ServedResource, UnknownResource};
pub(crate) use http_source::{is_path_segment, path};
pub(crate) use installation::{Installation, installation, is_unserved};
pub(crate) use pool::Vital;
