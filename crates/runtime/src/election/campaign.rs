//! Looks at an election's Leases round after round, and takes those that this replica should hold.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::ElectionError;
use super::balance::{Moves, balance};
use super::keeper::Keeper;
use super::leases::{Leases, Result, is_race};
use super::seat::{Seat, Terms};
use super::standing::{Role, Standing};
use crate::cluster::{Cluster, text};
use crate::lease_term::LeaseTerm;
use crate::source::SourceError;

pub(crate) struct Campaign {
    standing: Arc<Standing>,
    cluster: Arc<Cluster>,
    leases: Leases,
    /// By name.
    seats: BTreeMap<String, Seat>,
    /// By name. Each stays until its Lease has been released or lost.
    kept: BTreeMap<String, Kept>,
    /// The last error, and since when rounds have failed in that way.
    failing: Option<(SourceError, Instant)>,
    is_held_back: bool,
    last_look: Instant,
}

struct Kept {
    term: Arc<LeaseTerm>,
    task: AbortOnDropHandle<()>,
}

/// A Lease that has just been won, and when the claim was sent.
type Won = (Role, Seat, Instant);

impl Campaign {
    pub(crate) fn new(standing: Arc<Standing>, cluster: Arc<Cluster>) -> Self {
        let timeout = standing.renewal_timeout().max(Duration::from_secs(1));
        let leases = Leases::new(cluster.server.client.clone(), &standing.namespace, timeout);
        let (seats, kept, failing, is_held_back) = Default::default();
        Self { standing, cluster, leases, seats, kept, failing, is_held_back, last_look: Instant::now() }
    }

    /// Takes Leases until `stop`, which it also cancels if it fails. It renews them until `resign`, and then releases them.
    pub(crate) async fn run(
        mut self,
        first_round: CancellationToken,
        stop: CancellationToken,
        resign: CancellationToken,
    ) -> std::result::Result<(), ElectionError> {
        let mut outcome = Ok(());
        while !stop.is_cancelled() && outcome.is_ok() {
            let next = Instant::now() + self.standing.retry_period / 2;
            // A round is not cut short, lest a Lease be won and never released.
            outcome = self.round().await;
            first_round.cancel();
            stop.run_until_cancelled(sleep_until(if outcome.is_ok() { next } else { Instant::now() })).await;
        }
        first_round.cancel();
        stop.cancel();
        resign.run_until_cancelled(self.keep_watch()).await;
        resign.cancelled().await;
        self.kept.values().for_each(|kept| kept.term.close());
        join_all(self.kept.into_values().map(|kept| kept.task)).await;
        outcome
    }

    /// While work drains, a leader with other terms may come, which counts on being seen.
    async fn keep_watch(&mut self) {
        while self.standing.share.is_some() && !self.kept.is_empty() {
            if self.look().await.is_ok() && self.check_agreement().is_err() {
                return;
            }
            sleep_until(Instant::now() + self.standing.retry_period / 2).await;
        }
    }

    async fn round(&mut self) -> std::result::Result<(), ElectionError> {
        self.kept.retain(|_, kept| !kept.task.is_finished());
        let outcome = match self.look().await {
            Ok(()) if self.check_agreement()? => self.contend().await,
            outcome => outcome,
        };
        let Err(cause) = outcome else {
            self.failing = None;
            return Ok(());
        };
        let since = self.failing.take().filter(|(last, _)| last.is_like(&cause)).map(|(_, since)| since);
        if since.is_none() {
            tracing::warn!("cannot use the Lease {}: {cause}; retrying", self.path(&self.standing.name));
        }
        let is_refusal = matches!(cause.code(), Some(400..500)) && !matches!(cause.code(), Some(408 | 429));
        if is_refusal && since.is_some_and(|since| since.elapsed() >= self.standing.lease_duration()) {
            return Err(ElectionError::Refused { lease: self.path(&self.standing.name), cause });
        }
        self.failing = Some((cause, since.unwrap_or_else(Instant::now)));
        Ok(())
    }

