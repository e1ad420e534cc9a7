//! What a reconciler reads and writes through.

mod answer;
mod applied;
mod apply;
mod children;
mod conditions;
mod create;
mod delete;
pub(crate) mod difference;
mod dynamic;
mod expect;
mod fleet;
mod identity;
mod managed_fields;
mod manifest;
mod operation;
mod patch;
mod plain_client;
mod prune;
mod read;
mod reconcile;
mod retained;
mod send;
mod slow_start;
mod status;
mod trail;
mod update;
mod while_missing;

use std::marker::PhantomData;
use std::sync::Arc;

pub use self::apply::Applying;
pub use self::delete::Deleting;
pub(crate) use self::identity::{Identity, Names};
pub use self::manifest::Manifest;
pub use self::patch::Patching;
use self::read::Reading;
pub(crate) use self::reconcile::{Applies, LeaseScope, Reconcile};
pub(crate) use self::retained::Retained;
pub use self::slow_start::slow_start;
pub(crate) use self::trail::Trail;
pub use self::update::Updating;
pub use crate::cluster::{Error, ErrorKind, Indexer, Kind, Name, Patch, Propagation, Target};
use crate::events::{Event, Recorder};
use crate::{Object, clock};

/// A reconciler's access to the cluster, for one reconcile of an object of kind `T`. `S` is the controller's own state.
///
/// **Reading subscribes.** Whatever a reconcile reads, even an object that is absent, triggers its key when it changes. A
/// reconcile that succeeds replaces the key's reads, and one that fails adds to them.
///
/// **Writes are seen.** Every read shows every write that was made through a context of the same manager, without
/// waiting for the watch. A write goes on to its end even if its reconcile is cancelled, and fails after 65 seconds. If
/// its outcome is unknown, the server is asked before the key is reconciled again.
///
/// **No field is dropped.** The server refuses a write that has a field which it does not know.
///
/// The first read of a kind starts its informer. The reconcile is then cancelled where it waits, and begins again when
/// the cache has synced. That counts as no failure, and holds no worker.
pub struct Context<T, S = ()> {
    reconcile: Arc<Reconcile>,
    state: Arc<S>,
    reading: Reading,
    kind: PhantomData<fn() -> T>,
}

impl<T, S> Context<T, S> {
    pub(crate) fn new(reconcile: Arc<Reconcile>, state: Arc<S>) -> Self {
        Self { reconcile, state, reading: Reading::Tracked, kind: PhantomData }
    }

    /// The state that was given to the controller.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The same context, but its reads trigger nothing.
    #[must_use]
    pub fn untracked(&self) -> Self {
        Self { reading: Reading::Untracked, ..self.clone() }
    }

    /// The same context, but its reads go to the server, start no informer, and trigger nothing.
    #[must_use]
    pub fn live(&self) -> Self {
        Self { reading: Reading::Live, ..self.clone() }
    }

    /// A plain client, for code that has not been ported yet.
    ///
    /// Its reads are no triggers. Its writes are not seen until the watch brings them, unless you pass them to
    /// [`saw_write`](Self::saw_write); their events end a back-off; and a create whose reply is lost may be made twice. Its
    /// writes fail once the Lease is in doubt, and in a dry run.
    pub fn client(&self) -> kube::Client {
        self.reconcile.plain_client()
    }

    /// Whether the manager was built for a [dry run](crate::manager::Builder::dry_run). A reconciler must ask before it
    /// changes anything outside the cluster.
    pub fn is_dry_run(&self) -> bool {
        self.reconcile.is_dry_run()
    }

    /// The time of day. In a simulation it follows the simulated clock, which `Timestamp::now` does not.
    pub fn now(&self) -> jiff::Timestamp {
        clock::now()
    }

    /// Records Events about any object, in the controller's name.
    pub fn recorder(&self) -> &Recorder {
        &self.reconcile.recorder
    }
}

impl<T: Kind, S> Context<T, S> {
    /// The reconciled object, with this reconcile's own writes to it. A [view](Object::view) of it can have fields that
    /// `T` lacks.
    pub fn object(&self) -> Object<T> {
        Object::new(self.reconcile.object().entry)
    }

    /// Records an Event about the reconciled object. It never waits.
    pub fn record(&self, event: Event) {
        self.recorder().record(&self.reconcile.object(), event);
    }
}

impl<T, S> Clone for Context<T, S> {
    fn clone(&self) -> Self {
        Self { reconcile: self.reconcile.clone(), state: self.state.clone(), ..*self }
    }
}
