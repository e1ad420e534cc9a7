//! Records Kubernetes Events, as `kubectl describe` shows them.

mod correlator;
mod publish;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};

use self::correlator::Occurrence;
use self::publish::Message;
use crate::clock;
use crate::cluster::{Address, Server, Target};
use crate::lease_term::LeaseTerm;

const QUEUE_LENGTH: usize = 1000;

/// Something that happened to an object, for people to read.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use]
pub struct Event {
    is_warning: bool,
    reason: String,
    note: String,
    action: String,
    related: Option<Value>,
}

/// Writes Events to `events.k8s.io/v1` in the background, and copies each to the log. Clones share one queue.
///
/// - Repeats become a count on one Event. From the tenth note for one reason within ten minutes, so do the rest.
/// - An object gets 25 new Events of each type, and then one every five minutes.
/// - Recording never waits. What is lost is [counted](Self::dropped).
#[derive(Clone)]
pub struct Recorder {
    controller: Arc<str>,
    /// `None` if it only logs.
    queue: Option<mpsc::Sender<Message>>,
    term: Arc<LeaseTerm>,
    losses: Arc<Losses>,
}

/// How many Events have been lost, for each cause.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dropped {
    /// A thousand were already waiting to be written.
    pub overflow: u64,
    /// Their object had had its share.
    pub spam: u64,
    /// The server refused them or could not be reached, or their controller had lost its Lease.
    pub failed: u64,
}

#[derive(Default)]
struct Losses {
    overflow: AtomicU64,
    spam: AtomicU64,
    failed: AtomicU64,
}

impl Event {
    /// `reason` is a short word for programs, such as `Scaled`. A note is cut at 1 KiB.
    pub fn normal(reason: &str, note: impl Into<String>) -> Self {
        Self { is_warning: false, reason: reason.into(), note: note.into(), action: "Reconcile".into(), related: None }
    }

    /// Like [`normal`](Self::normal), for something that someone may have to act on.
    pub fn warning(reason: &str, note: impl Into<String>) -> Self {
        Self { is_warning: true, ..Self::normal(reason, note) }
    }

    /// What was done or tried, such as `Binding`. The default is `Reconcile`.
    pub fn action(self, action: &str) -> Self {
        Self { action: action.into(), ..self }
    }

    /// A second object that it concerns.
    pub fn related<K>(self, object: impl Into<Target<K>>) -> Self {
        Self { related: Some(reference(&object.into())), ..self }
    }
}

impl Recorder {
    /// `controller` appears as the source of each Event.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn new(client: kube::Client, controller: &str) -> Self {
        let ((queue, messages), losses) = (mpsc::channel(QUEUE_LENGTH), Arc::<Losses>::default());
        tokio::spawn(publish::run(Server::new(client), messages, losses.clone()));
        Self { controller: controller.into(), queue: Some(queue), term: LeaseTerm::unlimited(), losses }
    }

    /// Records an Event about an object.
    pub fn record<K>(&self, regarding: impl Into<Target<K>>, event: Event) {
        let (regarding, Event { reason, note, .. }) = (regarding.into(), &event);
        if event.is_warning {
            tracing::warn!(object = %regarding.address, reason, note, "event");
        } else {
            tracing::info!(object = %regarding.address, reason, note, "event");
        }
        self.record_without_logging(regarding, event);
    }

    pub(crate) fn record_without_logging<K>(&self, regarding: impl Into<Target<K>>, event: Event) {
        let occurrence = Occurrence {
            controller: self.controller.clone(),
            regarding: reference(&regarding.into()),
            event,
            time: clock::now(),
            term: self.term.clone(),
        };
        if self.queue.as_ref().is_some_and(|queue| queue.try_send(Message::Record(Box::new(occurrence))).is_err()) {
            self.losses.overflow.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits until everything that has been recorded is written or lost.
    pub async fn flush(&self) {
        let Some(queue) = &self.queue else { return };
        let (done, flushed) = oneshot::channel();
        _ = queue.send(Message::Flush(done)).await;
        _ = flushed.await;
    }

    /// What has been lost since the start.
    pub fn dropped(&self) -> Dropped {
        let Losses { overflow, spam, failed } = &*self.losses;
        let [overflow, spam, failed] = [overflow, spam, failed].map(|count| count.load(Ordering::Relaxed));
        Dropped { overflow, spam, failed }
    }

    /// It shares the counts, but writes nothing, and does not keep the writer running.
    pub(crate) fn logging_only(&self) -> Self {
        Self { queue: None, ..self.clone() }
    }

    pub(crate) fn during(&self, term: Arc<LeaseTerm>) -> Self {
        Self { term, ..self.clone() }
    }

    pub(crate) fn named(&self, controller: &str) -> Self {
        Self { controller: controller.into(), ..self.clone() }
    }
}

/// It has no version, so that the same thing said of two states is a repeat.
fn reference<K>(Target { address: Address { resource, key }, uid, .. }: &Target<K>) -> Value {
    let api = resource.api();
    json!({"apiVersion": api.api_version, "kind": api.kind, "namespace": key.namespace(), "name": key.name(), "uid": uid})
}
