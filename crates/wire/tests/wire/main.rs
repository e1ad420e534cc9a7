//! Tests of the wire crate's public API. The runtime's tests compare it with a live server.

mod build;
mod decode;
mod pack;
mod roundtrip;
mod streams;
mod transform;
