//! What a reconciler reads and writes through.

mod abroad;
mod answer;
mod apply;
mod authorship;
mod children;
mod create;
mod delete;
pub(crate) mod difference;
mod dynamic;
mod expect;
mod manifest;
mod memory;
mod operation;
mod pass;
mod patch;
mod plain_client;
mod read;
mod send;
mod slow_start;
mod status;
mod trail;
mod update;

use std::marker::PhantomData;
use std::sync::Arc;

pub use self::apply::Applying;
pub use self::delete::{Deleting, Propagation};
pub use self::manifest::Manifest;
pub(crate) use self::memory::Memory;
pub(crate) use self::pass::{Host, Pass, Warrant, Written};
pub use self::patch::{Patch, Patching};
use self::read::Reading;
pub use self::slow_start::slow_start;
pub(crate) use self::trail::Trail;
pub use self::update::Updating;
use crate::Object;
pub use crate::cluster::{Error, Indexer, Kind, Name, Target};
use crate::events::{Event, Recorder};

/// A reconciler's way to the cluster, for one pass over an object of kind `T`. `S` is the controller's own state.
///
/// **Reading subscribes.** Whatever a pass reads, even an object that is absent, wakes its key when it changes. A pass
/// that succeeds replaces the key's reads, and one that fails adds to them.
///
/// **Writes are seen.** Every read shows every write that was made through a context of the same manager, without
/// waiting for the watch. A write goes on to its end even if its pass is cancelled, and fails after 20 seconds. If its
/// outcome is unknown, the server is asked before the key runs again.
///
/// The first read of a kind starts its informer. The pass is then cancelled where it waits, and begins again when the
/// cache has synced. That counts as no failure, and holds no worker.
pub struct Context<T, S = ()> {
    pass: Arc<Pass>,
    state: Arc<S>,
    reading: Reading,
    subject: PhantomData<fn() -> T>,
}

impl<T, S> Context<T, S> {
    pub(crate) fn new(pass: Arc<Pass>, state: Arc<S>) -> Self {
        Self { pass, state, reading: Reading::Tracked, subject: PhantomData }
    }

    /// The state that was given to the controller.
    pub fn state(&self) -> &S {
        &self.state
    }

    /// The same context, but its reads wake no one.
    #[must_use]
    pub fn untracked(&self) -> Self {
        Self { reading: Reading::Untracked, ..self.clone() }
    }

    /// The same context, but its reads go to the server, start no informer, and wake no one.
    #[must_use]
    pub fn live(&self) -> Self {
        Self { reading: Reading::Live, ..self.clone() }
    }

    /// A plain client, for code that has not been ported yet.
    ///
    /// Its reads are no triggers, and its requests have no deadline. Its writes are not seen until the watch brings them,
    /// unless you pass them to [`saw_write`](Self::saw_write); their echoes cut a back-off short; and a create whose
    /// reply is lost may be made twice. Its writes fail once the Lease is in doubt, and in a dry run.
    /// [`prune`](Self::prune) does not spare what it wrote.
    pub fn client(&self) -> kube::Client {
        self.pass.plain_client()
    }

    /// Records Events about any object, in the controller's name.
    pub fn recorder(&self) -> &Recorder {
        &self.pass.recorder
    }
}

impl<T: Kind, S> Context<T, S> {
    /// The object being reconciled, with this pass's own writes to it. A [view](Object::view) of it can have fields that
    /// `T` lacks.
    pub fn object(&self) -> Object<T> {
        Object::new(self.pass.subject().entry)
    }

    /// Records an Event about the object being reconciled. It never waits.
    pub fn record(&self, event: Event) {
        self.recorder().record(&self.pass.subject(), event);
    }
}

impl<T, S> Clone for Context<T, S> {
    fn clone(&self) -> Self {
        Self { pass: self.pass.clone(), state: self.state.clone(), ..*self }
    }
}
