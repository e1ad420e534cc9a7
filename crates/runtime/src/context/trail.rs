//! What a pass has read and written, for the inspector. It has names and versions, and nothing from within an object.

use serde::Serialize;

use crate::cluster::Error;
use crate::report::clipped;

const MOST_NOTES: usize = 24;

#[derive(Default, Clone, Serialize)]
pub(crate) struct Trail {
    pub(crate) reads: Notes,
    pub(crate) writes: Notes,
}

#[derive(Default, Clone, Serialize)]
pub(crate) struct Notes {
    listed: Vec<Note>,
    /// How many more there were.
    unlisted: usize,
}

#[derive(Clone, PartialEq, Serialize)]
struct Note {
    step: String,
    outcome: String,
}

impl Notes {
    /// `note` gives the step and its outcome.
    pub(super) fn add(&mut self, note: impl FnOnce() -> (String, String)) {
        if self.listed.len() == MOST_NOTES {
            return self.unlisted += 1;
        }
        let (step, outcome) = note();
        self.listed.push(Note { step: clipped(step), outcome });
    }

    pub(crate) fn bytes(&self) -> usize {
        let text: usize = self.listed.iter().map(|note| note.step.capacity() + note.outcome.capacity()).sum();
        self.listed.capacity() * size_of::<Note>() + text
    }
}

/// A server's message may quote the object, so only its code is kept.
pub(super) fn outcome<T>(result: &Result<T, Error>, success: impl FnOnce(&T) -> String) -> String {
    match result.as_ref().map_err(Error::status) {
        Ok(value) => success(value),
        Err(Some(status)) => clipped(format!("{} {}", status.code, status.reason)),
        Err(None) => "failed".into(),
    }
}
