//! The benchmark. The [`harness`] starts each [`contender`] as a process of its own, on a [`workload`].

pub mod contender;
pub mod harness;
pub mod workload;
