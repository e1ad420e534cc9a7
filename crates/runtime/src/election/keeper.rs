//! Holds one Lease: renews it, and gives it up once its work has stopped.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::leases::{Leases, Result, is_race};
use super::seat::Seat;
use super::standing::{Role, Standing};
use crate::lease_term::{Ending, LeaseTerm};

/// How long the passes of a shard that is being handed over may go on.
const HANDOVER_GRACE: Duration = Duration::from_secs(25);

pub(super) struct Keeper {
    pub(super) standing: Arc<Standing>,
    pub(super) leases: Leases,
    pub(super) role: Role,
    pub(super) seat: Seat,
    pub(super) term: Arc<LeaseTerm>,
}

impl Keeper {
    /// `sent` is when the claim that won the Lease was.
    pub(super) async fn run(mut self, sent: Instant) {
        let term = self.term.clone();
        let drained = async {
            term.closed().await;
            timeout(HANDOVER_GRACE, term.drained()).await
        };
        let mut last_error = None;
        let ending = tokio::select! {
            biased;
            () = term.expiry() => None,
            drained = drained => Some(drained.map_or(Ending::Lost("is left to expire, as work did not stop".into()), |()| Ending::Resigned)),
            why = self.renew_until_taken(sent, &mut last_error) => Some(Ending::Lost(why)),
        };
        let cause = last_error.map(|error| format!(": {error}")).unwrap_or_default();
        let overdue = format!("was not renewed within {:?}{cause}", self.standing.renew_deadline);
        term.end(ending.unwrap_or(Ending::Lost(overdue)));

        // A write that began at the last moment has been cut off, and may yet land.
        if term.is_lost() || term.has_work() {
            return tracing::warn!("{}", term.doubt());
        }
        match self.give_up().await {
            Ok(()) if self.role == Role::Member => {}
            Ok(()) => tracing::info!(lease = self.seat.name, "released"),
            Err(error) => tracing::warn!(lease = self.seat.name, "cannot release, so it must expire: {error}"),
        }
    }

    /// Gives what has become of the Lease.
    async fn renew_until_taken(&mut self, mut sent: Instant, last_error: &mut Option<String>) -> String {
        let Standing { renew_deadline, retry_period, .. } = *self.standing;
        loop {
            sleep_until(sent + retry_period).await;
            let attempt = Instant::now();
            match self.renew().await {
                Ok(true) => {
                    self.term.extend(attempt + renew_deadline);
                    (sent, *last_error) = (attempt, None);
                }
                Ok(false) => {
                    return self
                        .seat
                        .holder()
                        .map_or("was cleared".into(), |holder| format!("was taken by {holder:?}"));
                }
                Err(error) => {
                    if last_error.replace(error.to_string()).is_none() {
                        tracing::warn!(lease = self.seat.name, "cannot renew: {error}; retrying");
                    }
                    sleep_until(attempt + retry_period / 4).await;
                }
            }
        }
    }

    /// Gives whether the Lease is still this replica's.
    async fn renew(&mut self) -> Result<bool> {
        match self.leases.claim(&mut self.seat, &self.standing.candidate).await {
            // An earlier attempt may have landed after all.
            Err(error) if is_race(&error) => self.standing.slow_renewals.inc_by((self.role == Role::Lead).into()),
            renewed => return renewed.map(|()| true),
        };
        self.leases.refresh(&mut self.seat).await?;
        if !self.is_mine() {
            return Ok(false);
        }
        self.leases.claim(&mut self.seat, &self.standing.candidate).await.map(|()| true)
    }

    /// Each attempt is tied to a state that names this replica, so it cannot clear a successor's Lease.
    async fn give_up(&mut self) -> Result<()> {
        const ATTEMPTS: u32 = 3;
        let mut attempts = 0;
        while self.seat.exists() && self.is_mine() {
            attempts += 1;
            let seat = &self.seat;
            match if self.role == Role::Member {
                self.leases.delete(seat).await
            } else {
                self.leases.vacate(seat).await
            } {
                Err(error) if attempts < ATTEMPTS => {
                    sleep(if is_race(&error) { Duration::ZERO } else { self.standing.retry_period / 4 }).await;
                    self.leases.refresh(&mut self.seat).await?;
                }
                outcome => return outcome,
            }
        }
        Ok(())
    }

    fn is_mine(&self) -> bool {
        self.seat.holder() == Some(self.standing.identity())
    }
}

/// However its task ends, nothing may go on as if the Lease were being renewed.
impl Drop for Keeper {
    fn drop(&mut self) {
        self.term.end(Ending::Lost("is no longer being renewed".into()));
    }
}
