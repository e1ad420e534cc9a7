use std::fmt::Debug;
use std::hash::Hash;
use std::num::{NonZeroU32, NonZeroUsize};
use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use futures::{FutureExt, TryFutureExt};

use super::engine::Handler;
use super::failure::{ErrorHook, Fault, failure_of};
use super::finalizers::Finalizer;
use super::lifecycle::{Hook, Lifecycle};
use super::monitor::Monitor;
use super::settings::{Placement, Settings};
use super::start::{self, Runnable};
use super::wiring::{self, Wiring, wire};
use super::{Action, Cleanup, Failure, ReconcileError, Retry, Trigger};
use crate::cluster::Kind;
use crate::context::{Identity, Names, Reconcile};
use crate::key::Brake;
use crate::lease_term::LeaseTerms;
use crate::queue::{Limiter, When, hash_tenant};
use crate::{Context, Object, ObjectKey, ResourceType};

/// Calls a function with the current state of each object of kind `T`: at the start, when it changes, when something that
/// the last call read changes, and when a [`Trigger`] names it. It runs in a [`Manager`](crate::Manager).
///
/// No key is reconciled twice at once. An error, panic or time-out fails that key alone, and it is retried with back-off.
/// Any event ends the back-off, except for those of the key's own writes. A failure that lasts is recorded as a Warning
/// Event on the object. A key whose writes keep bringing it back is named in the log, and [slowed down](Self::loop_brake).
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
    on_error: Vec<ErrorHook<E>>,
}

type Assemble<T, S, E, K> = Box<dyn FnOnce(Lifecycle<T, S, E>, When) -> Assembled<K, E> + Send>;
type Attempt<K, E> = Box<dyn Fn(K, Arc<Reconcile>) -> BoxFuture<'static, Result<Action, Fault<E>>> + Send + Sync>;

