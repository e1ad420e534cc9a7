//! Controllers that keep the cluster itself in order.

pub(crate) mod csr;
pub(crate) mod garbage_collector;
pub(crate) mod namespace;
pub(crate) mod pull_secrets;
pub(crate) mod resource_quota;
mod root_ca;
pub(crate) mod service_account;
pub(crate) mod volumes;
