use std::fmt::Debug;
use std::hash::Hash;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::engine::{Failed, Handler};
use super::lifecycle::{Fault, Finalizer, Hook, Lifecycle};
use super::monitor::Monitor;
use super::settings::{Placement, Settings};
use super::start::{self, Runnable};
use super::wiring::{self, Wiring, wire};
use super::{Action, Cleanup, ReconcileError, Retry, Trigger};
use crate::cluster::Kind;
use crate::context::{Host, Pass};
use crate::queue::{Limiter, When, hash_tenant};
use crate::tenure::Tenures;
use crate::{Context, Object, ObjectKey, ResourceType, report};

/// Calls a function with the current state of each object of kind `T`: at the start, when it changes, when something that
/// the last call read changes, and when a [`Trigger`] names it. It runs in a [`Manager`](crate::Manager).
///
/// No key is reconciled twice at once. An error, panic or time-out fails that key alone, and it is retried with back-off.
/// News runs it at once even then, but the echo of its own write does not. A key that keeps waking only itself is named in
/// the log, and slowed down.
///
/// Under [leader election](crate::election), only the leader runs it, unless it is [sharded](Self::sharded) or
/// [on every replica](Self::on_every_replica).
///
/// `S` is the reconciler's own state, `E` its error, and `K` the key.
#[must_use = "a controller does nothing until it is added to a manager"]
pub struct Controller<T, S, E, K = ObjectKey> {
    settings: Settings<K>,
    lifecycle: Lifecycle<T, S, E>,
    /// Completes the rest, once the builder has had its say.
    assemble: Assemble<T, S, E, K>,
    on_error: ErrorHook<E>,
}

type ErrorHook<E> = Arc<dyn Fn(&E, u32) -> Retry + Send + Sync>;
type Attempt<K, E> = Box<dyn Fn(K, Arc<Pass>) -> BoxFuture<'static, Result<Action, Fault<E>>> + Send + Sync>;
type Assemble<T, S, E, K> = Box<dyn FnOnce(Lifecycle<T, S, E>, When) -> (Attempt<K, E>, Option<Wiring<K>>) + Send>;

