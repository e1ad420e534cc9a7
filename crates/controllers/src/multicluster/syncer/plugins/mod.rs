//! The built-in plugins.

mod definitions;
mod events;
mod ingresses;
mod nodes;
mod plain;
mod pod_spec;
mod pods;
mod priority;
mod services;
mod storage;
mod upward;

use std::time::Duration;

use super::{Extras, Installer, installer};

pub(super) fn built_in(node_expiry: Duration, extras: &Extras) -> Vec<(&'static str, Installer)> {
    let mut plugins = vec![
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
        installer(pods::Pods { keeps_public_priority: extras.priority_classes }),
        installer(nodes::VirtualNodes { expiry: node_expiry }),
    ];
    plugins.extend(extras.ingresses.then(|| installer(ingresses::Ingresses)));
    plugins.extend(extras.priority_classes.then(|| installer(priority::PriorityClasses)));
    if !extras.custom.is_empty() {
        plugins.push(installer(definitions::Definitions(extras.custom.clone())));
    }
    plugins
}
