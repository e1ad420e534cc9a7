//! What the parts of one run share: the server, the history, the processes and the first violation.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::Setup;
use super::checks::{Check, Violation};
use super::collector::Collector;
use super::disturb::Schedule;
use super::history::{Actor, Change, Entry, History, is_bookkeeping, outside_id, title};
use super::outside::Model;
use super::plan::Plan;
use super::process::Replicas;
use super::settle::Activity;
use super::user::Progress;
use crate::server::ApiServer;

tokio::task_local! {
    /// Whose request the server is handling, and whether it is late.
    pub(super) static SENDER: (Actor, bool);
}

/// No lock is held across an await.
pub(super) struct World {
    pub(super) setup: Arc<Setup>,
    pub(super) server: ApiServer,
    pub(super) history: Mutex<History>,
    pub(super) outside: Mutex<Box<dyn Model>>,
    pub(super) schedule: Mutex<Schedule>,
    pub(super) activity: Mutex<Activity>,
    pub(super) progress: Progress,
    pub(super) replicas: Replicas,
    pub(super) collector: Collector,
    /// Notified by each change but those of Leases and Events.
    pub(super) changed: Notify,
    pub(super) violation: Mutex<Option<Violation>>,
    pub(super) failed: CancellationToken,
}

impl World {
    pub(super) fn new(setup: Arc<Setup>, server: ApiServer, plan: Option<Plan>) -> Arc<Self> {
        let outside = (setup.outside)();
        let mut history = History::new(server.objects().into_iter().collect());
        history.objects.extend(as_object(&*outside).map(|state| (outside_id(), state)));
        Arc::new_cyclic(|this: &Weak<Self>| {
            let this = this.clone();
            server.on_change(move |change| {
                let (actor, is_late) = SENDER.try_get().unwrap_or((Actor::Cluster, false));
                let (id, before, after) = (change.id.clone(), change.before.clone(), change.after.clone());
                this.upgrade().inspect(|world| world.observe(Change { actor, is_late, id, before, after }));
            });
            Self {
                setup,
                server,
                history: Mutex::new(history),
                outside: Mutex::new(outside),
                schedule: Mutex::new(Schedule::new(plan)),
                activity: Mutex::default(),
                progress: Progress::default(),
                replicas: Replicas::default(),
                collector: Collector::default(),
                changed: Notify::new(),
                violation: Mutex::default(),
                failed: CancellationToken::new(),
            }
        })
    }

    pub(super) fn note(&self, text: String) {
        self.record(Entry::Note(text));
    }

    /// Nothing is recorded after a violation, so that the story ends with it.
    pub(super) fn record(&self, entry: Entry) {
        if !self.failed.is_cancelled() {
            self.history.lock().record(entry);
        }
    }

    /// Ends the run.
    pub(super) fn fail(&self, violation: Violation) {
        self.violation.lock().get_or_insert(violation);
        self.failed.cancel();
    }

    /// Records the state of the outside system, and tells whether it has changed.
    pub(super) fn observe_outside(&self, actor: Actor) -> bool {
        let after = as_object(&**self.outside.lock());
        let before = self.history.lock().objects.get(&outside_id()).cloned();
        let has_changed = before != after;
        if has_changed {
            self.observe(Change { actor, is_late: false, id: outside_id(), before, after });
        }
        has_changed
    }

    fn observe(&self, change: Change) {
        if self.failed.is_cancelled() {
            return;
        }
        self.collector.observe(&change);
        if is_bookkeeping(&change.id.group, &change.id.plural) {
            if change.id.plural == "leases" && change.actor.is_operator() {
                self.activity.lock().note_lease(&change);
            }
            return self.record(Entry::Change(change));
        }
        let written = change.after.clone().or(change.before.clone());
        self.record(Entry::Change(change));
        self.note_write();
        self.changed.notify_waiters();

        let outside = self.outside.lock();
        let history = self.history.lock();
        if let Some((name, _)) = self.setup.invariants.iter().find(|(_, holds)| !holds(&history.objects, &**outside)) {
            let about = written.as_deref().map(title).unwrap_or_default();
            self.fail(Violation::new(
                Check::Invariant,
                format!("the invariant {name:?} is broken by a write of {about}"),
            ));
        }
    }
}

/// `None` for a simulation that has no outside system.
fn as_object(outside: &dyn Model) -> Option<Arc<Value>> {
    let state = outside.to_json();
    (!state.is_null()).then(|| Arc::new(json!({"kind": "the outside system", "state": state})))
}
