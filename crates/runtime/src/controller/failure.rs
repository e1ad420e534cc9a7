//! Why a reconcile failed, and how that is shown on its object.

use std::error::Error as StdError;
use std::fmt;
use std::sync::Arc;

use super::monitor::Outcome;
use super::{BoxError, ReconcileError, Retry};
use crate::cluster::Error;
use crate::context::Reconcile;
use crate::report::report;

/// The reason of the Event and of the condition that tell of a failure.
pub(super) const FAILED: &str = "ReconcileFailed";
pub(super) const UNDECODABLE: &str = "Undecodable";

pub(super) type ErrorHook<E> = Box<dyn Fn(&E, u32) -> Retry + Send + Sync>;

/// A failed reconcile, as [`Controller::on_failure`](crate::Controller::on_failure) is told of it. It displays as the error
/// and its causes.
#[derive(Debug, Clone)]
pub struct Failure {
    error: Arc<dyn StdError + Send + Sync>,
    pub(super) outcome: Outcome,
    pub(super) reason: &'static str,
    pub(super) retry: Retry,
    pub(super) count: u32,
}

/// What went wrong within the functions of one reconcile.
pub(super) enum Fault<E> {
    User(E),
    Runtime(Error),
    /// The reconciled object does not fit the controller's type.
    Undecodable(String),
}

impl Failure {
    pub(super) fn new(outcome: Outcome, error: impl Into<BoxError>) -> Self {
        Self { error: error.into().into(), outcome, reason: FAILED, retry: Retry::Backoff, count: 0 }
    }

    /// The reconciler's error, or one that describes a panic, a time-out or a failure of Lookout's own steps.
    pub fn error(&self) -> &(dyn StdError + 'static) {
        &*self.error
    }

    /// How many times in a row the key has now failed.
    pub fn count(&self) -> u32 {
        self.count
    }

    /// Whether the key is retried without waiting for an event.
    pub fn will_retry(&self) -> bool {
        self.retry != Retry::Never
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&report(self.error()))
    }
}

impl<E> From<Error> for Fault<E> {
    fn from(error: Error) -> Self {
        Self::Runtime(error)
    }
}

pub(super) fn failure_of<E: ReconcileError>(
    fault: Fault<E>,
    reconcile: &Reconcile,
    on_error: &[ErrorHook<E>],
) -> Failure {
    let has_lost_race =
        reconcile.returned_write_error().is_some_and(|it| it.is_outdated() || it.is_namespace_terminating());
    let (is_conflict, failures) = {
        let state = reconcile.key().state();
        (has_lost_race && state.tolerates_conflict(), state.failures_with_this_one())
    };
    match fault {
        Fault::User(error) if is_conflict => Failure::new(Outcome::Conflicted, error),
        Fault::User(error) => {
            let choices = Vec::from_iter(on_error.iter().map(|hook| hook(&error, failures)));
            let retry = choices.into_iter().find(|retry| *retry != Retry::Backoff).unwrap_or(Retry::Backoff);
            Failure { retry, ..Failure::new(Outcome::Failed, error) }
        }
        Fault::Runtime(error) => Failure::new(if is_conflict { Outcome::Conflicted } else { Outcome::Failed }, error),
        Fault::Undecodable(text) => Failure { reason: UNDECODABLE, ..Failure::new(Outcome::Failed, text) },
    }
}
