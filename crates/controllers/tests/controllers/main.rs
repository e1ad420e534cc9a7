//! The controllers on a real server, driven by the real kubectl, beside the same scenarios under upstream's.

mod cluster;
mod crashes;
mod csr;
mod deployment;
mod disruption;
mod embedding;
mod garbage_collector;
mod history;
mod hpa;
mod job;
mod namespace;
mod objects;
mod pod_gc;
mod pull_secrets;
mod replicaset;
mod resource_quota;
mod scenario;
mod scheduler;
mod service_account;
mod soak;
mod statefulset;
mod takeover;
mod volumes;
