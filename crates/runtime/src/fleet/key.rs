use std::fmt;
use std::sync::Arc;

use crate::ObjectKey;

/// Names an object in one cluster of a fleet.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ClusterKey {
    cluster: Arc<str>,
    object: ObjectKey,
}

impl ClusterKey {
    /// The cluster need not be in any fleet yet.
    pub fn new(cluster: impl Into<Arc<str>>, object: ObjectKey) -> Self {
        Self { cluster: cluster.into(), object }
    }

    /// The cluster's name in its fleet.
    pub fn cluster(&self) -> &str {
        &self.cluster
    }

    /// The object's namespace and name there.
    pub fn object(&self) -> &ObjectKey {
        &self.object
    }
}

impl fmt::Display for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.object, self.cluster)
    }
}

impl fmt::Debug for ClusterKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
