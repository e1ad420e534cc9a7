//! Keeps a [`Sink`] equal to one collection on the server. [`plan`] decides what to ask for; [`driver`] asks.

mod driver;
mod history;
mod intake;
mod pages;
mod plan;

use std::fmt;

use futures::future::BoxFuture;
use kube_lookout_wire::{Metadata, RawObject};
use tokio::time::Instant;

pub(crate) use self::driver::Reflector;
pub(crate) use self::pages::{PAGE_SIZE, read_list};
use crate::ResourceType;
use crate::source::SourceError;

/// An object from the server, checked and scanned.
pub(crate) struct Received<'a> {
    pub(crate) object: RawObject<'a>,
    pub(crate) metadata: Metadata<'a>,
}

/// Where a reflector puts what it learns.
pub(crate) trait Sink: Send + Sync {
    /// Adds an item to the list in progress. Readers must not see it before the list is whole.
    fn listed(&mut self, item: &Received<'_>);
    /// Makes the listed items the whole content.
    fn commit_list(&mut self, version: &str, began: Instant);
    /// Completes if the watch has failed to bring a write, so that the sink needs a list that began later than this.
    fn list_wanted_since(&self, began: Instant) -> BoxFuture<'static, ()>;
    /// Completes if the sink comes to need such a list although nothing is wrong.
    fn barrier_after(&self, began: Instant) -> BoxFuture<'static, ()>;
    /// The watch has been closed for that list.
    fn relisting(&mut self);
    fn discard_list(&mut self);
    /// Removes every object, because the resource itself is gone.
    fn clear(&mut self);
    /// Whether the object of this name has this UID and version. `None` if there is none.
    fn has_state(&self, metadata: &Metadata<'_>) -> Option<bool>;
    fn changed(&mut self, item: &Received<'_>);
    fn deleted(&mut self, item: &Received<'_>);
    /// Publishes the changes since the last flush.
    fn flush(&mut self);
    /// Whether readers are relying on it already, perhaps for its other namespaces.
    fn is_read(&self) -> bool;
    /// A watch has proved to work.
    fn live(&mut self);
    fn failed(&mut self, failure: Failure);
}

/// A request that failed, so that an informer is not up to date.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Failure {
    /// `list` or `watch`.
    pub verb: &'static str,
    /// What was asked about.
    pub resource: ResourceType,
    /// `None` for the whole cluster.
    pub namespace: Option<String>,
    /// What went wrong.
    pub cause: SourceError,
}

impl Failure {
    /// Whether the server turned the request down, so that someone has to act before a retry can work.
    pub fn is_refusal(&self) -> bool {
        matches!(self.cause.code(), Some(400..500)) && !matches!(self.cause.code(), Some(408 | 410 | 429))
    }

    /// Whether the server does not serve the resource, as before its CRD is installed.
    pub fn is_absence(&self) -> bool {
        self.cause.code() == Some(404)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {} {}", self.verb, self.resource)?;
        if let Some(namespace) = &self.namespace {
            write!(f, " in namespace {namespace:?}")?;
        }
        write!(f, ": {}", self.cause)
    }
}

impl std::error::Error for Failure {}
