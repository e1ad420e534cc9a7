//! Hash tables whose order cannot be foreseen in production, and follows from the seed in a simulation.
//!
//! Each table takes its key from `fastrand`'s generator for the thread, as do all of the runtime's random numbers. A
//! simulation seeds that generator.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use foldhash::SharedSeed;
use foldhash::quality::FoldHasher;

use crate::clock;

/// A map with a [`RandomState`].
pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
/// A set with a [`RandomState`].
pub type HashSet<T> = std::collections::HashSet<T, RandomState>;

/// The key of one table. Its lowest bit says whether the table was made in a simulation.
#[derive(Debug, Clone, Copy)]
pub struct RandomState(u64);

impl Default for RandomState {
    fn default() -> Self {
        Self(fastrand::u64(..) << 1 | u64::from(clock::is_simulated()))
    }
}

impl BuildHasher for RandomState {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        let shared = if self.0 & 1 == 1 { SharedSeed::global_fixed() } else { SharedSeed::global_random() };
        FoldHasher::with_seed(self.0, shared)
    }
}

/// The same for equal values throughout the process or the simulation, but not to be foreseen from outside the process.
pub(crate) fn stable_hash(value: impl Hash) -> u64 {
    static KEY: LazyLock<std::hash::RandomState> = LazyLock::new(std::hash::RandomState::new);
    let mut hasher = if clock::is_simulated() { DefaultHasher::new() } else { KEY.build_hasher() };
    value.hash(&mut hasher);
    hasher.finish()
}

/// A number that differs between processes and between calls, even if the program seeds `fastrand` itself.
pub(crate) fn unique_number() -> u64 {
    if clock::is_simulated() { fastrand::u64(..) } else { std::hash::RandomState::new().hash_one(()) }
}
