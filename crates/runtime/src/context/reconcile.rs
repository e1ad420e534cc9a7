//! One attempt to reconcile one key: what it may do, and what it has done so far.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::applied::ApplyCall;
use super::identity::Identity;
use super::prune::Prune;
use super::trail::{Notes, Trail};
use super::{Name, Retained};
use crate::cluster::{Address, Cache, Cluster, Error, Result, WeakError};
use crate::events::Recorder;
use crate::hash::HashSet;
use crate::hash::stable_hash;
use crate::key::{Brake, Ending, Key, Started, Step};
use crate::lease_term::LeaseTerm;
use crate::queue::{Priority, When};
use crate::{Object, ResourceType};

/// How soon a reconcile is repeated if it has read an object that no watch covers.
const POLL_INTERVAL: Duration = Duration::from_secs(60);

/// The lease term and shard under which a reconcile may write.
#[derive(Clone)]
pub(crate) struct LeaseScope {
    pub(crate) term: Arc<LeaseTerm>,
    /// The namespace of its key, if the Lease is that of a shard.
    pub(crate) shard_namespace: Option<String>,
}

/// A key's record of its applies, apart from the key.
#[derive(Default)]
pub(crate) struct Applies(crate::hash::HashMap<u64, (super::applied::Applied, u64)>);

/// A reconcile's access to one cluster. Those to the clusters of a fleet share its [`Calls`].
pub(crate) struct Reconcile {
    pub(crate) controller: Arc<Identity>,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) recorder: Recorder,
    pub(crate) retained: Arc<Retained>,
    pub(super) number: u64,
    pub(super) lease: LeaseScope,
    /// The reconciled object, as it was read or as this reconcile's writes left it. `None` if the key is not an object's.
    pub(super) object: Mutex<Option<Object<()>>>,
    pub(super) calls: Arc<Mutex<Calls>>,
    /// Signalled by a read that must wait for a cache.
    pub(crate) needs_cache: Arc<Notify>,
}

#[derive(Default)]
pub(super) struct Calls {
    pub(super) stage: Stage,
    /// `None` if there is no inspector.
    trail: Option<Trail>,
    /// The objects that some call has named, which a prune must spare.
    named: HashSet<u64>,
    /// Those named since the reconcile ended, as by its operation.
    pub(super) named_later: HashSet<u64>,
    /// The kinds that it has listed, each as a [`kind_id`].
    pub(super) listed_kinds: BTreeSet<u64>,
    /// The kinds of which its applies have made or changed a child.
    pub(super) changed_child_kinds: BTreeSet<u64>,
    /// The keys in `applies` of the children that a list is to spare from later prunes.
    pub(super) applied_while_missing: BTreeSet<u64>,
    /// Cancelled when the reconcile ends, if an operation waits for that.
    pub(super) ended: Option<CancellationToken>,
    /// By object and subresource, in the order of the calls.
    pub(super) applies: BTreeMap<u64, Vec<ApplyCall>>,
    pub(super) prunes: Vec<Prune>,
    pub(super) caches_read: Vec<Arc<Cache>>,
    errors: Vec<WeakError>,
    pub(super) awaits_operation: bool,
    /// Whether the user's function was not called, so that the key's earlier reads still stand.
    pub(super) is_postponed: bool,
    pub(super) needs_polling: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Stage {
    /// The reconciler is running, and [`Reconcile::finish`] follows if it succeeds.
    Running,
    /// The reconciler has failed, and the hooks are being told.
    Failed,
    /// No reconciler is running, as for the context that an operation has kept. Each call stands alone.
    #[default]
    Detached,
}

impl Reconcile {
    pub(crate) fn begin(
        controller: Arc<Identity>,
        retained: Arc<Retained>,
        lease: LeaseScope,
        started: &Started,
        is_inspected: bool,
    ) -> Arc<Self> {
        retained.begin(started.number);
        let calls = Calls { stage: Stage::Running, trail: is_inspected.then(Trail::default), ..Calls::default() };
        Arc::new(Self {
            cluster: controller.cluster.clone(),
            recorder: controller.recorder.during(lease.term.clone()),
            controller,
            retained,
            number: started.number,
            lease,
            object: Mutex::default(),
            calls: Arc::new(Mutex::new(calls)),
            needs_cache: Arc::default(),
        })
    }

    /// One that belongs to no controller's queue, so that its reads trigger nothing.
    pub(crate) fn standalone(controller: Arc<Identity>, term: Arc<LeaseTerm>) -> Arc<Self> {
        let key = Arc::new(Key::new(Brake::default(), When::NOW, |_| ()));
        let started = key.state().begin(Priority::Normal, Instant::now());
        key.state().end(Ending::Cancelled, Instant::now());
        let lease = LeaseScope { term, shard_namespace: None };
        Self::begin(controller, Arc::new(Retained::new(key)), lease, &started, false)
    }

    /// Exchanges the record of applies, which is how one standalone reconcile hands it to the next.
    pub(crate) fn swap_applies(&self, applies: &mut Applies) {
        let mut retained = self.retained.lock();
        std::mem::swap(&mut retained.applied, &mut applies.0);
        retained.applied.values_mut().for_each(|(_, used)| *used = self.number.wrapping_sub(1));
    }

    pub(crate) fn key(&self) -> &Arc<Key> {
        &self.retained.key
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.controller.cluster.terms.is_dry_run
    }

