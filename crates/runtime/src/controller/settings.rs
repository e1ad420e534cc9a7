use std::num::NonZeroUsize;
use std::time::Duration;

use super::wiring::Wiring;
use crate::context::Names;
use crate::key::Brake;
use crate::queue::{Limiter, TenantHasher, When};
use crate::{Backoff, ResourceType};

/// Gives the namespace by which a key is sharded.
pub(super) type Home<K> = Box<dyn Fn(&K) -> &str + Send + Sync>;

/// Which replicas run a controller.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Placement {
    Leader,
    Sharded,
    EveryReplica,
}

pub(super) struct Settings<K> {
    pub(super) names: Names,
    pub(super) placement: Placement,
    pub(super) home: Option<Home<K>>,
    pub(super) triggers: Vec<Wiring<K>>,
    pub(super) when: When,
    pub(super) limiter: Box<dyn Limiter>,
    pub(super) retry_limit: u32,
    pub(super) brake: Brake,
    pub(super) records_failures: bool,
    pub(super) tenant: Option<TenantHasher<K>>,
    pub(super) workers: NonZeroUsize,
    pub(super) are_workers_per_tenant: bool,
    pub(super) timeout: Duration,
    pub(super) sync_timeout: Option<Duration>,
}

impl<K> Settings<K> {
    pub(super) fn new(name: &str, resource: Option<ResourceType>) -> Self {
        Self {
            names: Names::new(name, resource),
            placement: Placement::Leader,
            home: None,
            triggers: Vec::new(),
            when: When::NOW,
            limiter: Box::new(Backoff::default()),
            retry_limit: u32::MAX,
            brake: Brake::default(),
            records_failures: true,
            tenant: None,
            workers: const { NonZeroUsize::new(5).unwrap() },
            are_workers_per_tenant: false,
            timeout: Duration::from_secs(300),
            sync_timeout: None,
        }
    }
}
