//! One attempt to reconcile one key.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::task::TaskTracker;

use super::trail::{Notes, Trail};
use super::{Memory, Name};
use crate::cluster::{Address, Cluster, Error, Result, Stamp};
use crate::events::Recorder;
use crate::tenure::Tenure;
use crate::{Object, ResourceType};

/// What all the passes of one controller share.
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) field_manager: String,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) recorder: Recorder,
}

/// What entitles a pass to act.
pub(crate) struct Warrant {
    pub(crate) tenure: Arc<Tenure>,
    /// The namespace of its key, if the tenure is that of a shard.
    pub(crate) home: Option<String>,
}

pub(crate) struct Pass {
    pub(crate) host: Arc<Host>,
    pub(crate) memory: Arc<Memory>,
    pub(super) tenure: Arc<Tenure>,
    pub(super) home: Option<String>,
    pub(super) recorder: Recorder,
    /// `None` if no one will look.
    pub(crate) trail: Arc<Mutex<Option<Trail>>>,
    /// The object being reconciled, as it was read or last written. `None` if the key is not an object's.
    pub(super) subject: Mutex<Option<Object<()>>>,
    /// The children that it has applied or created.
    pub(super) kept: Mutex<HashSet<Address>>,
    pub(super) in_flight: TaskTracker,
    pub(super) written: Mutex<Written>,
    /// Signalled by a read that must wait for a cache.
    pub(crate) parked: Arc<Notify>,
    pub(super) awaits_operation: AtomicBool,
    /// Whether an expectation has kept the reconciler from being called.
    pub(super) is_held: AtomicBool,
    pub(super) is_dry_run: bool,
    /// Its parts in other clusters, which end with it.
    pub(super) visits: Mutex<Vec<Arc<Pass>>>,
}

/// What the writes of a pass came to.
#[derive(Default)]
pub(crate) struct Written {
    /// The states that are its own doing.
    pub(crate) stamps: Vec<Stamp>,
    /// A signature for each write that changed an object.
    pub(crate) changes: Vec<u64>,
    pub(crate) last: Option<Address>,
    pub(crate) was_outdated: bool,
}

impl Pass {
    pub(crate) fn begin(host: Arc<Host>, memory: Arc<Memory>, warrant: Warrant) -> Arc<Self> {
        memory.lock().passes += 1;
        Arc::new(Self::new(host, memory, warrant))
    }

    pub(super) fn new(host: Arc<Host>, memory: Arc<Memory>, Warrant { tenure, home }: Warrant) -> Self {
        Self {
            is_dry_run: host.cluster.terms.is_dry_run,
            visits: Mutex::default(),
            recorder: host.recorder.during(tenure.clone()),
            host,
            memory,
            tenure,
            home,
            trail: Arc::default(),
            subject: Mutex::default(),
            kept: Mutex::default(),
            in_flight: TaskTracker::new(),
            written: Mutex::default(),
            parked: Arc::default(),
            awaits_operation: AtomicBool::new(false),
            is_held: AtomicBool::new(false),
        }
    }

    pub(super) fn note_read(&self, note: impl FnOnce() -> (String, String)) {
        self.add_note(|trail| &mut trail.reads, note);
    }

    pub(super) fn note_write(&self, note: impl FnOnce() -> (String, String)) {
        self.add_note(|trail| &mut trail.writes, note);
    }

    fn add_note(&self, notes: fn(&mut Trail) -> &mut Notes, note: impl FnOnce() -> (String, String)) {
        if let Some(trail) = &mut *self.trail.lock() {
            notes(trail).add(note);
        }
    }

    /// Waits for any writes that a cancelled pass has left in flight, so that the next one sees them.
    pub(crate) async fn end(&self, has_succeeded: bool) -> Written {
        self.in_flight.close();
        self.in_flight.wait().await;
        if has_succeeded && !self.is_held.load(Ordering::Relaxed) {
            self.memory.keep_only_latest();
        }
        let (mut written, visits) =
            (std::mem::take(&mut *self.written.lock()), std::mem::take(&mut *self.visits.lock()));
        for visit in visits {
            let abroad = Box::pin(visit.end(has_succeeded)).await;
            written.stamps.extend(abroad.stamps);
            written.changes.extend(abroad.changes);
            written.last = written.last.or(abroad.last);
            written.was_outdated |= abroad.was_outdated;
        }
        written
    }

    pub(crate) fn is_waiting(&self) -> bool {
        self.awaits_operation.load(Ordering::Relaxed) || self.is_held.load(Ordering::Relaxed)
    }

    pub(crate) fn set_subject(&self, object: Object<()>) {
        *self.subject.lock() = Some(object);
    }

    pub(crate) fn subject(&self) -> Object<()> {
        self.subject.lock().clone().expect("a context whose type names a kind has an object")
    }

    /// A name without a namespace is in that of the subject.
    pub(super) fn locate(
        &self,
        verb: &str,
        resource: ResourceType,
        Name { namespace, name }: Name<'_>,
    ) -> Result<Address> {
        let subject = self.subject.lock();
        let namespace = namespace.or(subject.as_ref().map(Object::namespace)).unwrap_or_default();
        if namespace.is_empty() && resource.is_namespaced() {
            let why = "no namespace was given, and what is being reconciled has none to lend";
            return Err(Error::refused(format_args!("{verb} {resource} {name:?}"), why));
        }
        Ok(Address::new(resource, namespace, name))
    }
}
