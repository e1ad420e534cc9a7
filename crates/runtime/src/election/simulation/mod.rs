//! The real [`Campaign`](super::Campaign) and its keepers under random faults, kills and stops, on virtual time.
//! `LOOKOUT_SEEDS` sets how many runs there are.

mod network;
mod replica;
mod world;

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tokio::time::{Instant, sleep};

use self::network::Condition;
use self::replica::Replica;
use self::world::World;
use super::Election;
use super::standing::Role;

const LEASE: &str = "operator";
/// The latest request lands, the longest reconcile ends, and a Lease expires, one after another and with time to spare.
const RECOVERY: Duration = Duration::from_secs(120);
/// Longer than any lease duration here, so that only renewals keep a Lease for this long.
const STEADY: Duration = Duration::from_secs(16);

#[test]
fn no_two_replicas_act_under_one_lease_and_all_are_held_again_once_faults_stop() {
    let seeds: u64 = std::env::var("LOOKOUT_SEEDS").map_or(150, |count| count.parse().expect("LOOKOUT_SEEDS"));
    for seed in 0..seeds {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let outcome = catch_unwind(AssertUnwindSafe(|| runtime.block_on(simulate(Rng::with_seed(seed)))));
        assert!(outcome.is_ok(), "seed {seed}");
    }
}

struct Settings {
    election: Election,
    /// Whether a replica has work for the leader, and so ends when it loses the lead.
    needs_lead: bool,
}

impl Settings {
    fn random(random: &mut Rng) -> Self {
        // A renew deadline of 14 s leaves the least margin that is allowed.
        let renew_deadline = Duration::from_secs(if random.bool() { 10 } else { 14 });
        let election = Election::default().renew_deadline(renew_deadline);
        let election = election.retry_period(Duration::from_secs(2 * random.u64(1..=4)));
        match NonZeroUsize::new(random.usize(1..=4)).filter(|_| random.bool()) {
            Some(shards) => Self { election: election.shards(shards), needs_lead: random.bool() },
            None => Self { election, needs_lead: true },
        }
    }
}

/// Replicas that are started again when they end.
struct Deployment {
    world: Arc<World>,
    settings: Settings,
    replicas: Vec<Replica>,
}

async fn simulate(mut random: Rng) {
    let settings = Settings::random(&mut random);
    let world = World::new(random.fork(), settings.election.renew_deadline);
    let replicas = (0..random.u8(2..=3)).map(|_| Replica::start(&world, &settings)).collect();
    let mut deployment = Deployment { world, settings, replicas };
    for _ in 0..random.u8(4..16) {
        deployment.disturb(&mut random);
        let longest_millis: u64 = if random.u8(..3) == 0 { 25_000 } else { 3_000 };
        deployment.run_for(Duration::from_millis(random.u64(..longest_millis))).await;
    }
    deployment.recover().await;
    deployment.stop().await;
}

impl Deployment {
    fn disturb(&mut self, random: &mut Rng) {
        let chosen = random.usize(..self.replicas.len());
        match random.u8(..10) {
            0 => self.replicas[chosen] = Replica::start(&self.world, &self.settings),
            1 | 2 => self.replicas[chosen].stop.cancel(),
            3 if self.replicas.len() < 4 => self.replicas.push(Replica::start(&self.world, &self.settings)),
            4 => self.set_every_network(Condition::random(random)),
            _ => *self.replicas[chosen].network.lock() = Condition::random(random),
        }
    }

    fn set_every_network(&self, condition: Condition) {
        self.replicas.iter().for_each(|replica| *replica.network.lock() = condition);
    }

    async fn run_for(&mut self, duration: Duration) {
        sleep(duration).await;
        self.world.assert_no_violation();
        for replica in self.replicas.iter_mut().filter(|replica| replica.process.is_finished()) {
            (&mut replica.process).await.unwrap();
            *replica = Replica::start(&self.world, &self.settings);
        }
    }

    /// Ends the faults, and waits until every Lease has a holder that keeps it.
    async fn recover(&mut self) {
        self.set_every_network(Condition::Healthy);
        let deadline = Instant::now() + RECOVERY;
        let mut holders = self.holders();
        let mut since = Instant::now();
        while holders.is_err() || since.elapsed() < STEADY {
            assert!(since < deadline && Instant::now() < deadline + STEADY, "no recovery: {holders:?}");
            self.run_for(Duration::from_secs(1)).await;
            if holders != self.holders() {
                holders = self.holders();
                since = Instant::now();
            }
        }
    }

    /// Who acts under each Lease, or what is not yet as it should be.
    fn holders(&self) -> Result<BTreeMap<String, String>, String> {
        let standing = &self.replicas[0].standing;
        let shards = standing.shard_count();
        let mut holders = BTreeMap::new();
        for role in (0..shards).map(Role::Shard).chain([Role::Lead]) {
            let lease = standing.lease_name(role);
            let holder = self.world.acting(&lease).ok_or_else(|| format!("no replica acts under {lease}"))?;
            holders.insert(lease, holder);
        }
        let even = shards / self.replicas.len()..=shards.div_ceil(self.replicas.len());
        for Replica { standing, stop, .. } in &self.replicas {
            let held = standing.shards.open_places().len();
            if stop.is_cancelled() {
                return Err(format!("{} is stopping", standing.identity()));
            } else if !even.contains(&held) {
                return Err(format!("{} has {held} of {shards} shards", standing.identity()));
            }
        }
        let members = self.world.holders.lock().len() - holders.len();
        if members != if shards == 0 { 0 } else { self.replicas.len() } {
            return Err(format!("{} replicas have {members} Leases of their own", self.replicas.len()));
        }
        Ok(holders)
    }

    /// Without faults, a replica that stops leaves no Lease to expire.
    async fn stop(self) {
        self.replicas.iter().for_each(|replica| replica.stop.cancel());
        for replica in self.replicas {
            replica.process.await.unwrap();
        }
        self.world.assert_no_violation();
        let holders = self.world.holders.lock();
        let held: Vec<_> = holders.iter().filter(|(_, holder)| !holder.is_empty()).collect();
        assert!(held.is_empty(), "not released: {held:?}");
    }
}
