//! One key and the real work queue, under every order of edits, events, writes, replies and endings that a seed chooses.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use serde_json::json;
use tokio::time::{Instant, advance};

use crate::cache::Entry;
use crate::cluster::{Address, ClusterId, KeyEvent, Reader, Transition};
use crate::key::{Brake, Effect, Ending, Key, Step, UnknownWrite};
use crate::queue::{Job, When, WorkQueue};
use crate::{Backoff, ResourceType};

const CLUSTER: ClusterId = ClusterId(0);

struct World<'a> {
    random: fastrand::Rng,
    queue: &'a WorkQueue<()>,
    key: Key,
    /// The object's resourceVersion at the server, the one that the watch has brought, and the one that reads show.
    stored: u64,
    watched: u64,
    readable: u64,
    deleted_at: Option<u64>,
    undelivered: VecDeque<u64>,
    last_outside_edit: u64,
    /// The latest state that a reconciler was called with.
    reconciled: u64,
    running: Option<Running<'a>>,
    /// The reconciles whose contexts may still be in use.
    contexts: Vec<u64>,
    in_flight: Vec<InFlight>,
    /// Each with the reconcile during or after which its outcome turned out to be unknown.
    unknown: Vec<(Address, u64)>,
    latest: u64,
    first_cleanup: Option<u64>,
}

struct Running<'a> {
    job: Job<'a, ()>,
    is_called: bool,
}

struct InFlight {
    reconcile: u64,
    precondition: Option<u64>,
    /// Once the server has dealt with it: the resourceVersion that it made, if it was not refused.
    landed: Option<Option<u64>>,
}

