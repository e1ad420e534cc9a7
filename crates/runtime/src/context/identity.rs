//! Who a controller is, as its writes show it.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::ResourceType;
use crate::cluster::Cluster;
use crate::events::Recorder;

/// Follows a field manager's name in those that are derived from it, as for a second apply to one object.
pub(super) const SEPARATOR: char = '#';

/// What all the reconciles of one controller share.
pub(crate) struct Identity {
    pub(crate) names: Names,
    /// The manager's own cluster.
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) recorder: Recorder,
    /// Every controller of the same manager, this one included.
    pub(crate) controllers: Arc<Mutex<Vec<Names>>>,
}

#[derive(Clone)]
pub(crate) struct Names {
    pub(crate) name: String,
    pub(crate) field_manager: String,
    /// Earlier names or field managers, whose fields and children it takes over.
    pub(crate) former: Vec<String>,
    pub(crate) finalizers: Vec<String>,
    pub(crate) drops_unknown_fields: bool,
    /// `None` if its keys are not objects.
    pub(crate) reconciled: Option<ResourceType>,
}

impl Names {
    pub(crate) fn new(name: &str, reconciled: Option<ResourceType>) -> Self {
        Self {
            name: name.into(),
            field_manager: name.into(),
            former: Vec::new(),
            finalizers: Vec::new(),
            drops_unknown_fields: false,
            reconciled,
        }
    }

    pub(crate) fn has_same_kind(&self, other: &Self) -> bool {
        self.reconciled.as_ref().zip(other.reconciled.as_ref()).is_some_and(|(one, other)| one.is_same_as(other))
    }

    pub(crate) fn has_name(&self, name: &str) -> bool {
        self.name == name || self.former.iter().any(|former| former == name)
    }

    /// Whether a field manager is this controller's, now or formerly.
    pub(super) fn has_manager(&self, manager: &str) -> bool {
        is_derived(manager, &self.field_manager) || self.had_manager(manager)
    }

    pub(super) fn had_manager(&self, manager: &str) -> bool {
        self.former.iter().any(|former| *former != self.field_manager && is_derived(manager, former))
    }
}

impl Identity {
    /// Whether any other controller of the same kind passes a test.
    pub(super) fn has_sibling(&self, test: impl Fn(&Names) -> bool) -> bool {
        let is_sibling = |other: &&Names| other.name != self.names.name && other.has_same_kind(&self.names);
        self.controllers.lock().iter().filter(is_sibling).any(test)
    }
}

/// Whether a field manager is `base` itself, or is derived from it.
pub(super) fn is_derived(manager: &str, base: &str) -> bool {
    manager.strip_prefix(base).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
}
