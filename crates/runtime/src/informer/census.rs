use std::time::Duration;

use prometheus_client::metrics::histogram::Histogram;

use super::shared::Shared;
use super::{Lag, State};
use crate::{ObjectKey, ResourceType, Scope};

const UNFIT_EXAMPLES: usize = 10;

/// The state and size of an informer at one moment.
pub(crate) struct Census {
    pub(crate) resource: ResourceType,
    pub(crate) scope: Scope,
    pub(crate) state: State,
    pub(crate) failing_for: Duration,
    pub(crate) objects: usize,
    /// Of its entries, without tables, indexes and the dictionary.
    pub(crate) bytes: usize,
    pub(crate) unfit: usize,
    pub(crate) unfit_examples: Vec<ObjectKey>,
    pub(crate) version: Option<u128>,
    /// One for each subscriber.
    pub(crate) lags: Vec<Lag>,
    pub(crate) latency: Histogram,
}

impl Census {
    pub(super) fn of(shared: &Shared) -> Self {
        let mut census = Self {
            resource: shared.origin.resource.clone(),
            scope: shared.scope.clone(),
            state: shared.state.borrow().clone(),
            failing_for: Duration::ZERO,
            objects: 0,
            bytes: 0,
            unfit: 0,
            unfit_examples: Vec::new(),
            version: None,
            lags: Vec::new(),
            latency: shared.latency.clone(),
        };
        census.failing_for = shared.failing_since().map(|since| since.elapsed()).unwrap_or_default();
        census.lags = shared.lags();
        let store = shared.store.read();
        let namespaces = store.listed_namespaces().chain([""]);
        census.version = namespaces.filter_map(|namespace| store.progress(namespace)?.version).max();
        census.objects = store.len();
        for entry in store.entries() {
            census.bytes += entry.bytes();
            if entry.is_unfit() {
                census.unfit += 1;
                census.unfit_examples.extend((census.unfit <= UNFIT_EXAMPLES).then(|| entry.key()));
            }
        }
        census
    }

    pub(crate) fn waiting_events(&self) -> usize {
        self.lags.iter().map(|lag| lag.events).sum()
    }

    pub(crate) fn longest_lag(&self) -> Duration {
        self.lags.iter().map(|lag| lag.time).max().unwrap_or_default()
    }
}
