//! One process: the real campaign, started and stopped as a manager does it, and reconciles that only take time.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::network::{Condition, client};
use super::world::{Holding, World};
use super::{LEASE, Settings};
use crate::cluster::{Cluster, Terms};
use crate::election::standing::Role;
use crate::election::{Campaign, Standing};
use crate::lease_term::{LeaseTerm, LeaseTerms};
use crate::{Informers, Scope};

/// How long a stopping manager waits for its Leases to be released.
const RELEASE_GRACE: Duration = Duration::from_secs(2);

/// Dropping it kills the process.
pub(super) struct Replica {
    pub(super) standing: Arc<Standing>,
    pub(super) network: Arc<Mutex<Condition>>,
    pub(super) stop: CancellationToken,
    pub(super) process: AbortOnDropHandle<()>,
}

impl Replica {
    pub(super) fn start(world: &Arc<World>, settings: &Settings) -> Self {
        let mut standing = Standing::new(settings.election.clone(), LEASE, "default").unwrap();
        // The order of identities decides who gets which shards, so they must come from the seed.
        let unique = format!("{:016x}", world.fork_random().u64(..));
        let seeded = Arc::get_mut(&mut standing).unwrap();
        seeded.member_name = format!("{LEASE}-replica-{unique}");
        seeded.candidate.identity = unique;

        let network = Arc::new(Mutex::new(Condition::Healthy));
        let campaign = Campaign::new(standing.clone(), cluster(client(world.clone(), network.clone()), &standing));
        let stop = CancellationToken::new();
        let process = Process { world: world.clone(), standing: standing.clone(), stop: stop.clone() };
        let process = AbortOnDropHandle::new(tokio::spawn(process.run(campaign, settings.needs_lead)));
        Self { standing, network, stop, process }
    }
}

fn cluster(client: kube::Client, standing: &Standing) -> Arc<Cluster> {
    let share = standing.share.clone();
    let terms = Terms { default_scope: Scope::all_namespaces(), caching: Default::default(), share, is_dry_run: false };
    Arc::new(Cluster::new(client.clone(), Informers::new(client), terms))
}

#[derive(Clone)]
struct Process {
    world: Arc<World>,
    standing: Arc<Standing>,
    stop: CancellationToken,
}

impl Process {
    async fn run(self, campaign: Campaign, needs_lead: bool) {
        let resign = CancellationToken::new();
        let campaign = campaign.run(CancellationToken::new(), self.stop.clone(), resign.clone());
        let campaign = AbortOnDropHandle::new(tokio::spawn(campaign));
        let stop_if_lead_is_lost = self.stop.run_until_cancelled(async {
            if needs_lead {
                self.standing.lead.first_held().await.ended().await;
                self.stop.cancel();
            }
        });
        futures::join!(
            stop_if_lead_is_lost,
            self.work_under(&self.standing.lead, |_| Role::Lead),
            self.work_under(&self.standing.shards, Role::Shard),
        );
        resign.cancel();
        if let Ok(Err(panic)) = timeout(RELEASE_GRACE, campaign).await {
            self.world.report(&format!("the campaign failed: {panic}"));
        }
    }

    /// Reconciles under each term that is granted. After the stop, it waits for the reconciles in flight.
    async fn work_under(&self, terms: &LeaseTerms, role_at: fn(usize) -> Role) {
        let mut grants = terms.follow();
        let mut workers = JoinSet::new();
        while self.stop.run_until_cancelled(grants.changed()).await.is_some() {
            for (place, term) in grants.borrow_and_update().iter().enumerate() {
                let lease = self.standing.lease_name(role_at(place));
                let holder = self.standing.identity().to_owned();
                if self.world.record(Holding { lease, holder, term: term.clone() }) {
                    workers.spawn(self.clone().reconcile_under(term.clone(), self.world.fork_random()));
                }
            }
        }
        workers.join_all().await;
    }

    async fn reconcile_under(self, term: Arc<LeaseTerm>, mut random: Rng) {
        while term.is_open() && !self.stop.is_cancelled() {
            // A few outlast the time for which a shard's handover waits.
            let longest_millis: u64 = if random.u8(..20) == 0 { 40_000 } else { 4_000 };
            let outcome = term.while_sure(sleep(Duration::from_millis(random.u64(1..longest_millis)))).await;
            if outcome.is_none() && !term.is_lost() {
                self.world.report(&format!("{} during a reconcile", term.doubt()));
            }
        }
    }
}
