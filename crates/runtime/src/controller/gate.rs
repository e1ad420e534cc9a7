//! Which of a controller's keys may be worked on at the moment.

use std::sync::Arc;

use parking_lot::RwLock;

use super::settings::Home;
use crate::context::LeaseScope;
use crate::lease_term::LeaseTerm;
use crate::share::Share;

pub(super) struct Gate<K> {
    sharding: Option<(Share, Home<K>)>,
    /// For each shard, or for all keys at once, the last lease term whose caches were brought up to date.
    admitted: RwLock<Vec<Option<Arc<LeaseTerm>>>>,
}

impl<K> Gate<K> {
    pub(super) fn new(sharding: Option<(Share, Home<K>)>) -> Self {
        Self { sharding, admitted: RwLock::default() }
    }

    pub(super) fn place(&self, key: &K) -> usize {
        self.sharding.as_ref().map_or(0, |(share, home)| share.shard_of(home(key)))
    }

    pub(super) fn term(&self, key: &K) -> Option<Arc<LeaseTerm>> {
        let place = self.place(key);
        self.admitted.read().get(place)?.clone().filter(|term| term.is_open())
    }

    pub(super) fn lease_scope(&self, key: &K, term: Arc<LeaseTerm>) -> LeaseScope {
        LeaseScope { term, shard_namespace: self.sharding.as_ref().map(|(_, home)| home(key).into()) }
    }

    /// The lease terms that have begun and are not admitted yet, with their places.
    pub(super) fn newcomers(&self, terms: &[Arc<LeaseTerm>]) -> Vec<(usize, Arc<LeaseTerm>)> {
        let admitted = self.admitted.read();
        let is_new = |(place, term): &(usize, Arc<LeaseTerm>)| {
            let last = admitted.get(*place).and_then(Option::as_ref);
            term.is_open() && last.is_none_or(|last| !Arc::ptr_eq(last, term))
        };
        terms.iter().cloned().enumerate().filter(is_new).collect()
    }

    pub(super) fn admit(&self, place: usize, term: Arc<LeaseTerm>) {
        let mut admitted = self.admitted.write();
        let len = admitted.len().max(place + 1);
        admitted.resize(len, None);
        admitted[place] = Some(term);
    }

    pub(super) fn is_open(&self) -> bool {
        self.admitted.read().iter().flatten().any(|term| term.is_open())
    }
}
