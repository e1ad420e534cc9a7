//! One watch for each resource and scope, shared by any number of readers, indexes and subscribers.

mod backlog;
mod census;
mod event;
mod factory;
mod feed;
mod handle;
mod handlers;
mod index;
mod latest;
mod resync;
mod shared;
mod state;
mod subscription;
mod supervisor;
mod trim;
mod wait;

pub use backlog::Lag;
pub(crate) use census::Census;
pub use event::Event;
pub use factory::Informers;
pub use handle::{Informer, ReadError, SyncError};
pub use handlers::{Handlers, Registration};
pub use index::{Index, LookupError, SelectorIndex};
pub use latest::Latest;
pub use resync::Resync;
pub(crate) use shared::Observer;
pub use state::State;
pub use subscription::Subscription;
pub use wait::WaitError;

pub use crate::reflector::Failure;
