//! Many clusters, which join, change and leave at run time.
//!
//! A [`Fleet`] is the set. Fill it [by hand](Fleet::insert), from [contexts](Fleet::insert_contexts), or have a manager
//! keep it in step with [Secrets](Fleet::follow_secrets) or [ClusterProfiles](Fleet::follow_cluster_profiles). Read it
//! through a [`FleetInformer`], or from a controller:
//!
//! ```no_run
//! # use k8s_openapi::api::core::v1::ConfigMap;
//! use kube_lookout::controller::Trigger;
//! use kube_lookout::fleet::{ClusterKey, Fleet};
//! use kube_lookout::{Action, Context, Controller, Manager};
//!
//! async fn reconcile(key: ClusterKey, cx: Context<(), Fleet>) -> anyhow::Result<Action> {
//!     let Some(there) = cx.in_cluster(cx.state(), key.cluster()).await? else { return Ok(Action::forget()) };
//!     let Some(map) = there.get::<ConfigMap>(key.object()).await? else { return Ok(Action::forget()) };
//!     println!("{key} has {:?}", map.data);
//!     Ok(Action::done())
//! }
//!
//! # async fn example() -> anyhow::Result<()> {
//! let (manager, fleet) = (Manager::builder("auditor").build().await?, Fleet::new());
//! fleet.follow_cluster_profiles(&manager);
//! manager.add(Controller::across("maps", fleet.clone(), reconcile).trigger(Trigger::arrivals::<ConfigMap>(&fleet)));
//! manager.run().await?;
//! # Ok(()) }
//! ```
//!
//! Each cluster has its own connections, caches and workers, so one that freezes delays no other. One that cannot be reached
//! never looks empty: a read gives its last known state, or fails.

mod controller;
mod informer;
mod key;
mod profile;
mod sources;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock, Weak};

use futures::{Stream, StreamExt, stream};
use parking_lot::Mutex;

pub use self::informer::{ClusterEvent, FleetEvent, FleetInformer, FleetReadError};
pub use self::key::ClusterKey;
pub use self::profile::ClusterProfile;
pub use self::sources::Enrolment;
use crate::cache::DecodedCache;
use crate::client::{Connect, ConnectError};
use crate::cluster::{Caching, Cluster, KeyEvent, Kind, Reader, Terms};
use crate::events::Recorder;
use crate::{Informers, ResourceType, Scope, watch};

/// Clusters by name. Clones are the same fleet.
#[derive(Clone, Default)]
pub struct Fleet(Arc<Shared>);

#[derive(Default)]
struct Shared {
    members: watch::Sender<Members>,
    caching: Mutex<crate::hash::HashMap<ResourceType, Caching>>,
    /// One budget, however many clusters there are. It is the manager's, if one was followed before any joined.
    decoded: OnceLock<Arc<DecodedCache>>,
    /// What each fleet informer watches, so that a newcomer is watched from the moment it joins.
    watches: Mutex<Vec<Weak<informer::Watch>>>,
    /// The keys that have asked for each name, by their addresses.
    askers: Mutex<HashMap<String, Askers>>,
}

type Askers = HashMap<usize, Weak<dyn Reader>>;
type Members = BTreeMap<Arc<str>, Arc<Member>>;

/// One cluster, until it leaves or is repointed.
pub(crate) struct Member {
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) recorder: Recorder,
}

impl Fleet {
    /// It has no clusters.
    pub fn new() -> Self {
        Self::default()
    }

    /// How one kind is cached in the clusters that join from now on. The default is all of it.
    #[must_use]
    pub fn cache<T: Kind>(self, caching: impl Into<Caching>) -> Self {
        self.0.caching.lock().insert(ResourceType::of::<T>(), caching.into());
        self
    }

