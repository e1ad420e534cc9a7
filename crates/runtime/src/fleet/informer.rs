//! One informer in each cluster, behind one handle.

use std::collections::{BTreeMap, HashMap};
use std::marker::PhantomData;
use std::sync::Arc;

use futures::channel::oneshot;
use futures::{Stream, StreamExt, stream};
use parking_lot::RwLock;

use super::{Fleet, Member};
use crate::cluster::Kind;
use crate::informer::{Failure, ReadError, State};
use crate::{Event, Informer, Object, Query, ResourceType, Scope};

/// Watches one resource in every cluster of a fleet. See [`Fleet::informer`].
pub struct FleetInformer<T> {
    fleet: Fleet,
    watch: Arc<Watch>,
    decodes_to: PhantomData<fn() -> T>,
}

pub(super) struct Watch {
    resource: ResourceType,
    scope: Scope,
    informers: RwLock<BTreeMap<String, Informer<()>>>,
}

/// News from one cluster.
#[derive(Debug)]
#[non_exhaustive]
pub struct FleetEvent<T> {
    /// The cluster's name.
    pub cluster: Arc<str>,
    /// What has happened there.
    pub event: ClusterEvent<T>,
}

/// What a subscriber is told of one cluster. Only `Object` tells of a deletion.
#[derive(Debug)]
#[non_exhaustive]
pub enum ClusterEvent<T> {
    /// An object was added, updated, deleted or resynced.
    Object(Event<T>),
    /// The subscriber has been told of every object, and changes are arriving. It comes again after each `Unavailable`.
    Available,
    /// The cluster cannot be watched. What is known of it stays, and it is tried again.
    Unavailable(Failure),
    /// It was removed or repointed, with these as its last known objects. If it is back, they are told of afresh.
    Left(Vec<Object<T>>),
}

/// Why a cluster's cache cannot be read. Its objects are then unknown, not absent.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum FleetReadError {
    /// The fleet has no cluster of this name.
    #[error("there is no cluster {0:?}")]
    NoSuchCluster(String),
    /// It has not synced, or does not cover the namespace.
    #[error(transparent)]
    Read(#[from] ReadError),
}

impl Fleet {
    /// Begins to watch a kind in each cluster that is in the fleet, or joins it. Watches are shared with other fleet informers,
    /// and with controllers, that have the same scope.
    ///
    /// # Panics
    /// Outside a Tokio runtime, if the fleet has a cluster.
    pub fn informer<T: Kind>(&self, scope: Scope) -> FleetInformer<T> {
        self.informer_as(ResourceType::of::<T>(), if T::metadata_api() { scope.metadata_only() } else { scope })
    }

    /// Like [`informer`](Self::informer), for a resource that has no Rust type. `T` is any view of it.
    pub fn informer_as<T>(&self, resource: ResourceType, scope: Scope) -> FleetInformer<T> {
        let watch = Arc::new(Watch { resource, scope, informers: RwLock::default() });
        let mut watches = self.0.watches.lock();
        self.0.members.borrow().iter().for_each(|(name, member)| watch.follow(name, Some(member)));
        watches.push(Arc::downgrade(&watch));
        FleetInformer { fleet: self.clone(), watch, decodes_to: PhantomData }
    }
}

impl Watch {
    pub(super) fn follow(&self, name: &str, member: Option<&Member>) {
        let mut informers = self.informers.write();
        informers.remove(name);
        informers.extend(member.map(|member| (name.into(), self.within(member))));
    }

    fn within<T>(&self, member: &Member) -> Informer<T> {
        let informer = member.cluster.informers.get_as(self.resource.clone(), self.scope.clone());
        informer.start();
        informer
    }
}

impl<T: 'static> FleetInformer<T> {
    /// The informer of one cluster, for its lookups, indexes, events and state. It stops when the cluster leaves.
    pub fn cluster(&self, name: &str) -> Result<Informer<T>, FleetReadError> {
        self.watch
            .informers
            .read()
            .get(name)
            .map(Informer::cast)
            .ok_or_else(|| FleetReadError::NoSuchCluster(name.into()))
    }

    /// How far each cluster's cache can be trusted.
    pub fn states(&self) -> BTreeMap<String, State> {
        self.each(|informer| informer.state())
    }

    /// Looks for an object in every cluster.
    pub fn get(&self, namespace: &str, name: &str) -> BTreeMap<String, Result<Option<Object<T>>, ReadError>> {
        self.each(|informer| informer.get(namespace, name))
    }

    /// Runs a query in every cluster.
    pub fn list(&self, query: &Query) -> BTreeMap<String, Result<Vec<Object<T>>, ReadError>> {
        self.each(|informer| informer.list(query))
    }

    /// Gives the objects that there are, and then every change, of each cluster in order. It does not end.
    pub fn subscribe(&self) -> impl Stream<Item = FleetEvent<T>> + Send + Unpin + use<T> {
        let (this, mut endings) = (self.clone(), HashMap::<_, oneshot::Receiver<()>>::new());
        let of_member = move |(cluster, member): (Arc<str>, Arc<Member>)| {
            let (informer, (running, ended)) = (this.watch.within::<T>(&member), oneshot::channel());
            endings.retain(|_, ended| ended.try_recv().is_ok());
            // All that a predecessor has to say comes first.
            let predecessor = endings.insert(cluster.clone(), ended);
            let events = stream::once(async move {
                _ = futures::future::OptionFuture::from(predecessor).await;
                events_of(informer)
            });
            let labelled = move |event| {
                let _until_the_end = &running;
                FleetEvent { cluster: cluster.clone(), event }
            };
            events.flatten().map(labelled).boxed()
        };
        self.fleet.newcomers().map(of_member).boxed().flatten_unordered(None)
    }

    fn each<R>(&self, read: impl Fn(Informer<T>) -> R) -> BTreeMap<String, R> {
        let informers = self.watch.informers.read().clone();
        informers.into_iter().map(|(name, informer)| (name, read(informer.cast()))).collect()
    }
}

fn events_of<T: 'static>(informer: Informer<T>) -> impl Stream<Item = ClusterEvent<T>> + Send {
    // A subscription says nothing before its first sync.
    let mut states = informer.shared().state.subscribe();
    let first_failure = stream::once(async move {
        let state = states.wait_for(|state| !matches!(state, State::Syncing { failure: None })).await.ok()?.clone();
        state.failure().filter(|_| !matches!(state, State::Stale { .. })).cloned()
    });
    let changes = informer.subscribe().map(|event| match event {
        Event::Synced { .. } | Event::Live => ClusterEvent::Available,
        Event::Stale(failure) => ClusterEvent::Unavailable(failure),
        event => ClusterEvent::Object(event),
    });
    let last = stream::once(async move { ClusterEvent::Left(informer.cached()) });
    first_failure.filter_map(async |failure| failure.map(ClusterEvent::Unavailable)).chain(changes).chain(last)
}

impl<T> Clone for FleetInformer<T> {
    fn clone(&self) -> Self {
        Self { fleet: self.fleet.clone(), watch: self.watch.clone(), decodes_to: PhantomData }
    }
}
