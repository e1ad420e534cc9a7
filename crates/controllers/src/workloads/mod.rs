//! Controllers that create and place pods.

pub(crate) mod replicaset;
pub(crate) mod scheduler;
