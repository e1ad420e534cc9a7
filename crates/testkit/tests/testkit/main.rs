//! The test kit, tested with the real servers that it starts.

mod control_plane;
mod fixture;
mod nodes;
mod proxy;
mod server;