    async fn look(&mut self) -> Result<()> {
        let standing = self.standing.clone();
        if standing.share.is_some() {
            let (began, listed) = (Instant::now(), self.leases.list().await);
            if listed.is_ok() {
                self.last_look = began;
            } else if self.last_look.elapsed() > standing.renew_deadline {
                standing.shards.end_all("is dropped, as the other replicas cannot be seen");
            }
            let listed = listed?.into_iter().map(|lease| (text(&lease, "name").to_owned(), lease));
            let mut listed: BTreeMap<_, _> = listed.filter(|(name, _)| standing.role_of(name).is_some()).collect();
            listed.keys().for_each(|name| _ = self.seat(name));
            self.seats.iter_mut().for_each(|(name, seat)| seat.observe(listed.remove(name), Instant::now()));
            // A replica deletes its own as it leaves.
            self.seats.retain(|name, seat| seat.exists() || standing.role_of(name) != Some(Role::Member));
        } else if !self.kept.contains_key(&standing.name) {
            self.leases.clone().refresh(self.seat(&standing.name)).await?;
        }
        let is_leading = standing.lead.get(0).is_sure();
        let rival = self.seat(&standing.name).rival(&standing.candidate, Instant::now());
        let leader = rival.or(is_leading.then(|| standing.identity())).map(String::from);
        if std::mem::replace(&mut *standing.leader.lock(), leader.clone()) != leader && leader.is_some() && !is_leading
        {
            tracing::info!(lease = standing.name, leader, "another replica leads");
        }
        Ok(())
    }

    /// Gives false while a replica with other terms may still be acting, and fails once it is seen to be alive.
    fn check_agreement(&mut self) -> std::result::Result<bool, ElectionError> {
        let (standing, mut doubted) = (self.standing.clone(), None);
        let (me, is_at_work) =
            (&standing.candidate, standing.lead.get(0).is_sure() || !standing.shards.open_places().is_empty());
        for (seat, holder, theirs) in self.dissenters() {
            let gives_way = match standing.role_of(&seat.name) {
                Some(Role::Lead) => true,
                // Of two that have only just joined, one must stay.
                Some(Role::Member) => !is_at_work && (self.kept.is_empty() || holder < standing.identity()),
                _ => !is_at_work,
            };
            if gives_way && seat.was_seen_to_change() {
                standing.abandon("is left to other replicas");
                let (lease, holder) = (self.path(&self.standing.name), holder.into());
                return Err(ElectionError::Disagreement {
                    lease,
                    holder,
                    theirs: theirs.to_string(),
                    ours: me.terms.to_string(),
                });
            }
            doubted = Some((holder, theirs));
        }
        if let Some((holder, theirs)) = doubted.as_ref().filter(|_| !self.is_held_back) {
            tracing::info!("waiting to see whether {holder:?}, which has {theirs}, is still running");
        }
        self.is_held_back = doubted.is_some();
        Ok(!self.is_held_back)
    }

    /// The Leases that are held on other terms.
    fn dissenters(&self) -> impl Iterator<Item = (&Seat, &str, Terms)> {
        let (me, now) = (&self.standing.candidate, Instant::now());
        self.seats.values().filter_map(move |seat| {
            Some((seat, seat.rival(me, now)?, seat.terms().filter(|terms| *terms != me.terms)?))
        })
    }

    async fn contend(&mut self) -> Result<()> {
        let follows_shards = self.seat(&self.standing.name.clone()).last_terms().shards > 0;
        if self.is_free(Role::Lead) {
            // Whoever won instead may have other terms.
            let Some(won) = self.claim(Role::Lead).await? else { return Ok(()) };
            // Without shards, this replica cannot see whether any are still held. Their holders stop once they see it.
            let must_wait = follows_shards && self.standing.share.is_none();
            let delay = if must_wait { self.standing.lease_duration() } else { Duration::ZERO };
            let (term, standing) = (self.keep(won, delay), &self.standing);
            let begins_in = must_wait.then_some(tracing::field::debug(delay));
            tracing::info!(lease = standing.name, identity = standing.identity(), begins_in, "leading");
            *standing.leader.lock() = Some(standing.identity().into());
            standing.lead.grant([(0, term)]);
        }
        if self.standing.share.is_none() {
            return Ok(());
        }
        if self.is_free(Role::Member) {
            self.claim(Role::Member).await?.into_iter().for_each(|won| _ = self.keep(won, Duration::ZERO));
            // Of two that join at once, at least one now sees the other.
            self.look().await?;
            if self.dissenters().next().is_some() {
                return Ok(());
            }
        }
        self.rebalance().await?;
        self.sweep().await
    }

