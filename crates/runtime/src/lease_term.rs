//! The right to act, which a Lease gives for a while.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::watch;

/// One unbroken holding of one Lease. Once it is in doubt, it stays so.
#[derive(Default)]
pub(crate) struct LeaseTerm {
    lease: String,
    /// When work may begin. Caches must have been listed since then, to show all that the last holder did.
    pub(crate) since: Option<Instant>,
    sure_until: Mutex<Option<Instant>>,
    closing: CancellationToken,
    ended: CancellationToken,
    ending: OnceLock<Ending>,
    work: TaskTracker,
}

pub(crate) enum Ending {
    /// Its work had stopped.
    Resigned,
    /// With the reason, which follows the name of the Lease.
    Lost(String),
}

/// The latest lease term of each of some Leases. Clones are the same.
#[derive(Clone)]
pub(crate) struct LeaseTerms(watch::Sender<Vec<Arc<LeaseTerm>>>);

impl LeaseTerm {
    /// For work that needs no Lease.
    pub(crate) fn unlimited() -> Arc<Self> {
        Arc::default()
    }

    pub(crate) fn begin(lease: &str, sure_until: Instant, delay: Duration) -> Arc<Self> {
        let (since, sure_until) = (Some(Instant::now() + delay), Mutex::new(Some(sure_until)));
        Arc::new(Self { lease: lease.into(), since, sure_until, ..Self::default() })
    }

    fn vacant(lease: String) -> Arc<Self> {
        let this = Arc::new(Self { lease, ..Self::default() });
        this.end(Ending::Lost("is not held by this replica".into()));
        this
    }

    /// It reads the clock, and so is right even if the process was paused and no timer has fired yet.
    pub(crate) fn is_sure(&self) -> bool {
        self.ending.get().is_none() && self.sure_until.lock().is_none_or(|until| Instant::now() < until)
    }

    /// Whether it is sure, and is not being given up.
    pub(crate) fn is_open(&self) -> bool {
        !self.closing.is_cancelled() && self.is_sure()
    }

    pub(crate) fn is_lost(&self) -> bool {
        !self.is_sure() && !matches!(self.ending.get(), Some(Ending::Resigned))
    }

    /// Why it is not sure.
    pub(crate) fn doubt(&self) -> String {
        let why = match self.ending.get() {
            Some(Ending::Lost(why)) => why,
            Some(Ending::Resigned) => "has been given up",
            None => "was not renewed in time",
        };
        format!("the Lease {} {why}", self.lease)
    }

    /// The Lease is not given up while the token lives. Take it first, and only then ask whether work may begin.
    pub(crate) fn occupy(&self) -> TaskTrackerToken {
        self.work.token()
    }

    /// Runs `work`, but never polls it once the lease term is in doubt.
    pub(crate) async fn while_sure<F: Future>(&self, work: F) -> Option<F::Output> {
        let (_token, mut work) = (self.occupy(), pin!(work));
        let checked = poll_fn(|cx| if self.is_sure() { work.as_mut().poll(cx).map(Some) } else { Poll::Ready(None) });
        self.ended.run_until_cancelled(checked).await.flatten()
    }

    pub(crate) fn extend(&self, until: Instant) {
        if let Some(sure_until) = self.sure_until.lock().as_mut().filter(|sure_until| Instant::now() < **sure_until) {
            *sure_until = until;
        }
    }

    /// Completes when its time has run out.
    pub(crate) async fn expiry(&self) {
        loop {
            let until = *self.sure_until.lock();
            match until {
                Some(until) if until <= Instant::now() => return,
                Some(until) => sleep_until(until).await,
                None => std::future::pending().await,
            }
        }
    }

    /// Lets no more work begin.
    pub(crate) fn close(&self) {
        self.closing.cancel();
        self.work.close();
    }

    pub(crate) async fn closed(&self) {
        self.closing.cancelled().await;
    }

    /// Completes once it is closed, and has no work.
    pub(crate) async fn drained(&self) {
        self.work.wait().await;
    }

    pub(crate) fn has_work(&self) -> bool {
        !self.work.is_empty()
    }

    /// Cancels its work. The first ending stands.
    pub(crate) fn end(&self, ending: Ending) {
        _ = self.ending.set(ending);
        self.close();
        self.ended.cancel();
    }

    pub(crate) async fn ended(&self) {
        self.ended.cancelled().await;
    }
}

impl LeaseTerms {
    pub(crate) fn unlimited() -> Self {
        Self(watch::Sender::new(vec![LeaseTerm::unlimited()]))
    }

    pub(crate) fn vacant(leases: impl IntoIterator<Item = String>) -> Self {
        Self(watch::Sender::new(leases.into_iter().map(LeaseTerm::vacant).collect()))
    }

    pub(crate) fn get(&self, place: usize) -> Arc<LeaseTerm> {
        self.0.borrow()[place].clone()
    }

    pub(crate) fn open_places(&self) -> Vec<usize> {
        self.0.borrow().iter().enumerate().filter(|(_, term)| term.is_open()).map(|(place, _)| place).collect()
    }

    /// Granting none tells followers that one has ended.
    pub(crate) fn grant(&self, granted: impl IntoIterator<Item = (usize, Arc<LeaseTerm>)>) {
        self.0.send_modify(|all| granted.into_iter().for_each(|(place, term)| all[place] = term));
    }

    /// Cancels their work, and leaves their Leases to expire.
    pub(crate) fn end_all(&self, why: &str) {
        self.0.borrow().iter().for_each(|term| term.end(Ending::Lost(why.into())));
    }

    /// It begins as if they had just changed.
    pub(crate) fn follow(&self) -> watch::Receiver<Vec<Arc<LeaseTerm>>> {
        let mut changes = self.0.subscribe();
        changes.mark_changed();
        changes
    }

    /// That of the first Lease, unless work under it may not begin yet.
    pub(crate) fn first_in_force(&self) -> Arc<LeaseTerm> {
        let term = self.get(0);
        if term.since.is_some_and(|since| since > Instant::now()) {
            LeaseTerm::vacant(term.lease.clone())
        } else {
            term
        }
    }

    /// Waits until the first Lease has been held. That lease term may have ended since.
    pub(crate) async fn first_held(&self) -> Arc<LeaseTerm> {
        _ = self.0.subscribe().wait_for(|all| all[0].since.is_some() || all[0].is_sure()).await;
        self.get(0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_late_renewal_revives_nothing_and_waiting_work_does_not_go_on() {
        let second = Duration::from_secs(1);
        let term = LeaseTerm::begin("a/b", Instant::now() + second, Duration::ZERO);
        term.extend(Instant::now() + 2 * second);
        assert_eq!(term.while_sure(tokio::time::sleep(second)).await, Some(()));
        assert_eq!(term.while_sure(tokio::time::sleep(second)).await, None);
        term.extend(Instant::now() + second);
        assert!(term.is_lost());
    }
}
