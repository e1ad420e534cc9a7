use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};

use zstd::zstd_safe::DDict;

use super::{delta, dictionary};
use crate::{Encoding, RawObject};

/// An object's bytes, compressed by a [`Packer`](crate::Packer). It stays readable after the packer is gone.
pub struct Packed {
    reference: Option<Arc<Reference>>,
    /// Against a base, a delta, or nothing for the base itself. Otherwise a zstd frame, or the bytes as they were if
    /// that would be no shorter.
    stored: Box<[u8]>,
    len: u32,
    encoding: Encoding,
}

/// What an object is packed against.
pub(super) enum Reference {
    Dictionary(DDict<'static>),
    /// Never itself a delta.
    Base(Packed),
}

impl Packed {
    pub(super) fn new(object: RawObject<'_>, reference: Option<Arc<Reference>>, stored: &[u8]) -> Self {
        let len = object.bytes.len().try_into().expect("objects are smaller than 4 GiB");
        Self { reference, stored: stored.into(), len, encoding: object.encoding }
    }

    /// Keeps the bytes as they are, for an object that will not be kept long.
    ///
    /// # Panics
    /// If the object is 4 GiB or larger.
    pub fn plain(object: RawObject<'_>) -> Self {
        Self::new(object, None, object.bytes)
    }

    /// Lends the object's original bytes to `read`. The space for them is reused, so this seldom allocates.
    pub fn unpack<R>(&self, read: impl FnOnce(RawObject<'_>) -> R) -> R {
        Scratch::with(|scratch| {
            let bytes = match self.base() {
                Some((reference, base)) => {
                    scratch.load(reference, base);
                    delta::decode(&self.stored, &scratch.base, &mut scratch.output)
                }
                None => {
                    self.decompress(&mut scratch.output);
                    &scratch.output
                }
            };
            read(RawObject { encoding: self.encoding, bytes })
        })
    }

    /// The encoding of the original bytes.
    pub fn encoding(&self) -> Encoding {
        self.encoding
    }

    /// The length of the original bytes.
    pub fn unpacked_len(&self) -> usize {
        self.len as usize
    }

    /// The compressed bytes that this object keeps alive, counting its share of those that siblings have in common.
    pub fn stored_len(&self) -> usize {
        self.stored.len()
            + self.base().map_or(0, |(shared, base)| base.stored.len().div_ceil(Arc::strong_count(shared)))
    }

    fn base(&self) -> Option<(&Arc<Reference>, &Self)> {
        let reference = self.reference.as_ref()?;
        if let Reference::Base(base) = &**reference { Some((reference, base)) } else { None }
    }

    fn decompress(&self, output: &mut Vec<u8>) {
        match self.reference.as_deref() {
            Some(Reference::Dictionary(with)) => {
                dictionary::decompress(&self.stored, Some(with), self.unpacked_len(), output)
            }
            _ if self.stored.len() < self.unpacked_len() => {
                dictionary::decompress(&self.stored, None, self.unpacked_len(), output)
            }
            _ => self.stored[..].clone_into(output),
        }
    }
}

impl fmt::Debug for Packed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Packed({} bytes of {:?} in {})", self.len, self.encoding, self.stored_len())
    }
}

/// Working space. A new buffer for each object would fragment the heap among the small, long-lived deltas.
#[derive(Default)]
pub(super) struct Scratch {
    /// Which base is in `base`. Siblings tend to come together, and then it is unpacked only once.
    loaded: Weak<Reference>,
    pub(super) base: Vec<u8>,
    pub(super) output: Vec<u8>,
}

impl Scratch {
    const KEPT_BYTES: usize = 512 << 10;

    pub(super) fn with<R>(work: impl FnOnce(&mut Self) -> R) -> R {
        thread_local!(static SCRATCH: Cell<Scratch> = Cell::default());
        // Taken rather than borrowed, because `work` may unpack another object.
        let mut scratch = SCRATCH.take();
        let result = work(&mut scratch);
        if scratch.base.capacity() + scratch.output.capacity() <= Self::KEPT_BYTES {
            SCRATCH.set(scratch);
        }
        result
    }

    pub(super) fn load(&mut self, reference: &Arc<Reference>, base: &Packed) {
        if !std::ptr::eq(self.loaded.as_ptr(), Arc::as_ptr(reference)) {
            base.decompress(&mut self.base);
            self.loaded = Arc::downgrade(reference);
        }
    }

    pub(super) fn remember(&mut self, reference: &Arc<Reference>, unpacked: &[u8]) {
        unpacked.clone_into(&mut self.base);
        self.loaded = Arc::downgrade(reference);
    }
}