    async fn rebalance(&mut self) -> Result<()> {
        let (standing, now) = (self.standing.clone(), Instant::now());
        let free: Vec<_> = (0..standing.shard_count()).filter(|&shard| self.is_free(Role::Shard(shard))).collect();
        let members = self.seats.values().filter(|seat| standing.role_of(&seat.name) == Some(Role::Member));
        let others: BTreeSet<_> = members.filter_map(|seat| seat.rival(&standing.candidate, now)).collect();
        standing.replicas.store(others.len() + 1, Ordering::Relaxed);
        let held = standing.shards.open_places();
        let Moves { take, give_up } = balance(standing.shard_count(), standing.identity(), &others, &held, &free);
        give_up.into_iter().for_each(|shard| standing.shards.get(shard).close());

        let claims = join_all(take.iter().map(|&shard| self.claim(Role::Shard(shard)))).await;
        let error = claims.iter().find_map(|claim| claim.as_ref().err().cloned());
        let won = take.into_iter().zip(claims).filter_map(|(shard, claim)| Some((shard, claim.ok()??)));
        let gained: Vec<_> = won.map(|(shard, won)| (shard, self.keep(won, Duration::ZERO))).collect();
        if !gained.is_empty() {
            tracing::info!(shards = ?gained.iter().map(|(shard, _)| shard).collect::<Vec<_>>(), "gained shards");
            // All at once, so that they share one relist.
            standing.shards.grant(gained);
        }
        error.map_or(Ok(()), Err)
    }

    /// Deletes a Lease that no one will take again: that of a dead replica, or of a shard that no longer exists.
    async fn sweep(&self) -> Result<()> {
        let (standing, now) = (&self.standing, Instant::now());
        let is_obsolete = |seat: &&Seat| {
            let is_unwanted = match standing.role_of(&seat.name) {
                Some(Role::Member) => seat.name != standing.member_name,
                Some(Role::Shard(shard)) => shard >= standing.shard_count(),
                _ => false,
            };
            is_unwanted && seat.exists() && seat.rival(&standing.candidate, now).is_none()
        };
        let Some(seat) = self.seats.values().find(is_obsolete) else { return Ok(()) };
        self.leases.delete(seat).await.or_else(|error| if is_race(&error) { Ok(()) } else { Err(error) })
    }

    /// `None` if another replica was quicker.
    async fn claim(&self, role: Role) -> Result<Option<Won>> {
        let (name, sent) = (self.standing.lease_name(role), Instant::now());
        let mut seat = self.seats.get(&name).cloned().unwrap_or_else(|| Seat::new(name, sent));
        match self.leases.claim(&mut seat, &self.standing.candidate).await {
            Err(error) if is_race(&error) => Ok(None),
            claimed => claimed.map(|()| Some((role, seat, sent))),
        }
    }

    /// Begins to renew a Lease. Work under it begins after `delay`, once the caller has granted it.
    fn keep(&mut self, (role, seat, sent): Won, delay: Duration) -> Arc<LeaseTerm> {
        let (standing, cluster, name) = (self.standing.clone(), self.cluster.clone(), seat.name.clone());
        // Before the lease term, so that any list which begins during it keeps the shard's objects.
        if let (Role::Shard(shard), Some(share)) = (role, &standing.share) {
            share.set(shard, true);
        }
        let term = LeaseTerm::begin(&self.path(&name), sent + standing.renew_deadline, delay);
        self.seats.insert(name.clone(), seat.clone());
        let leases = self.leases.with_timeout(standing.renewal_timeout());
        let keeper = Keeper { standing: standing.clone(), leases, role, seat, term: term.clone() };
        let task = tokio::spawn(async move {
            keeper.run(sent).await;
            if let Role::Shard(shard) = role {
                standing.shards.grant([]);
                cluster.shed(shard);
            }
        });
        self.kept.insert(name, Kept { term: term.clone(), task: AbortOnDropHandle::new(task) });
        term
    }

    fn is_free(&self, role: Role) -> bool {
        let name = self.standing.lease_name(role);
        let rival = self.seats.get(&name).and_then(|seat| seat.rival(&self.standing.candidate, Instant::now()));
        rival.is_none() && !self.kept.contains_key(&name)
    }

    fn seat(&mut self, name: &str) -> &mut Seat {
        self.seats.entry(name.into()).or_insert_with(|| Seat::new(name.into(), Instant::now()))
    }

    fn path(&self, name: &str) -> String {
        format!("{}/{name}", self.standing.namespace)
    }
}
