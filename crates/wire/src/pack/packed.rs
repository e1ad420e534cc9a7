use std::cell::Cell;
use std::fmt;
use std::sync::{Arc, Weak};

use super::base::Base;
use crate::{Encoding, RawObject};

/// An object's bytes, compressed by a [`Packer`](crate::Packer). It stays readable after the packer is gone.
pub struct Packed {
    base: Arc<Base>,
    /// Empty if the object is the base itself.
    delta: Box<[u8]>,
    len: u32,
    encoding: Encoding,
}

impl Packed {
    pub(super) fn new(object: RawObject<'_>, base: Arc<Base>, delta: &[u8]) -> Self {
        let len = object.bytes.len().try_into().expect("objects are smaller than 4 GiB");
        Self { base, delta: delta.into(), len, encoding: object.encoding }
    }

    /// Lends the object's original bytes to `read`. The space for them is reused, so this seldom allocates.
    pub fn unpack<R>(&self, read: impl FnOnce(RawObject<'_>) -> R) -> R {
        Scratch::with(|scratch| {
            scratch.load(&self.base);
            let bytes = if self.delta.is_empty() {
                &scratch.base[..]
            } else {
                super::delta::decode(&self.delta, &scratch.base, &mut scratch.output);
                &scratch.output[..]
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
        self.delta.len() + self.base.stored_len().div_ceil(Arc::strong_count(&self.base))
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
    loaded: Weak<Base>,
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

    pub(super) fn load(&mut self, base: &Arc<Base>) {
        if !std::ptr::eq(self.loaded.as_ptr(), Arc::as_ptr(base)) {
            base.unpack(&mut self.base);
            self.loaded = Arc::downgrade(base);
        }
    }
}
