//! Dropping and blanking fields, in an object's own encoding.

mod json;
mod path;
mod protobuf;

use std::collections::BTreeSet;

pub use self::path::PathError;
use self::path::{Path, Segment};
use crate::{Encoding, Kind, RawObject, Result};

/// Fields to take out of objects.
///
/// A path names fields as JSON does, with dots between them: `spec.containers.env`. It passes through every item of a
/// list. `*` stands for every key of a map, and `\.` for a dot within a key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Transform(BTreeSet<(Path, Action)>);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Action {
    Drop,
    Blank,
}

/// What is left to do, at some depth within an object.
#[derive(Clone, Copy)]
struct Edit<'a> {
    path: &'a [Segment],
    action: Action,
}

/// Working space for [`Transform::apply`], to be reused.
#[derive(Debug, Default)]
pub struct Scratch {
    edited: Vec<u8>,
    next: Vec<u8>,
}

impl Transform {
    /// Also removes the field at a path.
    pub fn dropping(self, path: &str) -> std::result::Result<Self, PathError> {
        self.with(path, Action::Drop)
    }

    /// Also empties the text at a path. In a map or list, that is every value; the keys stay.
    pub fn blanking(self, path: &str) -> std::result::Result<Self, PathError> {
        self.with(path, Action::Blank)
    }

    /// Checks the paths against a kind's schema, so that a misspelt one does not leave its field in place.
    ///
    /// Of a custom resource, only `metadata` is known.
    pub fn check(&self, kind: &Kind) -> std::result::Result<(), PathError> {
        let metadata = kind.clone().metadata_only();
        self.0.iter().try_for_each(|(path, action)| {
            let schema =
                kind.schema().or_else(|unknown| if path.is_in_metadata() { metadata.schema() } else { Err(unknown) });
            let Ok(schema) = schema else { return Ok(()) };
            protobuf::check(schema, Edit { path: path.segments(), action: *action })
                .map_err(|problem| path.error(problem))
        })
    }

    /// Gives the object without the fields.
    pub fn apply<'a>(&self, kind: &Kind, object: RawObject<'a>, scratch: &'a mut Scratch) -> Result<RawObject<'a>> {
        let Scratch { edited, next } = scratch;
        for (position, (path, action)) in self.0.iter().enumerate() {
            let input = if position == 0 { object.bytes } else { &edited[..] };
            let edit = Edit { path: path.segments(), action: *action };
            next.clear();
            match object.encoding {
                Encoding::Protobuf => protobuf::edit_message(kind.schema()?, input, edit, next)?,
                Encoding::Json => json::edit_document(input, edit, next)?,
            }
            std::mem::swap(edited, next);
        }
        Ok(if self.0.is_empty() { object } else { RawObject { bytes: edited, ..object } })
    }

    fn with(mut self, path: &str, action: Action) -> std::result::Result<Self, PathError> {
        self.0.insert((path.parse()?, action));
        Ok(self)
    }
}

impl Edit<'_> {
    /// The edit for the value of a member, if it concerns that member. Blanking reaches all below its path.
    fn within(self, key: &str) -> Option<Self> {
        match self.path.split_first() {
            Some((segment, path)) => segment.matches(key).then_some(Self { path, ..self }),
            None => Some(self),
        }
    }

    fn drops_this(self) -> bool {
        self.path.is_empty() && self.action == Action::Drop
    }

    fn blanks_this(self) -> bool {
        self.path.is_empty() && self.action == Action::Blank
    }
}