    /// Takes the steps that the key's state asks for. Gives a delay if the user's code must not be called yet.
    pub(crate) async fn prepare(&self) -> Result<Option<Duration>> {
        loop {
            let step = self.key().state().next_step(self.cluster.id, Instant::now());
            match step {
                Step::AwaitWritesBefore(fence) => self.key().wait_for_writes(|number| number < fence).await,
                Step::Settle(address) => _ = self.settle(&address).await?,
                Step::Postpone(delay) => return Ok(Some(delay)),
                Step::Run => return Ok(None),
            }
        }
    }

    /// Notes that the user's function is not called this time.
    pub(crate) fn postpone(&self) {
        self.calls.lock().is_postponed = true;
    }

    /// Removes what the reconciler, which has just succeeded, no longer asks for. One that waits for an operation has not
    /// said yet what it wants.
    pub(crate) async fn finish(self: &Arc<Self>) -> Result<()> {
        if self.is_waiting() {
            self.resend_overridden_applies();
            return Ok(());
        }
        self.retire_field_managers().await?;
        self.remove_annotations().await?;
        self.remove_dropped_conditions().await?;
        self.run_prunes().await
    }

    pub(crate) fn mark_failed(&self) {
        self.resend_overridden_applies();
        self.calls.lock().stage = Stage::Failed;
    }

    pub(crate) fn detach(&self) {
        let mut calls = self.calls.lock();
        calls.stage = Stage::Detached;
        calls.applies.clear();
        calls.ended.take().inspect(CancellationToken::cancel);
    }

    /// Waits for any writes that a cancelled reconcile has left in flight, so that the next one sees them.
    pub(crate) async fn end(&self, has_succeeded: bool) -> Trail {
        self.detach();
        self.key().wait_for_writes(|number| number == self.number).await;
        if has_succeeded && !self.calls.lock().is_postponed {
            self.retained.release_unused();
        }
        self.calls.lock().trail.take().unwrap_or_default()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        let calls = self.calls.lock();
        calls.awaits_operation || calls.is_postponed
    }

    pub(crate) fn poll_interval(&self) -> Option<Duration> {
        self.calls.lock().needs_polling.then_some(POLL_INTERVAL)
    }

    /// Notes the error of a write, so that the reconciler's own error can be traced to it.
    pub(super) fn remember(&self, error: &Error) {
        let errors = &mut self.calls.lock().errors;
        errors.retain(|earlier| earlier.upgrade().is_some());
        errors.push(error.downgrade());
    }

    /// Once the reconciler has returned, only its error can still hold the error of one of its writes.
    pub(crate) fn returned_write_error(&self) -> Option<Error> {
        self.calls.lock().errors.iter().rev().find_map(WeakError::upgrade)
    }

    pub(crate) fn set_object(&self, object: Object<()>) {
        *self.object.lock() = Some(object);
    }

    pub(crate) fn object(&self) -> Object<()> {
        self.try_object().expect("a context whose type names a kind has an object")
    }

    pub(crate) fn try_object(&self) -> Option<Object<()>> {
        self.object.lock().clone()
    }

    /// The reconciled object, if it is at this address in any API version.
    pub(super) fn object_at(&self, Address { resource, key }: &Address) -> Option<Object<()>> {
        self.try_object().filter(|object| {
            (object.name(), object.namespace()) == (key.name(), key.namespace())
                && object.resource().is_same_as(resource)
        })
    }

    /// A name without a namespace is in that of the reconciled object. The object counts as [named](Self::name).
    pub(super) fn locate(&self, verb: &str, resource: ResourceType, name: Name<'_>) -> Result<Address> {
        let object = self.try_object();
        let namespace = name.namespace.or(object.as_ref().map(Object::namespace)).unwrap_or_default();
        if namespace.is_empty() && resource.is_namespaced() {
            let why = "namespace required: no namespace was given, and the reconciled object has none";
            return Err(Error::invalid(format_args!("{verb} {resource} {:?}", name.name), why));
        }
        let address = Address::new(resource, namespace, name.name);
        self.name(&address);
        Ok(address)
    }

    /// Keeps an object from being pruned by this reconcile.
    pub(super) fn name(&self, address: &Address) {
        self.calls.lock().name(id_of(address));
    }

    pub(super) fn has_named(&self, address: &Address) -> bool {
        self.calls.lock().named.contains(&id_of(address))
    }

    pub(super) fn has_listed(&self, resource: &ResourceType) -> bool {
        self.calls.lock().listed_kinds.contains(&kind_id(&resource.api().plural))
    }

    pub(super) fn note_read(&self, note: impl FnOnce() -> (String, String)) {
        self.add_note(|trail| &mut trail.reads, note);
    }

    pub(super) fn note_write(&self, note: impl FnOnce() -> (String, String)) {
        self.add_note(|trail| &mut trail.writes, note);
    }

    fn add_note(&self, notes: fn(&mut Trail) -> &mut Notes, note: impl FnOnce() -> (String, String)) {
        if let Some(trail) = &mut self.calls.lock().trail {
            notes(trail).add(note);
        }
    }
}

impl Calls {
    pub(super) fn name(&mut self, id: u64) {
        self.named.insert(id);
        self.named_later.extend((self.stage == Stage::Detached).then_some(id));
    }
}

pub(super) fn id_of(Address { resource, key }: &Address) -> u64 {
    object_id(&resource.api().plural, key.namespace(), key.name())
}

/// The same at every API version. Two objects that share an id only spare each other from a prune.
pub(super) fn object_id(plural: &str, namespace: &str, name: &str) -> u64 {
    stable_hash((plural, namespace, name))
}

/// The same at every API version. Two kinds that share an id only spare more children from a prune.
pub(super) fn kind_id(plural: &str) -> u64 {
    stable_hash(plural)
}