impl World<'_> {
    fn entry(&self, version: u64) -> Arc<Entry> {
        let is_deleting = self.deleted_at.is_some_and(|deleted_at| version >= deleted_at);
        Entry::for_test(
            "a",
            "uid",
            version,
            &json!({"deletionTimestamp": is_deleting.then_some("2020-01-01T00:00:00Z")}),
        )
    }

    fn store(&mut self) -> u64 {
        self.stored += 1;
        self.undelivered.push_back(self.stored);
        self.stored
    }

    fn edit(&mut self) {
        self.last_outside_edit = self.store();
        if self.random.u8(..12) == 0 {
            self.deleted_at.get_or_insert(self.stored);
        }
    }

    /// A relist merges every event that is on its way.
    fn deliver(&mut self, is_relist: bool) {
        let count = if is_relist { self.undelivered.len() } else { self.undelivered.len().min(1) };
        let Some(version) = self.undelivered.drain(..count).next_back() else { return };
        self.key.notify(KeyEvent::Changed(Transition::Updated(self.entry(self.watched), self.entry(version))));
        self.watched = version;
        self.readable = self.readable.max(version);
    }

    fn take_from_queue(&mut self) {
        let Some(Some(job)) = tokio::task::unconstrained(self.queue.next()).now_or_never() else { return };
        assert!(self.running.is_none(), "two reconciles at once");
        self.latest = self.key.state().begin(job.priority(), Instant::now()).number;
        self.running = Some(Running { job, is_called: false });
    }

    fn prepare(&mut self) {
        if self.running.as_ref().is_none_or(|running| running.is_called) {
            return;
        }
        self.key.state().observe(&self.entry(self.readable), false);
        let step = self.key.state().next_step(CLUSTER, Instant::now());
        match step {
            Step::AwaitWritesBefore(_) => {}
            Step::Settle(address) => {
                self.key.state().settled(CLUSTER, &address, self.random.bool());
                self.unknown.retain(|(unknown, _)| *unknown != address);
            }
            Step::Postpone(delay) => self.end(Ending::Waiting(Some(delay))),
            Step::Run => self.call(),
        }
    }

    fn call(&mut self) {
        assert!(self.unknown.iter().all(|(_, since)| *since == self.latest), "an unknown outcome was not settled");
        if self.entry(self.readable).is_deleting() && self.first_cleanup.is_none() {
            assert!(self.in_flight.is_empty(), "a write is in flight at the cleanup");
            assert!(self.unknown.is_empty(), "a cleanup began before an unknown outcome was settled");
            self.first_cleanup = Some(self.latest);
        }
        self.reconciled = self.readable;
        self.contexts.push(self.latest);
        self.running.iter_mut().for_each(|running| running.is_called = true);
    }

    fn send(&mut self) {
        let older = self.random.choice(&self.contexts).copied().filter(|_| self.random.u8(..4) == 0);
        let Some(reconcile) = older.or(self.contexts.last().copied()) else { return };
        if self.key.state().writes.begin(reconcile) {
            assert!(self.first_cleanup.is_none_or(|cleanup| reconcile >= cleanup), "a write after the cleanup");
            let precondition = (self.random.u8(..4) > 0).then_some(self.readable);
            self.in_flight.push(InFlight { reconcile, precondition, landed: None });
        }
    }

    /// Lets the server deal with a write, or brings back its reply.
    fn advance_write(&mut self) {
        let Some(place) = self.random.choice(0..self.in_flight.len()) else { return };
        let InFlight { reconcile, precondition, landed } = self.in_flight[place];
        let Some(landed) = landed else {
            let is_accepted = precondition.is_none_or(|version| version == self.stored);
            self.in_flight[place].landed = Some(is_accepted.then(|| self.store()));
            return;
        };
        self.in_flight.swap_remove(place);
        let address = Address::new(ResourceType::cluster_scoped("v1", "A", "as"), "", &self.random.u8(..3).to_string());
        if self.random.u8(..5) == 0 {
            let write = UnknownWrite::new(CLUSTER, address.clone(), reconcile, Instant::now());
            self.key.state().writes.unknown(write.of_create(None, self.random.bool()));
            self.unknown.push((address, self.latest));
        } else if let Some(version) = landed {
            let (from, to) = (precondition.map(|version| version.to_string()), version.to_string());
            let updated =
                from.as_ref().map(|from| Effect::Updated { uid: "uid", from, to: &to, edits_reconciled_spec: false });
            self.key.state().writes.done(Some(&address), &updated.unwrap_or(Effect::Unattributed));
            self.readable = self.readable.max(version);
        }
        self.key.end_write(reconcile);
    }

    fn finish(&mut self, ending: Ending) {
        let is_called = self.running.as_ref().is_some_and(|running| running.is_called);
        if is_called && self.in_flight.iter().all(|write| write.reconcile != self.latest) {
            self.end(ending);
        }
    }

    fn end(&mut self, ending: Ending) {
        let decision = self.key.state().end(ending, Instant::now());
        decision.requeues.into_iter().for_each(|when| self.queue.schedule((), when));
        self.running.take().unwrap().job.done();
    }
}

