use std::num::NonZeroUsize;
use std::time::Duration;

use super::wiring::Wiring;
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
    pub(super) name: String,
    pub(super) field_manager: String,
    /// `None` if its keys are not objects.
    pub(super) resource: Option<ResourceType>,
    pub(super) placement: Placement,
    pub(super) home: Option<Home<K>>,
    pub(super) triggers: Vec<Wiring<K>>,
    pub(super) when: When,
    pub(super) limiter: Box<dyn Limiter>,
    pub(super) retry_limit: u32,
    pub(super) tenant: Option<TenantHasher<K>>,
    pub(super) workers: NonZeroUsize,
    pub(super) are_workers_per_tenant: bool,
    pub(super) timeout: Duration,
    pub(super) sync_timeout: Option<Duration>,
}

impl<K> Settings<K> {
    pub(super) fn new(name: &str, resource: Option<ResourceType>) -> Self {
        Self {
            name: name.into(),
            field_manager: name.into(),
            resource,
            placement: Placement::Leader,
            home: None,
            triggers: Vec::new(),
            when: When::NOW,
            limiter: Box::new(Backoff::default()),
            retry_limit: u32::MAX,
            tenant: None,
            workers: const { NonZeroUsize::new(5).unwrap() },
            are_workers_per_tenant: false,
            timeout: Duration::from_secs(300),
            sync_timeout: None,
        }
    }
}
