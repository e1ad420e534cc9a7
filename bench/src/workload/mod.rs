//! Seeded objects to measure with, and loading them into a server.

mod application;
mod family;
mod load;
mod pod;
mod text;

use base64::Engine;
use serde_json::{Value, json};

pub use self::application::applications;
pub use self::family::{deployment, load_with_owners};
pub use self::load::load;
pub(crate) use self::load::{AT_ONCE, post};
pub use self::pod::pods;
use self::text::Random;

/// Secrets of 4 KiB of random bytes, about the size of a TLS key pair.
pub fn secrets(count: usize, seed: u64) -> impl Iterator<Item = Value> {
    let mut random = Random::new(seed);
    (0..count).map(move |number| {
        let key = base64::prelude::BASE64_STANDARD.encode(random.bytes(4096));
        let metadata = json!({"namespace": random.namespace(), "name": format!("{}-{number}", random.phrase("-", 2))});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {"key": key}})
    })
}
