//! Controllers that write to one object, in simulated time.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use tokio::time::Instant;

use crate::cache::Entry;
use crate::cluster::{KeyEvent, Transition};
use crate::key::{Brake, Effect, Ending, KeyState};
use crate::queue::When;

const TICK: Duration = Duration::from_millis(5);

/// Gives the annotation that a reconcile sets, if it sets one.
type Reconciler = fn(&Value) -> Option<(&'static str, Value)>;

struct Simulation {
    random: fastrand::Rng,
    now: Instant,
    annotations: Value,
    object: Arc<Entry>,
    keys: Vec<Simulated>,
    writes: usize,
}

struct Simulated {
    state: KeyState,
    reconciler: Reconciler,
    due: Option<Instant>,
    is_named: bool,
}

impl Simulation {
    fn new(seed: u64, reconcilers: &[Reconciler]) -> Self {
        let now = Instant::now();
        let key = |&reconciler| Simulated {
            state: KeyState::new(Brake::default()),
            reconciler,
            due: Some(now),
            is_named: false,
        };
        let object = Entry::for_test("a", "uid", 1, &json!({}));
        let keys = reconcilers.iter().map(key).collect();
        Self { random: fastrand::Rng::with_seed(seed), now, annotations: json!({}), object, keys, writes: 0 }
    }

    /// Gives the longest delay that the event got.
    fn annotate(&mut self, name: &str, value: &Value, writer: Option<usize>) -> Duration {
        self.annotations[name] = value.to_string().into();
        let version = self.object.resource_version().parse::<u64>().unwrap() + 1;
        let new = Entry::for_test("a", "uid", version, &json!({"annotations": self.annotations}));
        let old = std::mem::replace(&mut self.object, new.clone());
        if let Some(writer) = writer {
            let (from, to) = (old.resource_version(), new.resource_version());
            self.keys[writer]
                .state
                .writes
                .done(None, &Effect::Updated { uid: "uid", from, to, edits_reconciled_spec: false });
        }
        let event = KeyEvent::Changed(Transition::Updated(old, new));
        let now = self.now;
        let delays = self.keys.iter_mut().filter_map(|key| {
            let when = key.state.on_event(event.clone(), When::NOW, now)?;
            key.requeue(when, now);
            Some(when.delay())
        });
        delays.max().unwrap_or_default()
    }

    /// Gives how many writes there were.
    fn run(&mut self, time: Duration) -> usize {
        let (end, before) = (self.now + time, self.writes);
        while self.now < end {
            self.now += TICK;
            let place = self.random.usize(..self.keys.len());
            let key = &mut self.keys[place];
            if key.due.take_if(|due| *due <= self.now).is_none() {
                continue;
            }
            key.state.begin(Default::default(), self.now);
            key.state.observe(&self.object, false);
            if let Some((name, value)) = (key.reconciler)(&self.annotations) {
                self.writes += 1;
                self.annotate(name, &value, Some(place));
            }
            let key = &mut self.keys[place];
            let decision = key.state.end(Ending::Succeeded(None), self.now);
            key.is_named |= decision.hot_loop.is_some();
            decision.requeues.into_iter().for_each(|when| key.requeue(when, self.now));
        }
        self.writes - before
    }
}

impl Simulated {
    fn requeue(&mut self, when: When, now: Instant) {
        self.due = self.due.into_iter().chain([now + when.delay()]).min();
    }
}

fn stamp(name: &'static str) -> Option<(&'static str, Value)> {
    Some((name, fastrand::u64(..).into()))
}

fn insist(annotations: &Value, on: u8) -> Option<(&'static str, Value)> {
    (annotations["owner"] != *on.to_string()).then(|| ("owner", on.into()))
}

#[test]
fn every_loop_settles_to_about_one_write_a_second_is_named_and_lets_an_outside_edit_through() {
    let loops: [&[Reconciler]; 5] = [
        &[|_| stamp("a")],
        &[|_| stamp("a"), |_| stamp("b")],
        &[|_| stamp("a"), |_| stamp("b"), |_| stamp("c")],
        &[|_| stamp("a"), |_| stamp("b"), |_| stamp("c"), |_| stamp("d")],
        &[|it| insist(it, 1), |it| insist(it, 2)],
    ];
    for (seed, reconcilers) in super::seeds().take(100).zip(loops.into_iter().cycle()) {
        let mut simulation = Simulation::new(seed, reconcilers);
        simulation.run(Duration::from_secs(30));
        let writes = simulation.run(Duration::from_secs(100));
        assert!((45..=150).contains(&writes), "seed {seed}: {writes} writes in 100 s");
        assert!(simulation.keys.iter().any(|key| key.is_named), "seed {seed}");
        for edit in 0..5 {
            assert_eq!(simulation.annotate("user", &edit.into(), None), Duration::ZERO, "seed {seed}");
            assert!(simulation.run(Duration::from_secs(3)) < 15, "seed {seed}: the edit released the brake");
        }
    }
}

#[test]
fn a_writer_that_goes_on_by_itself_is_never_taken_for_a_loop() {
    let mirror: Reconciler = |it| (it["copy"] != *it["source"].to_string()).then(|| ("copy", it["source"].clone()));
    for period in [20, 100, 400, 700, 1000, 3000].map(Duration::from_millis) {
        let mut simulation = Simulation::new(0, &[mirror]);
        let mut edits_behind = 0;
        for edit in 0..2000 {
            simulation.annotate("source", &edit.into(), None);
            edits_behind += usize::from(simulation.run(period) == 0);
        }
        // The key waits once in each few hundred edits, to learn whether the writer then goes quiet.
        assert!(edits_behind <= 2000 / 64, "{period:?}: {edits_behind}");
        assert!(!simulation.keys[0].is_named, "{period:?}");
    }
}
