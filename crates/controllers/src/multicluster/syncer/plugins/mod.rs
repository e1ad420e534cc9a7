//! The plugins that every syncer has.

mod events;
mod nodes;
mod plain;
mod pod_spec;
mod pods;
mod services;
mod storage;

use std::time::Duration;

use super::{Installer, installer};

pub(super) fn built_in(node_expiry: Duration) -> [(&'static str, Installer); 12] {
    [
        installer(plain::Namespaces),
        installer(plain::ConfigMaps),
        installer(plain::Secrets),
        installer(plain::ServiceAccounts),
        installer(services::Services),
        installer(services::ManualEndpoints),
        installer(storage::Claims),
        installer(storage::Volumes),
        installer(storage::Classes),
        installer(events::Events),
        installer(pods::Pods),
        installer(nodes::VirtualNodes { expiry: node_expiry }),
    ]
}
