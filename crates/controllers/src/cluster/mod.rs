//! Controllers that keep the cluster itself in order.

pub(crate) mod csr;
pub(crate) mod garbage_collector;
pub(crate) mod legacy_token;
pub(crate) mod namespace;
pub(crate) mod nodes;
pub(crate) mod pull_secrets;
pub(crate) mod resource_quota;
pub(crate) mod role_aggregation;
mod root_ca;
pub(crate) mod service_account;
pub(crate) mod volumes;
