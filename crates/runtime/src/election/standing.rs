//! Who this replica is, and what it holds.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;

use super::seat::{Candidate, Terms};
use super::{Election, ElectionError};
use crate::lease_term::LeaseTerms;
use crate::share::Share;

pub(crate) struct Standing {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(super) candidate: Candidate,
    pub(super) renew_deadline: Duration,
    pub(super) retry_period: Duration,
    /// Of the Lease by which the others know that this replica is alive.
    pub(super) member_name: String,
    pub(crate) lead: LeaseTerms,
    pub(crate) shards: LeaseTerms,
    pub(crate) share: Option<Share>,
    /// As last seen.
    pub(crate) leader: Mutex<Option<String>>,
    pub(crate) replicas: AtomicUsize,
    /// Renewals that had to read the Lease first.
    pub(crate) slow_renewals: Counter,
}

/// What one of an election's Leases stands for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Role {
    Lead,
    Member,
    Shard(usize),
}

impl Standing {
    pub(crate) fn new(mut election: Election, name: &str, namespace: &str) -> Result<Arc<Self>, ElectionError> {
        let name = election.name.get_or_insert_with(|| name.into()).clone();
        let namespace = election.namespace.get_or_insert_with(|| namespace.into()).clone();
        election.check()?;
        let Election { lease_duration, renew_deadline, retry_period, shards, agreement, .. } = election;

        let unique = format!("{:016x}", crate::hash::unique_number());
        let whole_seconds = |duration: Duration| duration.as_secs() + u64::from(duration.subsec_nanos() > 0);
        let count = shards.map_or(0, usize::from);
        let candidate = Candidate {
            identity: format!("{}_{unique}", gethostname::gethostname().to_string_lossy()),
            // Go sees no change in renewals within one second, and so may start counting that much early.
            lease_seconds: whole_seconds(lease_duration).max(whole_seconds(renew_deadline) + 1),
            terms: Terms { shards: count, agreement },
        };
        Ok(Arc::new(Self {
            member_name: format!("{name}-replica-{unique}"),
            lead: LeaseTerms::vacant([format!("{namespace}/{name}")]),
            shards: LeaseTerms::vacant((0..count).map(|shard| format!("{namespace}/{name}-shard-{shard}"))),
            share: shards.map(Share::none_of),
            leader: Mutex::default(),
            replicas: AtomicUsize::new(0),
            slow_renewals: Counter::default(),
            namespace,
            name,
            candidate,
            renew_deadline,
            retry_period,
        }))
    }

    pub(crate) fn identity(&self) -> &str {
        &self.candidate.identity
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.candidate.terms.shards
    }

    /// `why` follows the name of each Lease.
    pub(crate) fn abandon(&self, why: &str) {
        [&self.lead, &self.shards].into_iter().for_each(|terms| terms.end_all(why));
    }

    pub(super) fn lease_duration(&self) -> Duration {
        Duration::from_secs(self.candidate.lease_seconds)
    }

    /// Two attempts fit between a renewal and the deadline that the one before it set.
    pub(super) fn renewal_timeout(&self) -> Duration {
        (self.renew_deadline - self.retry_period) / 2
    }

    pub(super) fn lease_name(&self, role: Role) -> String {
        match role {
            Role::Lead => self.name.clone(),
            Role::Member => self.member_name.clone(),
            Role::Shard(shard) => format!("{}-shard-{shard}", self.name),
        }
    }

    /// `None` if the Lease is not of this election.
    pub(super) fn role_of(&self, lease: &str) -> Option<Role> {
        let suffix = lease.strip_prefix(&self.name)?;
        let is_unique = |text: &str| text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        let role = match suffix.strip_prefix("-replica-") {
            Some(unique) => return is_unique(unique).then_some(Role::Member),
            None if suffix.is_empty() => Role::Lead,
            None => Role::Shard(suffix.strip_prefix("-shard-")?.parse().ok()?),
        };
        (self.lease_name(role) == lease).then_some(role)
    }
}
