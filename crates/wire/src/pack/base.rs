use std::cell::RefCell;

use zstd::zstd_safe::{self, CCtx, DCtx};

use super::dictionary::{Dictionary, LEVEL, UnpackDictionary};

thread_local! {
    // Contexts are large, so all the kinds on a thread share them.
    static COMPRESSOR: RefCell<CCtx<'static>> = RefCell::new(CCtx::create());
    static DECOMPRESSOR: RefCell<DCtx<'static>> = RefCell::new(DCtx::create());
}

/// An object that can be unpacked without any other.
pub(super) struct Base {
    stored: Box<[u8]>,
    /// Equal to the stored length only if compression did not help, and the bytes are stored as they are.
    unpacked_len: usize,
    dictionary: Option<UnpackDictionary>,
}

impl Base {
    pub(super) fn pack(object: &[u8], dictionary: Option<&Dictionary>, scratch: &mut Vec<u8>) -> Self {
        scratch.clear();
        scratch.reserve(zstd_safe::compress_bound(object.len()));
        let (outcome, dictionary) = COMPRESSOR.with_borrow_mut(|context| match dictionary {
            Some(Dictionary::Ready { pack, unpack }) => {
                (context.compress_using_cdict(scratch, object, pack), Some(unpack.clone()))
            }
            _ => (context.compress(scratch, object, LEVEL), None),
        });
        match outcome {
            Ok(len) if len < object.len() => {
                Self { stored: scratch[..].into(), unpacked_len: object.len(), dictionary }
            }
            _ => Self { stored: object.into(), unpacked_len: object.len(), dictionary: None },
        }
    }

    /// Replaces the contents of `output` with the object.
    pub(super) fn unpack(&self, output: &mut Vec<u8>) {
        output.clear();
        if self.stored.len() == self.unpacked_len {
            return output.extend_from_slice(&self.stored);
        }
        output.reserve(self.unpacked_len);
        DECOMPRESSOR
            .with_borrow_mut(|context| match &self.dictionary {
                Some(dictionary) => context.decompress_using_ddict(output, &self.stored, dictionary),
                None => context.decompress(output, &self.stored),
            })
            .expect("zstd reads back what it wrote");
    }

    pub(super) fn stored_len(&self) -> usize {
        self.stored.len()
    }

    pub(super) fn unpacked_len(&self) -> usize {
        self.unpacked_len
    }
}
