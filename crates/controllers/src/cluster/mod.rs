//! Controllers that keep the cluster itself in order.

pub(crate) mod garbage_collector;
pub(crate) mod service_account;
