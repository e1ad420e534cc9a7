//! Takes out of a conversion's result what the object gave no grounds for. No I/O.

use std::collections::{BTreeSet, HashSet};

use serde_json::Value;

use super::pointer::{Pointer, child, is_leaf, is_within, leaves};

/// Where the leaves of a result come from. One that is in no set is a constant.
#[derive(Default)]
pub(super) struct Sources {
    /// From fields that the object has.
    pub(super) given: BTreeSet<Pointer>,
    /// From the absence of optional fields.
    pub(super) defaults: BTreeSet<Pointer>,
    /// From the placeholders of required fields.
    pub(super) placeholders: BTreeSet<Pointer>,
    /// The words of the placeholders, in lower case. They show a copy of one that could not be varied.
    pub(super) placeholder_words: BTreeSet<String>,
}

pub(super) struct Trim<'a> {
    object: &'a Value,
    /// The object's own leaves.
    values: HashSet<&'a Value>,
    sources: &'a Sources,
}

#[derive(Default, Clone, Copy)]
struct Contents {
    has_given: bool,
    has_removed: bool,
}

impl<'a> Trim<'a> {
    /// `object` is as the server sent it.
    pub(super) fn apply(object: &'a Value, sources: &'a Sources, mut result: Value) -> Value {
        let values = leaves("", object).into_iter().map(|(_, leaf)| leaf).collect();
        Self { object, values, sources }.trim("", &mut result);
        result
    }

    fn trim(&self, pointer: &str, value: &mut Value) -> Contents {
        let mut contents = Contents::default();
        let mut keep = |pointer: Pointer, part: &mut Value, is_member: bool| {
            if is_member && part.is_null() && self.is_none(&pointer) {
                return false;
            }
            let within = self.trim(&pointer, part);
            contents.has_given |= within.has_given;
            contents.has_removed |= within.has_removed;
            // An item of a list may have lost its key, so constants alone do not keep it.
            let has_constants = is_member && !is_leaf(part);
            within.has_given || !within.has_removed || has_constants || self.had_object_at(&pointer, part)
        };
        match value {
            Value::Object(members) if !members.is_empty() => {
                members.retain(|key, it| keep(child(pointer, key), it, true))
            }
            Value::Array(items) if !items.is_empty() => {
                let mut indexes = 0_usize..;
                items.retain_mut(|item| indexes.next().is_some_and(|index| keep(child(pointer, index), item, false)));
            }
            leaf => return self.trim_leaf(pointer, leaf),
        }
        contents
    }

    fn trim_leaf(&self, pointer: &str, leaf: &mut Value) -> Contents {
        let Sources { given, defaults, placeholders, placeholder_words } = self.sources;
        let is_copied = self.values.contains(&*leaf);
        if given.contains(pointer) {
            if placeholders.contains(pointer) && !is_copied {
                // The field is real, and its value is unknown. A label or an annotation cannot be null.
                *leaf = if is_within(pointer, "/metadata") { "".into() } else { Value::Null };
            }
            return Contents { has_given: true, has_removed: false };
        }
        let is_placeholder =
            !is_copied && leaf.as_str().is_some_and(|it| placeholder_words.contains(&it.to_lowercase()));
        let has_removed = is_placeholder || defaults.contains(pointer) || placeholders.contains(pointer);
        Contents { has_given: is_copied && !has_removed, has_removed }
    }

    /// Whether a null stands for `None`, and was not sent. The server counts it as a field.
    fn is_none(&self, pointer: &str) -> bool {
        let Sources { defaults, placeholders, .. } = self.sources;
        !self.values.contains(&Value::Null) || defaults.contains(pointer) || placeholders.contains(pointer)
    }

    /// An object that was sent stays, even if nothing is left in it.
    fn had_object_at(&self, pointer: &str, part: &Value) -> bool {
        let is_in_list = pointer.split('/').any(|step| step.parse::<usize>().is_ok());
        !is_in_list && part.is_object() && self.object.pointer(pointer).is_some_and(Value::is_object)
    }
}
