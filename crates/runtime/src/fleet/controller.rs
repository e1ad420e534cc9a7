//! Controllers whose keys are in many clusters.

use futures::{StreamExt, stream};

use super::{ClusterEvent, ClusterKey, Fleet, FleetEvent};
use crate::cluster::Kind;
use crate::controller::{ReconcileError, Trigger};
use crate::{Action, Context, Controller, Event, ResourceType, Scope};

impl<S: Send + Sync + 'static, E: ReconcileError> Controller<(), S, E, ClusterKey> {
    /// A [keyed](Self::keyed) controller whose queue takes each cluster in turn. Its context is for the manager's own
    /// cluster, and [`in_cluster`](Context::in_cluster) gives one for any other.
    ///
    /// Its number of [workers](Self::workers) is for each cluster, up to 16 clusters' worth in all. So a cluster that has
    /// frozen, or has a backlog, holds up no other.
    pub fn across<F>(
        name: &str,
        state: S,
        reconcile: impl Fn(ClusterKey, Context<(), S>) -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<Action, E>> + Send + 'static,
    {
        Self::keyed(name, state, reconcile).fair_by(|key| key.cluster().to_owned()).with_workers_for_each_tenant()
    }
}

impl Trigger<ClusterKey> {
    /// Runs the key of each object of a kind when it is first seen in a cluster. From then on the pass's own read of the
    /// object wakes it, so it should [forget](Action::forget) its key only once the object has gone.
    pub fn arrivals<T: Kind>(fleet: &Fleet) -> Self {
        let fleet = fleet.clone();
        let events = stream::once(async move {
            let scope = fleet.0.caching.lock().get(&ResourceType::of::<T>()).and_then(|caching| caching.scope.clone());
            fleet.informer::<T>(scope.unwrap_or_else(Scope::all_namespaces)).subscribe()
        });
        Self::stream(events.flatten().filter_map(async |FleetEvent { cluster, event }| match event {
            ClusterEvent::Object(Event::Added(object)) => Some(ClusterKey::new(cluster, object.key())),
            _ => None,
        }))
    }
}
