use super::BoxError;
use crate::ResourceType;
use crate::informer::SyncError;

/// Why a manager could not run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum RunError {
    /// A kind that a controller watches did not sync.
    #[error("the {controller} controller cannot start: {cause}")]
    #[non_exhaustive]
    Unsynced {
        /// Its name.
        controller: String,
        /// What went wrong.
        cause: Box<SyncError>,
    },
    /// A controller watches a kind that is [never cached](crate::manager::Caching::never).
    #[error("the {controller} controller cannot watch {resource}, which is never cached")]
    #[non_exhaustive]
    NeverCached {
        /// Its name.
        controller: String,
        /// The kind.
        resource: ResourceType,
    },
    /// A controller of a cluster-scoped kind is [sharded](crate::Controller::sharded).
    #[error("the {controller} controller cannot be sharded, since {resource} have no namespace")]
    #[non_exhaustive]
    Unshardable {
        /// Its name.
        controller: String,
        /// Its kind.
        resource: ResourceType,
    },
    /// Their metrics and their fields could not be told apart.
    #[error("two controllers are named {0:?}")]
    DuplicateName(String),
    /// Whichever cleanup ran first would remove the finalizer, and the other would never run.
    #[error("the finalizer {finalizer:?} is given twice for {resource}; each cleanup needs a name of its own")]
    #[non_exhaustive]
    DuplicateFinalizer {
        /// Its name.
        finalizer: String,
        /// The kind that both cleanups are for.
        resource: ResourceType,
    },
    /// This replica has lost the lead, or may not take part.
    #[error(transparent)]
    Election(#[from] crate::election::ElectionError),
    /// A task failed, or a controller lost one of its triggers.
    #[error("{name} cannot go on")]
    #[non_exhaustive]
    Ended {
        /// Its name.
        name: String,
        /// What went wrong.
        source: BoxError,
    },
    /// The signals to stop could not be listened for.
    #[error("cannot listen for signals")]
    Signals(#[source] std::io::Error),
}

impl RunError {
    pub(crate) fn unsynced(controller: &str, cause: SyncError) -> Self {
        Self::Unsynced { controller: controller.into(), cause: Box::new(cause) }
    }

    pub(crate) fn ended(name: &str, source: BoxError) -> Self {
        Self::Ended { name: name.into(), source }
    }

    pub(super) fn never_cached(controller: &str, resource: ResourceType) -> Self {
        Self::NeverCached { controller: controller.into(), resource }
    }
}
