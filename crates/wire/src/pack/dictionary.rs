//! zstd, with a dictionary drawn from the first objects of a kind.

use std::cell::RefCell;
use std::sync::Arc;

use zstd::zstd_safe::{self, CCtx, CDict, DCtx, DDict, zstd_sys};

use super::packed::{Packed, Reference};
use crate::RawObject;

/// Level 3 saves a further 5%, but takes 40% longer and needs three times the memory for each kind.
const LEVEL: i32 = 1;
/// Enough for the variety of most kinds. A kind with less than twice this much data never pays for a dictionary.
const CONTENT_BYTES: usize = 128 << 10;
/// So that one large object does not crowd the others out.
const SAMPLE_BYTES: usize = 16 << 10;

thread_local! {
    // Contexts are large, so all the kinds on a thread share them.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

pub(super) enum Dictionary {
    /// Each object is compressed alone.
    Never,
    /// The first objects become the content. The next show what is left to encode once that is matched.
    Learning {
        content: Vec<u8>,
        samples: Vec<u8>,
        sample_sizes: Vec<usize>,
    },
    Ready {
        pack: CDict<'static>,
        unpack: Arc<Reference>,
    },
}

impl Dictionary {
    pub(super) fn learning() -> Self {
        Self::Learning { content: Vec::new(), samples: Vec::new(), sample_sizes: Vec::new() }
    }

    pub(super) fn pack(&mut self, object: RawObject<'_>, scratch: &mut Vec<u8>) -> Packed {
        scratch.clear();
        scratch.reserve(zstd_safe::compress_bound(object.bytes.len()));
        let (outcome, reference) = COMPRESSOR.with_borrow_mut(|context| match self {
            Self::Ready { pack, unpack } => {
                (context.compress_using_cdict(scratch, object.bytes, pack), Some(unpack.clone()))
            }
            _ => (context.compress(scratch, object.bytes, LEVEL), None),
        });
        self.learn(&object.bytes[..object.bytes.len().min(SAMPLE_BYTES)]);
        match outcome {
            Ok(length) if length < object.bytes.len() => Packed::new(object, reference, scratch),
            _ => Packed::new(object, None, object.bytes),
        }
    }

    fn learn(&mut self, sample: &[u8]) {
        let Self::Learning { content, samples, sample_sizes } = self else { return };
        if content.len() < CONTENT_BYTES {
            return content.extend_from_slice(sample);
        }
        samples.extend_from_slice(sample);
        sample_sizes.push(sample.len());
        if samples.len() >= CONTENT_BYTES {
            let bytes = with_statistics(content, samples, sample_sizes).unwrap_or_else(|| std::mem::take(content));
            *self = match (CDict::try_create(&bytes, LEVEL), DDict::try_create(&bytes)) {
                (Some(pack), Some(unpack)) => Self::Ready { pack, unpack: Arc::new(Reference::Dictionary(unpack)) },
                _ => Self::learning(),
            };
        }
    }
}

/// Replaces the contents of `output`.
pub(super) fn decompress(stored: &[u8], dictionary: Option<&DDict<'_>>, length: usize, output: &mut Vec<u8>) {
    output.clear();
    output.reserve(length);
    let outcome = DECOMPRESSOR.with_borrow_mut(|context| match dictionary {
        Some(dictionary) => context.decompress_using_ddict(output, stored, dictionary),
        None => context.decompress(output, stored),
    });
    outcome.expect("zstd reads back what it wrote");
}

/// Puts entropy tables before the content, so that no object needs its own. A pod is then 7% smaller, and is packed and
/// unpacked in 60% of the time.
#[allow(unsafe_code, reason = "the zstd crate wraps only full training, which searches for the content as well")]
fn with_statistics(content: &[u8], samples: &[u8], sample_sizes: &[usize]) -> Option<Vec<u8>> {
    const ROOM_FOR_TABLES: usize = 1024;
    assert_eq!(sample_sizes.iter().sum::<usize>(), samples.len());
    let mut dictionary = vec![0; ROOM_FOR_TABLES + content.len()];
    // SAFETY: each pointer comes with the length of its own slice, and the sizes add up to that of `samples`.
    let length = unsafe {
        zstd_sys::ZDICT_finalizeDictionary(
            dictionary.as_mut_ptr().cast(),
            dictionary.len(),
            content.as_ptr().cast(),
            content.len(),
            samples.as_ptr().cast(),
            sample_sizes.as_ptr(),
            sample_sizes.len().try_into().ok()?,
            // The ID is in every frame, and this one takes a byte rather than four.
            zstd_sys::ZDICT_params_t { compressionLevel: LEVEL, notificationLevel: 0, dictID: 1 },
        )
    };
    // An error code is a huge length.
    dictionary.get(..length).map(Vec::from)
}
