//! An in-memory API server.

#[allow(dead_code, unused_imports)]
mod schema;
