//! Which namespaces are this replica's.

use std::hash::{Hash, Hasher};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// The shard of a namespace, from 0 to one below `shards`. Every release gives the same answer.
pub fn shard_of(namespace: &str, shards: NonZeroUsize) -> usize {
    let fnv = |hash: u64, byte: u8| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = namespace.bytes().fold(0xcbf2_9ce4_8422_2325, fnv);
    // FNV alone spreads names that differ only at their end badly.
    let mixed = (hash ^ (hash >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> 32) as usize % shards
}

/// The shards whose objects are stored at the moment. Clones are the same share.
#[derive(Debug, Clone)]
pub(crate) struct Share(Arc<[AtomicBool]>);

impl Share {
    pub(crate) fn none_of(shards: NonZeroUsize) -> Self {
        Self((0..shards.get()).map(|_| AtomicBool::new(false)).collect())
    }

    pub(crate) fn shard_of(&self, namespace: &str) -> usize {
        NonZeroUsize::new(self.0.len()).map_or(0, |shards| shard_of(namespace, shards))
    }

    pub(crate) fn has(&self, namespace: &str) -> bool {
        self.0[self.shard_of(namespace)].load(Ordering::SeqCst)
    }

    pub(crate) fn set(&self, shard: usize, is_stored: bool) {
        self.0[shard].store(is_stored, Ordering::SeqCst);
    }
}

impl PartialEq for Share {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Share {}

impl Hash for Share {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.as_ptr().hash(state);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Replicas of two releases run side by side during an upgrade.
    #[test]
    fn the_hash_never_changes() {
        let shards = NonZeroUsize::new(256).unwrap();
        assert_eq!(
            ["default", "kube-system", "team-1", "team-2"].map(|name| shard_of(name, shards)),
            [128, 26, 76, 179]
        );
    }

    #[test]
    fn numbered_namespaces_spread_evenly() {
        for shards in [2, 3, 8, 12, 16] {
            let mut sizes = vec![0; shards];
            (0..1000 * shards).for_each(|n| sizes[shard_of(&format!("team-{n}"), shards.try_into().unwrap())] += 1);
            assert!(sizes.iter().all(|size| (880..1120).contains(size)), "{sizes:?}");
        }
    }
}
