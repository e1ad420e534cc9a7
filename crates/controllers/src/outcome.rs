//! What a pass makes of its waits and its errors.

use std::time::Duration;

use kube_lookout::Action;
use kube_lookout::context::Error;

/// Why storage, a load balancer or a route could not be provided. It is shown in an Event, so it must hold no secret.
pub type ProviderError = Box<dyn std::error::Error + Send + Sync>;

/// Runs again after the shortest of some waits, if there is one.
pub(crate) fn soonest(waits: impl IntoIterator<Item = Option<Duration>>) -> Action {
    waits.into_iter().flatten().min().map_or(Action::done(), Action::requeue_after)
}

/// For a condition or an event: the server's own words, if it refused.
pub(crate) fn cause_of(error: &Error) -> String {
    error.status().map_or_else(|| error.to_string(), |status| status.message.clone())
}

/// Nothing is wanted in a namespace that is being deleted, so a refusal there is no failure.
pub(crate) fn unless_terminating<T>(created: Result<T, Error>) -> Result<Option<T>, Error> {
    match created {
        Err(error) if error.is_namespace_terminating() => Ok(None),
        created => created.map(Some),
    }
}
