//! The flags of leader election, which are kube-controller-manager's, and of sharding.

use std::num::NonZeroUsize;
use std::time::Duration;

use clap::ArgAction;
use clap::builder::BoolishValueParser;
use kube_lookout::election::Election;

use super::upstream;
use crate::{duration, usage};

#[derive(clap::Args)]
#[command(next_help_heading = "Replicas")]
pub(super) struct Replicas {
    /// Act only while holding a Lease, so that several replicas can run
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, default_value = "true", default_missing_value = "true")]
    leader_elect: bool,
    /// The name of the Lease
    #[arg(long, value_name = "NAME", default_value = "lookout")]
    leader_elect_resource_name: String,
    /// The namespace of the Lease
    #[arg(long, value_name = "NS", default_value = "kube-system")]
    leader_elect_resource_namespace: String,
    /// How long others wait before they take a Lease that is not being renewed
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration::parse)]
    leader_elect_lease_duration: Duration,
    /// How long a holder acts without a renewal
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration::parse)]
    leader_elect_renew_deadline: Duration,
    /// How often a holder renews
    #[arg(long, value_name = "DURATION", default_value = "2s", value_parser = duration::parse)]
    leader_elect_retry_period: Duration,
    /// Split namespaces into this many shards, and spread those over the running replicas
    #[arg(long, value_name = "N", value_parser = usage::shards)]
    shards: Option<NonZeroUsize>,
}

impl Replicas {
    /// Exits if the flags cannot work.
    pub(super) fn election(&self, agreement: String) -> Option<Election> {
        if !self.leader_elect {
            return self
                .shards
                .map(|_| usage::refuse("--shards needs Leases, and so cannot go with --leader-elect=false"));
        }
        let election = Election::default()
            .name(&self.leader_elect_resource_name)
            .namespace(&self.leader_elect_resource_namespace)
            .lease_duration(self.leader_elect_lease_duration)
            .renew_deadline(self.leader_elect_renew_deadline)
            .retry_period(self.leader_elect_retry_period)
            .agreement(agreement);
        let election = self.shards.into_iter().fold(election, Election::shards);
        election.check().unwrap_or_else(|error| usage::refuse(error));
        Some(election)
    }

    /// If so, the two take turns and cannot fight.
    pub(super) fn act_under_upstream_lease(&self) -> bool {
        let lease = (&*self.leader_elect_resource_namespace, &*self.leader_elect_resource_name);
        self.leader_elect && self.shards.is_none() && lease == (upstream::NAMESPACE, upstream::LEASE)
    }
}
