//! The parts of a manager that its admin pages tell of.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::Serialize;

use crate::cluster::Cluster;
use crate::controller::monitor::Monitor;
use crate::election::Standing;
use crate::events::Recorder;
use crate::informer::Census;

pub(crate) struct Subject {
    pub(crate) name: String,
    pub(crate) monitors: Mutex<Vec<Arc<Monitor>>>,
    pub(super) cluster: Weak<Cluster>,
    pub(super) standing: Option<Arc<Standing>>,
    pub(super) recorder: Recorder,
    phase: Mutex<Phase>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Phase {
    Starting,
    Running,
    Stopping,
}

impl Subject {
    pub(crate) fn new(
        name: String,
        cluster: &Arc<Cluster>,
        standing: Option<Arc<Standing>>,
        recorder: &Recorder,
    ) -> Self {
        let (cluster, recorder, phase) =
            (Arc::downgrade(cluster), recorder.logging_only(), Mutex::new(Phase::Starting));
        Self { name, monitors: Mutex::default(), cluster, standing, recorder, phase }
    }

    pub(crate) fn keep_journals(&self) {
        self.monitors().iter().for_each(|monitor| _ = monitor.journal.get_or_init(Mutex::default));
    }

    pub(crate) fn advance_to(&self, next: Phase) {
        let mut phase = self.phase.lock();
        *phase = next.max(*phase);
    }

    pub(super) fn phase(&self) -> Phase {
        if self.cluster.strong_count() == 0 { Phase::Stopping } else { *self.phase.lock() }
    }

    pub(super) fn monitors(&self) -> Vec<Arc<Monitor>> {
        self.monitors.lock().clone()
    }

    pub(super) fn census(&self) -> Vec<Census> {
        self.cluster.upgrade().map(|cluster| cluster.informers.census()).unwrap_or_default()
    }
}
