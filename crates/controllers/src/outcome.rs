//! What a pass makes of its errors.

use kube_lookout::context::Error;

/// Why storage, a load balancer or a route could not be provided. It is shown in an Event, so it must hold no secret.
pub type ProviderError = Box<dyn std::error::Error + Send + Sync>;

/// Nothing is wanted in a namespace that is being deleted, so a refusal there is no failure.
pub(crate) fn unless_terminating<T>(created: Result<T, Error>) -> Result<Option<T>, Error> {
    match created {
        Err(error) if error.is_namespace_terminating() => Ok(None),
        created => created.map(Some),
    }
}
