use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::delta;
use super::dictionary::Dictionary;
use super::packed::{Packed, Reference, Scratch};
use crate::RawObject;

/// Packs objects of one kind.
pub struct Packer {
    dictionary: Dictionary,
    /// By the hash of the family. A collision only makes a delta larger.
    bases: HashMap<u64, Weak<Reference>>,
    sweep_at: usize,
}

impl Packer {
    /// Packs objects against one another, so that an object's bytes may outlive it.
    pub fn sharing() -> Self {
        Self { dictionary: Dictionary::learning(), ..Self::isolating() }
    }

    /// Packs each object alone, so that no other depends on its bytes. This is for Secrets. No memory is wiped.
    pub fn isolating() -> Self {
        Self { dictionary: Dictionary::Never, bases: HashMap::default(), sweep_at: 0 }
    }

    /// Packs an object. Those with an equal `family`, such as a namespace and `generateName`, are expected to be alike.
    ///
    /// # Panics
    /// If the object is 4 GiB or larger, far beyond [`MAX_OBJECT_BYTES`](crate::MAX_OBJECT_BYTES).
    pub fn pack(&mut self, object: RawObject<'_>, family: Option<impl Hash>) -> Packed {
        let family = family.filter(|_| !matches!(self.dictionary, Dictionary::Never));
        let family = family.map(|family| self.bases.hasher().hash_one(family));
        Scratch::with(|scratch| match family {
            Some(family) => {
                self.as_sibling(object, family, scratch).unwrap_or_else(|| self.as_base(object, family, scratch))
            }
            None => self.dictionary.pack(object, &mut scratch.output),
        })
    }

    /// Forgets the families that have died out. Packing does this too, often enough to keep them to half of the table.
    pub fn sweep(&mut self) {
        self.bases.retain(|_, base| base.strong_count() > 0);
        self.sweep_at = 64.max(2 * self.bases.len());
        self.bases.shrink_to(self.sweep_at);
    }

    /// Forgets every family, so that the next object of each is a new base.
    pub fn forget(&mut self) {
        self.bases.clear();
    }

    /// Gives `None` if the family has no base, or if the object has drifted so far that it should be the next one.
    fn as_sibling(&self, object: RawObject<'_>, family: u64, scratch: &mut Scratch) -> Option<Packed> {
        let reference = self.bases.get(&family)?.upgrade()?;
        let Reference::Base(base) = &*reference else { return None };
        let limit = base.stored_len().max(base.unpacked_len() / 10);
        scratch.load(&reference, base);
        let is_alike = delta::encode(object.bytes, &scratch.base, limit, &mut scratch.output);
        is_alike.then(|| Packed::new(object, Some(reference), &scratch.output))
    }

    fn as_base(&mut self, object: RawObject<'_>, family: u64, scratch: &mut Scratch) -> Packed {
        let base = Arc::new(Reference::Base(self.dictionary.pack(object, &mut scratch.output)));
        scratch.remember(&base, object.bytes);
        if self.bases.len() >= self.sweep_at {
            self.sweep();
        }
        self.bases.insert(family, Arc::downgrade(&base));
        Packed::new(object, Some(base), &[])
    }
}
