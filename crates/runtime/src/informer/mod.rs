//! One watch for each resource and scope, shared by any number of readers, indexes and subscribers.

mod backlog;
mod factory;
mod feed;
mod handle;
mod index;
mod shared;
mod state;
mod subscription;
mod trim;

pub use factory::Informers;
pub use handle::{Informer, ReadError, SyncError};
pub use index::{Index, LookupError};
pub use state::State;
pub use subscription::{Event, Subscription};

pub use crate::reflector::Failure;
