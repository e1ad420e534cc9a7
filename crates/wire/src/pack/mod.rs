//! Compressing objects against one another, for keeping in memory.
//!
//! There are two levels. An object by itself is compressed with zstd, against a *dictionary* of its kind. The first of
//! a family, such as the pods of a ReplicaSet, also serves as a *base*, and its siblings keep only a *delta* against it.

mod delta;
mod dictionary;
mod packed;
mod packer;

pub use packed::Packed;
pub use packer::Packer;
