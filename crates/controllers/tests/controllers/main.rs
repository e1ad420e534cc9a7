//! The controllers on a real server, driven by the real kubectl, beside the same scenarios under upstream's.

mod cluster;
mod crashes;
mod deployment;
mod disruption;
mod garbage_collector;
mod history;
mod hpa;
mod job;
mod objects;
mod pod_gc;
mod replicaset;
mod scenario;
mod scheduler;
mod service_account;
mod statefulset;
mod takeover;
