//! The part of a header that siblings have in common, kept once as a single string.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::{Arc, Weak};

use kube_lookout_wire::Metadata;

use super::Origin;
use crate::hash::HashMap;
use crate::selector::LabelSet;

const END: char = '\0';

pub(super) struct Common {
    pub(super) origin: Arc<Origin>,
    /// The namespace, the labels, then the owners. Each word is followed by `END`.
    text: Box<str>,
    labels_start: u32,
    owners_start: u32,
}

impl Common {
    pub(super) fn namespace(&self) -> &str {
        &self.text[..self.labels_start as usize - 1]
    }

    pub(super) fn bytes(&self) -> usize {
        size_of::<Self>() + self.text.len()
    }

    pub(super) fn labels(&self) -> Labels<'_> {
        Labels(&self.text[self.labels_start as usize..self.owners_start as usize])
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = OwnerRef<'_>> {
        let mut words = words(&self.text[self.owners_start as usize..]);
        std::iter::from_fn(move || {
            Some(OwnerRef {
                api_version: words.next()?,
                kind: words.next()?,
                name: words.next()?,
                uid: words.next()?,
                controller: !words.next()?.is_empty(),
                block_owner_deletion: !words.next()?.is_empty(),
            })
        })
    }
}

fn words(mut text: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        let word = &text[..text.bytes().position(|byte| byte == END as u8)?];
        text = &text[word.len() + 1..];
        Some(word)
    })
}

/// An object's labels.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Labels<'a>(&'a str);

impl<'a> Labels<'a> {
    /// The value of one label.
    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.iter().find(|&(candidate, _)| candidate == key).map(|(_, value)| value)
    }

    /// Keys and values, in the server's order, which is by key.
    pub fn iter(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        let mut words = words(self.0);
        std::iter::from_fn(move || words.next().zip(words.next()))
    }
}

impl LabelSet for Labels<'_> {
    fn label(&self, key: &str) -> Option<&str> {
        self.get(key)
    }
}

impl fmt::Debug for Labels<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}

/// A reference from an object to one of its owners.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct OwnerRef<'a> {
    /// The owner's group and version.
    pub api_version: &'a str,
    /// The owner's kind.
    pub kind: &'a str,
    /// The owner's name.
    pub name: &'a str,
    /// The owner's UID.
    pub uid: &'a str,
    /// Whether this owner is the object's controller.
    pub controller: bool,
    /// Whether foreground deletion of the owner waits for the object.
    pub block_owner_deletion: bool,
}

impl OwnerRef<'_> {
    /// Whether the owner is of this resource, at any version.
    pub fn is_a(&self, resource: &crate::ResourceType) -> bool {
        let group = self.api_version.split_once('/').map_or("", |(group, _)| group);
        self.kind == resource.api().kind && group == resource.api().group
    }
}

/// Finds the [`Common`] that an earlier object already has.
#[derive(Default)]
pub(super) struct Interner {
    by_hash: HashMap<u64, Weak<Common>>,
    sweep_at: usize,
    text: String,
}

impl Interner {
    pub(super) fn intern(&mut self, origin: &Arc<Origin>, metadata: &Metadata<'_>) -> Arc<Common> {
        let flag = |set: bool| if set { "y" } else { "" };
        self.text.clear();
        let labels_start = self.write([&*metadata.namespace]);
        let owners_start = self.write(metadata.labels.iter().flat_map(|(key, value)| [&**key, &**value]));
        self.write(metadata.owners.iter().flat_map(|owner| {
            [
                &*owner.api_version,
                &owner.kind,
                &owner.name,
                &owner.uid,
                flag(owner.controller),
                flag(owner.block_owner_deletion),
            ]
        }));

        let hash = self.by_hash.hasher().hash_one(&self.text);
        let known = self.by_hash.get(&hash).and_then(Weak::upgrade);
        known.filter(|known| *known.text == self.text && known.owners_start == owners_start).unwrap_or_else(|| {
            let common =
                Arc::new(Common { origin: origin.clone(), text: self.text[..].into(), labels_start, owners_start });
            if self.by_hash.len() >= self.sweep_at {
                self.sweep();
            }
            self.by_hash.insert(hash, Arc::downgrade(&common));
            common
        })
    }

    /// Gives the length of the text so far.
    fn write<'a>(&mut self, words: impl IntoIterator<Item = &'a str>) -> u32 {
        for word in words {
            // No object can have this in its name, but the server does not check the names in owner references.
            if word.contains(END) {
                self.text.push_str(&word.replace(END, "\u{fffd}"));
            } else {
                self.text.push_str(word);
            }
            self.text.push(END);
        }
        self.text.len() as u32
    }

    pub(super) fn sweep(&mut self) {
        self.by_hash.retain(|_, common| common.strong_count() > 0);
        self.sweep_at = 64.max(2 * self.by_hash.len());
        self.by_hash.shrink_to(self.sweep_at);
    }
}
