//! Compressing objects against one another, for keeping in memory.
//!
//! There are two levels. A *base* is one object, compressed with zstd against a dictionary of its kind. Its siblings,
//! such as the other pods of a ReplicaSet, keep only a *delta* against it.

mod base;
mod delta;
mod dictionary;
mod packed;
mod packer;

pub use packed::Packed;
pub use packer::Packer;
