use std::hash::{BuildHasher, Hash};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::base::Base;
use super::dictionary::Dictionary;
use super::packed::{Packed, Scratch};
use crate::RawObject;

/// Packs objects of one kind.
pub struct Packer {
    /// `None` when objects must be packed apart.
    shared: Option<Shared>,
}

struct Shared {
    dictionary: Dictionary,
    /// By the hash of the family. A collision only makes a delta larger.
    bases: HashMap<u64, Weak<Base>>,
    sweep_at: usize,
}

impl Packer {
    /// Packs objects against one another, so that an object's bytes may outlive it.
    pub fn sharing() -> Self {
        let dictionary = Dictionary::Sampling(Vec::new());
        Self { shared: Some(Shared { dictionary, bases: HashMap::default(), sweep_at: 0 }) }
    }

    /// Packs each object alone, so that its bytes are freed with it. This is for Secrets.
    pub fn isolating() -> Self {
        Self { shared: None }
    }

    /// Packs an object. Those with an equal `family`, such as a namespace and `generateName`, are expected to be alike.
    ///
    /// # Panics
    /// If the object is 4 GiB or larger, far beyond [`MAX_OBJECT_BYTES`](crate::MAX_OBJECT_BYTES).
    pub fn pack(&mut self, object: RawObject<'_>, family: Option<impl Hash>) -> Packed {
        Scratch::with(|scratch| match &mut self.shared {
            Some(shared) => shared.pack(object, family.map(|family| shared.bases.hasher().hash_one(family)), scratch),
            None => Packed::new(object, Arc::new(Base::pack(object.bytes, None, &mut scratch.output)), &[]),
        })
    }
}

impl Shared {
    fn pack(&mut self, object: RawObject<'_>, family: Option<u64>, scratch: &mut Scratch) -> Packed {
        if let Some(base) = family.and_then(|family| self.bases.get(&family)?.upgrade())
            && let Some(delta) = delta(object.bytes, &base, scratch)
        {
            return Packed::new(object, base, delta);
        }
        let base = Arc::new(Base::pack(object.bytes, Some(&self.dictionary), &mut scratch.output));
        self.dictionary.learn(object.bytes);
        if let Some(family) = family {
            self.sweep();
            self.bases.insert(family, Arc::downgrade(&base));
        }
        Packed::new(object, base, &[])
    }

    /// Forgets the families that have died out, often enough to keep them to half of the table.
    fn sweep(&mut self) {
        if self.bases.len() >= self.sweep_at {
            self.bases.retain(|_, base| base.strong_count() > 0);
            self.sweep_at = 64.max(2 * self.bases.len());
            self.bases.shrink_to(self.sweep_at);
        }
    }
}

/// Gives `None` if the object has drifted so far from the base that it should become the family's next base.
fn delta<'a>(object: &[u8], base: &Arc<Base>, scratch: &'a mut Scratch) -> Option<&'a [u8]> {
    scratch.load(base);
    let limit = base.stored_len().max(base.unpacked_len() / 10);
    super::delta::encode(object, &scratch.base, limit, &mut scratch.output).then(|| &scratch.output[..])
}