struct Assembled<K, E> {
    attempt: Attempt<K, E>,
    report: Box<dyn Fn(Failure, Arc<Reconcile>) -> BoxFuture<'static, ()> + Send + Sync>,
    /// For the reconciled objects themselves.
    triggers: Vec<Wiring<K>>,
}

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
    /// Like [`new`](Self::new), with a value that every reconcile finds in [`Context::state`].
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
            let itself = lifecycle.predicates.get_mut().drain(..).fold(itself, Trigger::only_if);
            let mut triggers = vec![wire(itself)];
            if !lifecycle.finalizers.0.is_empty() {
                triggers.push(wiring::unselected_deletions(ResourceType::of::<T>()));
            }
            let parts = Arc::new((lifecycle, hook(reconcile), Arc::new(state)));
            let reporting = parts.clone();
            Assembled {
                attempt: Box::new(move |key, reconcile| {
                    let parts = parts.clone();
                    async move { parts.0.run(&parts.1, &key, &reconcile, &parts.2).await }.boxed()
                }),
                report: Box::new(move |failure, reconcile| {
                    let parts = reporting.clone();
                    async move { parts.0.report(&failure, &reconcile, &parts.2).await }.boxed()
                }),
                triggers,
            }
        });
        Self::assembled_by(assemble, Settings::new(name, Some(ResourceType::of::<T>())))
    }

    /// Ignores an update of the object itself unless its old and new states pass a test, as in [`Trigger::only_if`].
    pub fn only_if(mut self, matters: impl Fn(&Object<T>, &Object<T>) -> bool + Send + 'static) -> Self {
        self.lifecycle.predicates.get_mut().push(Box::new(matters));
        self
    }

    /// Puts a finalizer, such as `example.com/cleanup`, on each object before it is reconciled. Once the object is being
    /// deleted, `cleanup` is called instead, until it is [done](Cleanup::Done) and the finalizer is removed.
    ///
    /// # Guarantees
    /// - The reconciler is called only for an object that has the finalizer.
    /// - The cleanup begins after every write of earlier reconciles, and of their operations, has ended.
    /// - It is also called for an object that an edit has taken out of the selectors, once that object is deleted.
    /// - A dry run calls no cleanup.
    ///
    /// Each call of this adds one more finalizer. The manager refuses to run if two for one kind have the same name.
    pub fn finalizer<F>(
        mut self,
        name: &str,
        cleanup: impl Fn(Arc<T>, Context<T, S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Cleanup, E>> + Send + 'static,
    {
        self.settings.names.finalizers.push(name.into());
        self.lifecycle.finalizers.0.push(Finalizer { name: name.into(), cleanup: hook(cleanup) });
        self
    }

    /// Is told, with its final state, when an object that was reconciled has been deleted or has left the scope. It is
    /// retried if it fails, and comes before the first reconcile of a successor of the same name. A dry run does not call it.
    ///
    /// Nothing is told of what went while the process was not running, or while its shard was moving: for that,
    /// use a [finalizer](Self::finalizer).
    pub fn on_gone<F>(mut self, gone: impl Fn(Object<T>, Context<(), S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.lifecycle.on_gone.push(hook(gone));
        self
    }

    /// Is told of each failed reconcile or cleanup, with a context through which it can write. The object is not decoded,
    /// since that may be what failed. An error of the hook itself is logged.
    ///
    /// What it applies is added to what the reconciler applies, and is removed by the next reconcile that succeeds in
    /// applying to the same object or status.
    pub fn on_failure<F>(
        mut self,
        told: impl Fn(Object<T>, Failure, Context<T, S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.lifecycle.on_failure.push(hook(move |(object, failure), cx| told(object, failure, cx)));
        self
    }

    /// Sets a condition, such as `Ready`, to `False` while reconciles fail. Its reason is `ReconcileFailed` or
    /// `Undecodable`, and its message is the controller's name and the error. A reconcile that succeeds removes it, unless it sets it itself.
    pub fn failure_condition(mut self, type_: &str) -> Self {
        self.lifecycle.failure_conditions.push(type_.into());
        self
    }

    /// Records no Warning Event for a reconcile that keeps failing, as when its errors are not for the object's readers.
    pub fn without_failure_events(mut self) -> Self {
        self.settings.records_failures = false;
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
    /// read until a reconcile says to [forget](Action::forget) it.
    pub fn keyed<F>(name: &str, state: S, reconcile: impl Fn(K, Context<(), S>) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        let (reconcile, state) = (Arc::new(reconcile), Arc::new(state));
        let attempt: Attempt<K, E> = Box::new(move |key, current| {
            let (reconcile, state) = (reconcile.clone(), state.clone());
            Box::pin(async move {
                if let Some(left) = current.unmet_expectation().await? {
                    current.postpone();
                    return Ok(Action::requeue_after(left));
                }
                let action = reconcile(key, Context::new(current.clone(), state)).await.map_err(Fault::User)?;
                current.finish().await?;
                Ok(action)
            })
        });
        let assembled = Assembled { attempt, report: Box::new(|_, _| async {}.boxed()), triggers: Vec::new() };
        Self::assembled_by(Box::new(|_, _| assembled), Settings::new(name, None))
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

    /// Names a kind that reconciles will read. Its cache then starts with the manager and not at the first read, so a standby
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

    /// Delays, debounces or prioritises the reconciles that follow a change to the object, or to something that was read.
    pub fn timing(mut self, when: When) -> Self {
        self.settings.when = when;
        self
    }

    /// Chooses what follows each error of the reconciler, given how many times in a row the key has now failed. A write
    /// that lost a race is retried without asking. Of several such functions, the first that does not choose
    /// [`Retry::Backoff`] decides. To act on the object, use [`on_failure`](Self::on_failure).
    pub fn on_error(mut self, retry: impl Fn(&E, u32) -> Retry + Send + Sync + 'static) -> Self {
        self.on_error.push(Box::new(retry));
        self
    }

    /// Slows a key down to one write in each `interval`, once it has written in `rounds` reconciles that were each
    /// triggered by its last write, or by another writer's answer to it. The defaults are 128 and one second.
    ///
    /// Only the events of that loop are delayed. Raise `rounds` for a reconciler that takes more steps, one write each.
    pub fn loop_brake(mut self, rounds: NonZeroU32, interval: Duration) -> Self {
        self.settings.brake = Brake { rounds: rounds.get(), interval };
        self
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

    /// How long a reconcile may take before it is cancelled and counts as failed. The default is 5 minutes.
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
        self.settings.names.field_manager = name.into();
        self
    }

    /// Lets the server drop the fields that it does not know, instead of refusing the write, for a controller that must
    /// also work with older servers. The server's warning about each is logged. An apply is refused in any case.
    pub fn dropping_unknown_fields(mut self) -> Self {
        self.settings.names.drops_unknown_fields = true;
        self
    }

    /// Takes over from a name or field manager that this controller had in an earlier release.
    ///
    /// When it applies to an object, the fields that only the old manager still owns are removed. Children that the old
    /// manager applied are pruned as its own.
    pub fn formerly(mut self, name: &str) -> Self {
        self.settings.names.former.push(name.into());
        self
    }

    fn assembled_by(assemble: Assemble<T, S, E, K>, settings: Settings<K>) -> Self {
        Self { settings, lifecycle: Lifecycle::default(), assemble, on_error: Vec::new() }
    }

    pub(crate) fn into_runnable(
        self,
        identity: impl FnOnce(Names) -> Arc<Identity>,
        terms: impl FnOnce(Placement) -> LeaseTerms,
    ) -> (Arc<Monitor>, Runnable) {
        let Self { mut settings, lifecycle, assemble, on_error } = self;
        let Assembled { attempt, report, triggers } = assemble(lifecycle, settings.when);
        settings.triggers.splice(..0, triggers);
        let on_error: Arc<[_]> = on_error.into();
        let reconcile = move |key, reconcile: Arc<Reconcile>| {
            let on_error = on_error.clone();
            attempt(key, reconcile.clone()).map_err(move |fault| failure_of(fault, &reconcile, &on_error)).boxed()
        };
        let handler = Handler { reconcile: Box::new(reconcile), report };
        let terms = terms(settings.placement);
        start::prepare(identity(settings.names.clone()), settings, handler, &terms)
    }
}

fn hook<A, T, S, R, E, F>(call: impl Fn(A, Context<T, S>) -> F + Send + Sync + 'static) -> Hook<A, T, S, R, E>
where
    F: Future<Output = Result<R, E>> + Send + 'static,
{
    Box::new(move |argument, cx| call(argument, cx).boxed())
}