    /// Adds a cluster, in place of any that has its name. No request is made until something reads it.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn insert(&self, name: &str, client: kube::Client) {
        let caching = self.0.caching.lock().clone();
        let terms = Terms { default_scope: Scope::all_namespaces(), caching, share: None, is_dry_run: false };
        let informers = Informers::sharing(client.clone(), self.0.decoded.get_or_init(Arc::default).clone());
        let cluster = Arc::new(Cluster::new(client.clone(), informers, terms));
        self.replace(name, Some(&Arc::new(Member { cluster, recorder: Recorder::new(client, "fleet") })));
    }

    /// Adds contexts of a kubeconfig, each under its own name. If any cannot be used, it adds none.
    pub async fn insert_contexts(
        &self,
        kubeconfig: &Connect,
        contexts: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), ConnectError> {
        let mut clients = Vec::new();
        for name in Vec::from_iter(contexts.into_iter().map(Into::into)) {
            clients.push((kubeconfig.clone().context(&name).connect().await?, name));
        }
        clients.into_iter().for_each(|(client, name)| self.insert(&name, client));
        Ok(())
    }

    /// Ends a cluster's watches. Its caches and connections go as soon as no pass or subscriber is still using them.
    pub fn remove(&self, name: &str) {
        self.replace(name, None);
    }

    /// The clusters now, in order.
    pub fn names(&self) -> Vec<String> {
        self.0.members.borrow().keys().map(ToString::to_string).collect()
    }

    /// The client of a cluster. Its connections stay open for as long as you keep it.
    pub fn client(&self, name: &str) -> Option<kube::Client> {
        Some(self.member(name)?.cluster.server.client.clone())
    }

    /// Names each cluster that there is, and then each that joins or is repointed.
    pub fn joins(&self) -> impl Stream<Item = String> + Send + use<> {
        self.newcomers().map(|(name, _)| name.to_string())
    }

    fn newcomers(&self) -> impl Stream<Item = (Arc<str>, Arc<Member>)> + Send + use<> {
        let mut members = self.0.members.subscribe();
        members.mark_changed();
        let batches = stream::unfold((members, BTreeMap::<_, Weak<Member>>::new()), async |(mut members, seen)| {
            members.changed().await.ok()?;
            let now = members.borrow_and_update().clone();
            let is_new = |(name, member): &(Arc<str>, Arc<Member>)| {
                seen.get(name).is_none_or(|it| it.as_ptr() != Arc::as_ptr(member))
            };
            let new = Vec::from_iter(now.clone().into_iter().filter(is_new));
            Some((new, (members, now.into_iter().map(|(name, member)| (name, Arc::downgrade(&member))).collect())))
        });
        batches.flat_map(stream::iter)
    }

    fn replace(&self, name: &str, new: Option<&Arc<Member>>) {
        let (mut watches, mut old) = (self.0.watches.lock(), None);
        watches.retain(|watch| watch.upgrade().inspect(|watch| watch.follow(name, new.map(Arc::as_ref))).is_some());
        self.0.members.send_modify(|members| {
            old = match new {
                Some(new) => members.insert(name.into(), new.clone()),
                None => members.remove(name),
            }
        });
        drop(watches);
        match (&old, &new) {
            (None, None) => return,
            (None, Some(_)) => tracing::info!(cluster = name, "a cluster has joined"),
            (Some(_), Some(_)) => tracing::info!(cluster = name, "a cluster has been repointed"),
            (Some(_), None) => tracing::info!(cluster = name, "a cluster has left"),
        }
        old.inspect(|old| old.cluster.informers.stop());
        let askers = self.0.askers.lock().remove(name).unwrap_or_default();
        askers
            .values()
            .filter_map(Weak::upgrade)
            .for_each(|key| key.notify(KeyEvent::Other("its cluster joined, changed or left")));
    }

    fn member(&self, name: &str) -> Option<Arc<Member>> {
        self.0.members.borrow().get(name).cloned()
    }

    /// The key is woken when the answer changes.
    pub(crate) fn member_for(&self, name: &str, key: &Arc<dyn Reader>) -> Option<Arc<Member>> {
        let mut askers = self.0.askers.lock();
        if askers.len() == askers.capacity() {
            askers.retain(|_, keys| keys.values().any(|key| key.strong_count() > 0));
        }
        let keys = askers.entry(name.into()).or_default();
        if keys.len() == keys.capacity() {
            keys.retain(|_, key| key.strong_count() > 0);
            keys.reserve(keys.len());
        }
        keys.insert(Arc::as_ptr(key).addr(), Arc::downgrade(key));
        drop(askers);
        self.member(name)
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        self.members.borrow().values().for_each(|member| member.cluster.informers.stop());
    }
}
