//! Leader election and sharding, by Leases that Go's client can contend for too.
//!
//! A replica acts only while it is sure of its Lease: until the renew deadline has passed since it *sent* its last
//! successful renewal. From then on its passes are cancelled, and no write begins. A leader that comes to that ends its
//! manager with an error; a replica that loses a shard only drops it.
//!
//! A Lease cannot fence a request that the server has already been sent, a thread that blocks, or anything outside the
//! cluster. It also assumes that clocks run at nearly the same rate, and do not stop while a machine is suspended.

mod balance;
mod campaign;
mod keeper;
mod leases;
mod seat;
#[cfg(test)]
mod simulation;
mod standing;

use std::num::NonZeroUsize;
use std::time::Duration;

pub(crate) use self::campaign::Campaign;
pub(crate) use self::standing::Standing;
pub use crate::share::shard_of;
use crate::source::SourceError;

/// Each costs one write every retry period.
pub const MOST_SHARDS: usize = 256;
/// It leaves room for the suffixes of the other Leases.
const LONGEST_NAME: usize = 200;
const LONGEST_LEASE: Duration = Duration::from_secs(86_400);
const SHORTEST_RETRY: Duration = Duration::from_millis(10);

/// The settings of leader election, for [`Builder::election`](crate::manager::Builder::election).
///
/// It needs the rights to get, create and update Leases in its namespace. Shards also need list and delete.
///
/// ```no_run
/// # use kube_lookout::{Manager, election::Election};
/// # async fn example() -> anyhow::Result<()> {
/// let election = Election::default().namespace("operators").shards(12.try_into()?);
/// let manager = Manager::builder("website-operator").election(election).build().await?;
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
#[must_use]
pub struct Election {
    name: Option<String>,
    namespace: Option<String>,
    lease_duration: Duration,
    renew_deadline: Duration,
    retry_period: Duration,
    shards: Option<NonZeroUsize>,
    agreement: String,
}

/// Why a replica cannot take part, or no longer leads.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum ElectionError {
    /// The settings cannot work.
    #[error("cannot elect a leader: {0}")]
    Invalid(String),
    /// The server kept refusing a request for a whole lease duration.
    #[error("cannot use the Lease {lease}: {cause}")]
    #[non_exhaustive]
    Refused {
        /// Its namespace and name.
        lease: String,
        /// The last answer.
        cause: SourceError,
    },
    /// A live replica has other shards, or another [agreement](Election::agreement).
    #[error("replicas that share the Lease {lease} must agree, but {holder:?} has {theirs}, and this one has {ours}")]
    #[non_exhaustive]
    Disagreement {
        /// Its namespace and name.
        lease: String,
        /// The other replica.
        holder: String,
        /// What that one has.
        theirs: String,
        /// What this one has.
        ours: String,
    },
    /// Its work has been cancelled.
    #[error("no longer the leader: {0}")]
    Lost(String),
}

/// As in client-go: a lease duration of 15 s, a renew deadline of 10 s, and a retry period of 2 s.
impl Default for Election {
    fn default() -> Self {
        let [lease_duration, renew_deadline, retry_period] = [15, 10, 2].map(Duration::from_secs);
        let (name, namespace, shards, agreement) = Default::default();
        Self { name, namespace, lease_duration, renew_deadline, retry_period, shards, agreement }
    }
}

impl Election {
    /// The name of the Lease. The default is the manager's.
    pub fn name(self, name: impl Into<String>) -> Self {
        Self { name: Some(name.into()), ..self }
    }

    /// The namespace of the Lease. The default is that of the pod, or of the kubeconfig's context.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: Some(namespace.into()), ..self }
    }

    /// How long others wait, after the last renewal that they saw, before they take the Lease.
    pub fn lease_duration(self, lease_duration: Duration) -> Self {
        Self { lease_duration, ..self }
    }

    /// How long a holder acts without a renewal. It must be shorter than the lease duration.
    pub fn renew_deadline(self, renew_deadline: Duration) -> Self {
        Self { renew_deadline, ..self }
    }

    /// How often a holder renews. The others look twice as often.
    pub fn retry_period(self, retry_period: Duration) -> Self {
        Self { retry_period, ..self }
    }

    /// Splits namespaces [by hash](shard_of) into this many shards, and spreads those evenly over the replicas, for
    /// [sharded](crate::Controller::sharded) controllers. Choose a few times the most replicas that you will run.
    pub fn shards(self, shards: NonZeroUsize) -> Self {
        Self { shards: Some(shards), ..self }
    }

    /// Refuses to run beside a replica that gives other text here, such as another list of controllers. It is written
    /// on the Lease. A rolling update cannot change it, nor the number of shards.
    pub fn agreement(self, text: impl Into<String>) -> Self {
        Self { agreement: text.into(), ..self }
    }

    /// Finds what is wrong with the settings, as building a manager does.
    pub fn check(&self) -> Result<(), ElectionError> {
        let Self { lease_duration: lease, renew_deadline: renew, retry_period: retry, .. } = *self;
        let bad_name = self.name.as_ref().filter(|name| name.len() > LONGEST_NAME || !name.split('.').all(is_word));
        let bad_namespace = self.namespace.as_ref().filter(|name| name.len() > 63 || !is_word(name));
        let flaw = if let Some(name) = bad_name {
            format!("{name:?} cannot name a Lease: use up to {LONGEST_NAME} lowercase letters, digits, `-` and `.`")
        } else if let Some(namespace) = bad_namespace {
            format!("{namespace:?} cannot name a namespace")
        } else if lease > LONGEST_LEASE {
            format!("the lease duration ({lease:?}) must be at most a day")
        } else if lease <= renew {
            format!("the lease duration ({lease:?}) must be longer than the renew deadline ({renew:?})")
        } else if renew <= retry.saturating_add(retry / 5) {
            format!("the renew deadline ({renew:?}) must be longer than 1.2 times the retry period ({retry:?})")
        } else if retry < SHORTEST_RETRY {
            format!("the retry period ({retry:?}) must be at least {SHORTEST_RETRY:?}")
        } else if self.shards.is_some_and(|shards| shards.get() > MOST_SHARDS) {
            format!("there can be at most {MOST_SHARDS} shards")
        } else {
            return Ok(());
        };
        Err(ElectionError::Invalid(flaw))
    }
}

fn is_word(text: &str) -> bool {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'-';
    !text.is_empty() && text.bytes().all(is_allowed) && !text.starts_with('-') && !text.ends_with('-')
}