impl<T: Kind, E: ReconcileError> Controller<T, (), E> {
    /// The name appears in logs and Events, and is the default field manager.
    pub fn new<F>(name: &str, reconcile: impl Fn(Arc<T>, Context<T>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        Self::with_state(name, (), reconcile)
    }
}

impl<T: Kind, S: Send + Sync + 'static, E: ReconcileError> Controller<T, S, E> {
    /// Like [`new`](Self::new), with a value that every pass finds in [`Context::state`].
    pub fn with_state<F>(
        name: &str,
        state: S,
        reconcile: impl Fn(Arc<T>, Context<T, S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let assemble: Assemble<T, S, E, ObjectKey> = Box::new(|mut lifecycle, when| {
            let itself = Trigger::mapped(|object: &Object<T>| [object.key()]).within_namespace().timing(when);
            let itself = lifecycle.predicate.get_mut().take().into_iter().fold(itself, Trigger::only_if);
            let (parts, state) = (Arc::new((lifecycle, hook(reconcile))), Arc::new(state));
            let attempt = move |key: ObjectKey, pass| {
                let (parts, state) = (parts.clone(), state.clone());
                async move { parts.0.run(&parts.1, &key, pass, state).await }.boxed()
            };
            (Box::new(attempt), Some(wire(itself)))
        });
        Self::assembled_by(assemble, Settings::new(name, Some(ResourceType::of::<T>())))
    }

    /// Passes over an update of the object itself unless its old and new states pass a test, as in [`Trigger::only_if`].
    pub fn only_if(mut self, matters: impl Fn(&Object<T>, &Object<T>) -> bool + Send + 'static) -> Self {
        *self.lifecycle.predicate.get_mut() = Some(Box::new(matters));
        self
    }

    /// Puts a finalizer, such as `example.com/cleanup`, on each object before it is reconciled. Once the object is being
    /// deleted, `cleanup` is called instead, until it is [done](Cleanup::Done) and the finalizer is removed.
    pub fn finalizer<F>(
        mut self,
        name: &str,
        cleanup: impl Fn(Arc<T>, Context<T, S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Cleanup, E>> + Send + 'static,
    {
        self.lifecycle.finalizer = Some(Finalizer { name: name.into(), cleanup: hook(cleanup) });
        self
    }

    /// Is told, with its last known state, when an object that had a pass has been deleted or has left the scope. It is
    /// retried if it fails, and comes before the first pass over a successor of the same name.
    ///
    /// Nothing is told of what went while the process was not running, or while its shard was moving: for that,
    /// use a [finalizer](Self::finalizer).
    pub fn on_gone<F>(mut self, gone: impl Fn(Object<T>, Context<(), S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.lifecycle.on_gone = Some(hook(gone));
        self
    }

    /// Also reconciles objects that are being deleted. By default those are left alone, so that their children are not
    /// made again while the garbage collector removes them.
    pub fn including_deleting(mut self) -> Self {
        self.lifecycle.reconciles_deleting = true;
        self
    }

    /// If the manager has [shards](crate::election::Election::shards), runs each object on the replica that holds its
    /// namespace. A Namespace goes by its name, and any other cluster-scoped kind is refused when the manager runs.
    ///
    /// Reads within an object's own namespace come from caches of this replica's share. Any other read starts a cache
    /// of the whole kind, so sharding changes no answer and loses no trigger.
    pub fn sharded(mut self) -> Self {
        self.settings.placement = Placement::Sharded;
        self.settings.home =
            Some(Box::new(|key| if key.namespace().is_empty() { key.name() } else { key.namespace() }));
        self
    }
}

impl<K: Hash + Eq + Clone + Debug + Send + Sync + 'static, S: Send + Sync + 'static, E: ReconcileError>
    Controller<(), S, E, K>
{
    /// A controller whose keys are any values, which only its [triggers](Self::trigger) bring. It keeps what a key has
    /// read until a pass says to [forget](Action::forget) it.
    pub fn keyed<F>(name: &str, state: S, reconcile: impl Fn(K, Context<(), S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let (reconcile, state) = (Arc::new(reconcile), Arc::new(state));
        let attempt: Attempt<K, E> = Box::new(move |key, pass| {
            let (reconcile, state) = (reconcile.clone(), state.clone());
            Box::pin(async move {
                match pass.unmet_expectation().await? {
                    Some(left) => Ok(Action::requeue_after(left)),
                    None => reconcile(key, Context::new(pass, state)).await.map_err(Fault::User),
                }
            })
        });
        Self::assembled_by(Box::new(|_, _| (attempt, None)), Settings::new(name, None))
    }

    /// Like [`sharded`](Self::sharded), given the namespace of each key.
    pub fn sharded_by(mut self, namespace: impl Fn(&K) -> &str + Send + Sync + 'static) -> Self {
        self.settings.placement = Placement::Sharded;
        self.settings.home = Some(Box::new(namespace));
        self
    }
}

impl<T, S, E: ReconcileError, K: Hash + Eq + Clone + Debug + Send + Sync + 'static> Controller<T, S, E, K> {
    /// Adds a reason to run. The controller waits for any kind that it watches to sync, unless that is optional.
    pub fn trigger<O: 'static>(mut self, trigger: Trigger<K, O>) -> Self {
        self.settings.triggers.push(wire(trigger));
        self
    }

    /// Names a kind that passes will read. Its cache then starts with the manager and not at the first read, so a standby
    /// keeps it warm, and a missing right shows at the start.
    pub fn reads<O: Kind>(mut self) -> Self {
        self.settings.triggers.push(wiring::warm(ResourceType::of::<O>(), O::metadata_api()));
        self
    }

    /// Runs whether or not this replica leads, as for something that each serves by itself. No Lease guards its writes.
    pub fn on_every_replica(mut self) -> Self {
        self.settings.placement = Placement::EveryReplica;
        self
    }

    /// Delays, debounces or prioritises the passes that follow a change to the object, or to something that was read.
    pub fn timing(mut self, when: When) -> Self {
        self.settings.when = when;
        self
    }

    /// Chooses what follows each error of the reconciler, given how many times in a row the key has now failed.
    pub fn on_error(self, retry: impl Fn(&E, u32) -> Retry + Send + Sync + 'static) -> Self {
        Self { on_error: Arc::new(retry), ..self }
    }

    /// How retries are spaced. The default is [`Backoff::default`](crate::Backoff::default).
    pub fn limiter(mut self, limiter: impl Limiter) -> Self {
        self.settings.limiter = Box::new(limiter);
        self
    }

    /// Leaves a key until its next change once this many retries have failed. By default there is no limit.
    pub fn retry_limit(mut self, retries: u32) -> Self {
        self.settings.retry_limit = retries;
        self
    }

    /// Has tenants take turns, so that one with many keys does not hold up the rest: `|key| key.namespace().to_owned()`.
    pub fn fair_by<H: Hash>(mut self, tenant: impl Fn(&K) -> H + Send + Sync + 'static) -> Self {
        self.settings.tenant = Some(hash_tenant(tenant));
        self
    }

    /// How many keys are reconciled at once, on any of the runtime's threads. The default is 5.
    pub fn workers(mut self, workers: NonZeroUsize) -> Self {
        self.settings.workers = workers;
        self
    }

    pub(crate) fn with_workers_for_each_tenant(mut self) -> Self {
        self.settings.are_workers_per_tenant = true;
        self
    }

    /// How long a pass may take before it is cancelled and counts as failed. The default is 5 minutes.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.settings.timeout = timeout;
        self
    }

    /// How long the kinds that it watches may take to sync before the manager fails. The default is 2 minutes, or 15
    /// seconds if the server forbids one.
    pub fn sync_timeout(mut self, timeout: Duration) -> Self {
        self.settings.sync_timeout = Some(timeout);
        self
    }

    /// The field manager of its writes, in place of its name.
    pub fn field_manager(mut self, name: &str) -> Self {
        self.settings.field_manager = name.into();
        self
    }

    fn assembled_by(assemble: Assemble<T, S, E, K>, settings: Settings<K>) -> Self {
        Self { settings, lifecycle: Lifecycle::default(), assemble, on_error: Arc::new(|_, _| Retry::Backoff) }
    }

    /// `host` is given its name and its field manager.
    pub(crate) fn into_runnable(
        self,
        host: impl FnOnce(&str, &str) -> Arc<Host>,
        tenures: impl FnOnce(Placement) -> Tenures,
    ) -> (Arc<Monitor>, Runnable) {
        let Self { mut settings, lifecycle, assemble, on_error } = self;
        let (attempt, itself) = assemble(lifecycle, settings.when);
        settings.triggers.splice(..0, itself);
        let handler: Handler<K> = Box::new(move |key, pass, failures| {
            let on_error = on_error.clone();
            let explain = move |fault| match fault {
                Fault::User(error) => {
                    Failed { retry: on_error(&error, failures), ..Failed::because(&report(&*error.into())) }
                }
                Fault::Runtime(error) => Failed::because(&error),
            };
            attempt(key, pass).map_err(explain).boxed()
        });
        let (host, tenures) = (host(&settings.name, &settings.field_manager), tenures(settings.placement));
        start::prepare(host, settings, handler, &tenures)
    }
}

fn hook<A, T, S, R, E, F>(call: impl Fn(A, Context<T, S>) -> F + Send + Sync + 'static) -> Hook<A, T, S, R, E>
where
    F: Future<Output = Result<R, E>> + Send + 'static,
{
    Box::new(move |argument, cx| call(argument, cx).boxed())
}
