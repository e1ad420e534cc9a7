//! The controllers on a real server, driven by the real kubectl.

mod cluster;
mod replicaset;
mod scheduler;
mod service_account;
