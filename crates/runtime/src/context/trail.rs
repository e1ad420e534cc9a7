//! What a reconcile has read and written, for the inspector. It has names and versions, and nothing from within an object.

use serde::Serialize;

use crate::cluster::{Error, Outcome};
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

pub(super) fn outcome<T>(result: &Result<T, Error>, success: impl FnOnce(&T) -> String) -> String {
    result.as_ref().map_or_else(failure, success)
}

pub(super) fn of_write(outcome: &Outcome, is_dry_run: bool) -> String {
    match outcome {
        Outcome::Done(_) if is_dry_run => "dry run".into(),
        Outcome::Done(reply) if reply.metadata.resource_version.is_empty() => "done".into(),
        Outcome::Done(reply) => format!("version {}", reply.metadata.resource_version),
        failed => failed.error().map(failure).unwrap_or_default(),
    }
}

/// A server's message may quote the object, so only its code is kept.
fn failure(error: &Error) -> String {
    error.status().map_or("failed".into(), |status| clipped(format!("{} {}", status.code, status.reason)))
}
