use std::sync::{Arc, Once, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Informer;
use super::feed::Feed;
use super::shared::{Shared, parts};
use super::state::Health;
use crate::cache::{DecodedCache, Origin};
use crate::reflector::Reflector;
use crate::source::Source;
use crate::{ResourceType, Scope};

/// Gives out informers for one cluster: one watch for each resource and scope, whatever types its readers use.
///
/// An informer begins to watch when the factory is [started](Self::start), or sooner if something waits for it. It
/// stops when its last handle, index and subscription are dropped. Clones of the factory are the same factory.
#[derive(Clone)]
pub struct Informers(Arc<Factory>);

struct Factory {
    source: Arc<dyn Source>,
    decoded: Arc<DecodedCache>,
    stop: CancellationToken,
    registry: Mutex<Registry>,
}

#[derive(Default)]
struct Registry {
    watches: HashMap<(ResourceType, Scope), Weak<Watch>>,
    started: bool,
}

/// An informer, as its handles own it. Its tasks hold only the shared part, so they do not keep it alive.
pub(super) struct Watch {
    pub(super) shared: Arc<Shared>,
    source: Arc<dyn Source>,
    started: Once,
    stop: DropGuard,
}

impl Informers {
    /// Takes a [`kube::Client`], or any other source of lists and watches.
    pub fn new(source: impl Source) -> Self {
        let (source, decoded) = (Arc::new(source), Arc::new(DecodedCache::new()));
        Self(Arc::new(Factory { source, decoded, stop: CancellationToken::new(), registry: Mutex::default() }))
    }

    /// The informer for a `k8s-openapi` or `#[derive(CustomResource)]` type.
    pub fn get<T: kube::Resource<DynamicType = (), Scope: 'static>>(&self, scope: Scope) -> Informer<T> {
        self.get_as(ResourceType::of::<T>(), scope)
    }

    /// The informer for a resource, with objects that decode to any serde type: a `DynamicObject`, or a slim view.
    pub fn get_as<T>(&self, resource: ResourceType, mut scope: Scope) -> Informer<T> {
        if !resource.is_namespaced() {
            scope.namespaces = None;
        }
        let mut registry = self.0.registry.lock();
        let identity = (resource, scope);
        let watch = registry.watches.get(&identity).and_then(Weak::upgrade).unwrap_or_else(|| {
            let watch = Arc::new(self.0.watch(identity.clone()));
            registry.watches.retain(|_, watch| watch.strong_count() > 0);
            registry.watches.insert(identity, Arc::downgrade(&watch));
            watch
        });
        if registry.started {
            watch.start();
        }
        Informer::new(watch)
    }

    /// Starts every informer, and from now on starts new ones at once. Calling it again does nothing.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn start(&self) {
        let mut registry = self.0.registry.lock();
        registry.started = true;
        registry.watches.values().filter_map(Weak::upgrade).for_each(|watch| watch.start());
    }

    /// Ends every watch for good. Subscriptions end after the events that they already have.
    pub fn stop(&self) {
        self.0.stop.cancel();
        let watches: Vec<_> = self.0.registry.lock().watches.values().filter_map(Weak::upgrade).collect();
        watches.iter().for_each(|watch| watch.shared.update_health(Health::stop));
    }
}

impl Factory {
    fn watch(&self, (resource, scope): (ResourceType, Scope)) -> Watch {
        let shared = Arc::new(Shared::new(Origin::new(resource, &self.decoded), scope));
        if self.stop.is_cancelled() {
            shared.update_health(Health::stop);
        }
        Watch { shared, source: self.source.clone(), started: Once::new(), stop: self.stop.child_token().drop_guard() }
    }
}

impl Watch {
    pub(super) fn start(&self) {
        self.started.call_once(|| {
            for part in parts(&self.shared.scope) {
                let Shared { origin, scope, .. } = &*self.shared;
                let feed = Feed::new(self.shared.clone(), part.clone());
                let reflector = Reflector::new(self.source.clone(), origin.resource.clone(), part, scope, feed);
                let (stop, ending) = (self.stop.token().clone(), StopOnDrop(self.shared.clone()));
                tokio::spawn(async move {
                    let _ending = ending;
                    stop.run_until_cancelled(reflector.run()).await;
                });
            }
        });
    }
}

/// However a reflector's task ends, by a source's panic or with its runtime, the informer must not look live.
struct StopOnDrop(Arc<Shared>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.update_health(Health::stop);
    }
}