async fn explore(seed: u64) -> bool {
    let queue = WorkQueue::new(Backoff::default());
    let enqueuing = queue.clone();
    let brake = Brake { rounds: 4, interval: Duration::from_secs(1) };
    let mut world = World {
        random: fastrand::Rng::with_seed(seed),
        queue: &queue,
        key: Key::new(brake, When::NOW, move |when| enqueuing.schedule((), when)),
        stored: 1,
        watched: 1,
        readable: 1,
        deleted_at: None,
        undelivered: VecDeque::new(),
        last_outside_edit: 1,
        reconciled: 0,
        running: None,
        contexts: Vec::new(),
        in_flight: Vec::new(),
        unknown: Vec::new(),
        latest: 0,
        first_cleanup: None,
    };
    world.key.notify(KeyEvent::Other("the start"));
    let endings = [
        Ending::Succeeded(None),
        Ending::Failed(None),
        Ending::Failed(Some(Duration::from_secs(9))),
        Ending::Conflicted,
    ];
    for _ in 0..20 {
        for _ in 0..world.random.usize(..40) {
            match world.random.u8(..16) {
                0 => world.edit(),
                1 | 2 => world.deliver(false),
                3 => world.deliver(true),
                4 | 5 => world.take_from_queue(),
                6..=8 => world.prepare(),
                9 | 10 => world.send(),
                11..=13 => world.advance_write(),
                14 => world.finish(endings[fastrand::usize(..endings.len())]),
                _ => advance(Duration::from_millis(fastrand::u64(..500))).await,
            }
        }
        // Left alone, the key must come to the last edit even if every reconcile is given up.
        for _ in 0..60 {
            world.advance_write();
            world.deliver(fastrand::bool());
            world.take_from_queue();
            world.prepare();
            world.finish(Ending::Failed(None));
            advance(Duration::from_secs(2)).await;
        }
        assert!(world.reconciled >= world.last_outside_edit, "an event was lost");
    }
    world.first_cleanup.is_some()
}

#[test]
fn no_event_is_lost_no_reconciles_overlap_no_write_follows_a_cleanup_and_every_unknown_outcome_is_settled() {
    let cleanups = super::seeds().filter(|&seed| {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        fastrand::seed(seed);
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| runtime.block_on(explore(seed))));
        outcome.unwrap_or_else(|_| panic!("seed {seed}"))
    });
    assert!(cleanups.count() * 2 > super::seeds().count(), "too few runs came to a cleanup");
}

#[test]
fn a_cleanup_waits_until_an_unanswered_create_can_no_longer_land() {
    let (key, start) = (Key::new(Brake::default(), When::NOW, |_| ()), Instant::now());
    let address = Address::new(ResourceType::cluster_scoped("v1", "A", "as"), "", "outside");
    let mut state = key.state();
    let first = state.begin(Default::default(), start).number;
    state.observe(&Entry::for_test("a", "uid", 1, &json!({})), false);
    state.writes.unknown(UnknownWrite::new(CLUSTER, address.clone(), first, start).of_create(None, true));
    state.end(Ending::Failed(None), start);

    for (elapsed, expected) in [(5, Step::Postpone(Duration::from_secs(30))), (35, Step::Run)] {
        let now = start + Duration::from_secs(elapsed);
        state.begin(Default::default(), now);
        state.observe(&Entry::for_test("a", "uid", 2, &json!({"deletionTimestamp": "2020-01-01T00:00:00Z"})), false);
        assert_eq!(state.next_step(CLUSTER, now), Step::Settle(address.clone()));
        state.settled(CLUSTER, &address, false);
        assert_eq!(state.next_step(CLUSTER, now), expected);
        state.end(Ending::Waiting(None), now);
    }
}

#[test]
fn a_cleanup_also_waits_if_the_retry_of_an_unanswered_create_has_succeeded() {
    let (key, start) = (Key::new(Brake::default(), When::NOW, |_| ()), Instant::now());
    let address = Address::new(ResourceType::cluster_scoped("v1", "A", "as"), "", "outside");
    let mut state = key.state();
    let first = state.begin(Default::default(), start).number;
    state.observe(&Entry::for_test("a", "uid", 1, &json!({})), false);
    state.writes.unknown(UnknownWrite::new(CLUSTER, address.clone(), first, start).of_create(None, true));
    state.writes.confirmed(CLUSTER, &address);
    state.end(Ending::Succeeded(None), start);

    state.begin(Default::default(), start);
    state.observe(&Entry::for_test("a", "uid", 2, &json!({"deletionTimestamp": "2020-01-01T00:00:00Z"})), false);
    assert_eq!(state.next_step(CLUSTER, start + Duration::from_secs(5)), Step::Postpone(Duration::from_secs(30)));
    assert_eq!(state.next_step(CLUSTER, start + Duration::from_secs(35)), Step::Run);
}
