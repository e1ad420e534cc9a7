use std::sync::Arc;

use zstd::zstd_safe::{CDict, DDict};

pub(super) const LEVEL: i32 = 3;

/// Enough for the variety of most kinds. A kind with less data than this never pays for a dictionary.
const DICTIONARY_BYTES: usize = 128 << 10;
/// So that one large object does not crowd the others out.
const SAMPLE_BYTES: usize = 16 << 10;

pub(super) type UnpackDictionary = Arc<DDict<'static>>;

/// What objects of one kind have in common, learnt from the first that are seen.
pub(super) enum Dictionary {
    Sampling(Vec<u8>),
    Ready { pack: CDict<'static>, unpack: UnpackDictionary },
}

impl Dictionary {
    pub(super) fn learn(&mut self, object: &[u8]) {
        let Self::Sampling(samples) = self else { return };
        samples.extend_from_slice(&object[..object.len().min(SAMPLE_BYTES)]);
        if samples.len() < DICTIONARY_BYTES {
            return;
        }
        *self = match (CDict::try_create(samples, LEVEL), DDict::try_create(samples)) {
            (Some(pack), Some(unpack)) => Self::Ready { pack, unpack: Arc::new(unpack) },
            _ => Self::Sampling(Vec::new()),
        };
    }
}
