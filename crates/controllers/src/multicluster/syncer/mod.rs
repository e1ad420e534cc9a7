//! Runs the workloads of tenants, each with an API server of its own, in one shared cluster.
//!
//! Each kind is synced by a [`SyncPlugin`]. Add one for your own with [`Config::sync_plugin`](crate::Config::sync_plugin).

mod attachment;
mod chosen;
mod custom;
mod engine;
mod extras;
mod pair;
mod plugin;
mod plugins;
mod tenant;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use kube::CustomResourceExt;
use kube_lookout::Manager;
use kube_lookout::fleet::Fleet;
use serde_json::json;

use self::extras::{CUSTOM_RESOURCES, Extras, INGRESSES, PRIORITY_CLASSES};
pub use self::pair::Pair;
pub use self::plugin::{Audience, SyncPlugin};
pub use self::tenant::{Tenant, VirtualCluster, VirtualClusterSpec, VirtualClusterStatus};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

const ALL: &[&str] = &["get", "list", "watch", "create", "patch", "delete"];
const READ: &[&str] = &["get", "list", "watch"];

pub(crate) const REGISTRATION: Registration = Registration {
    name: "tenant-syncer",
    group: "multicluster",
    summary: "Runs the workloads of each VirtualCluster in this cluster",
    needs_every_namespace: true,
    permissions: &[
        may(READ, "tenancy.x-k8s.io", "virtualclusters"),
        may(ALL, "", "namespaces"),
        may(ALL, "", "configmaps"),
        may(ALL, "", "secrets"),
        may(ALL, "", "serviceaccounts"),
        may(ALL, "", "services"),
        may(ALL, "", "endpoints"),
        may(ALL, "", "persistentvolumeclaims"),
        may(ALL, "", "pods"),
        may(&["patch"], "", "pods/status"),
        may(READ, "", "persistentvolumes"),
        may(READ, "", "nodes"),
        may(READ, "", "events"),
        may(READ, "storage.k8s.io", "storageclasses"),
        MAY_RECORD_EVENTS,
    ],
    more_rules: extras::rules,
    settings: &[
        &[PATROL.setting, NODE_EXPIRY.setting],
        &[INGRESSES.setting, PRIORITY_CLASSES.setting, CUSTOM_RESOURCES.setting],
        OF_A_QUEUE,
    ],
    definitions: || vec![crate::definition::open(VirtualCluster::crd(), &json!({}), &[["Phase", ".status.phase"]])],
    ..Registration::of(add_to)
};

const PATROL: Key<Duration> = Key::new("patrolPeriod", "1m", "How often every synced object is compared again");
const NODE_EXPIRY: Key<Duration> =
    Key::new("virtualNodeExpiry", "2m", "How long a tenant keeps a Node that has none of its pods");

pub(crate) type Installer = Arc<dyn Fn(&Manager, Settings<'_>, &Fleet) -> anyhow::Result<()> + Send + Sync>;

pub(crate) fn installer<P: SyncPlugin>(plugin: P) -> (&'static str, Installer) {
    let plugin = Arc::new(plugin);
    (P::ID, Arc::new(move |manager, settings, tenants| engine::add(plugin.clone(), manager, settings, tenants)))
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let extras = Extras::of(settings)?;
    let tenants = attachment::follow(manager, settings)?;
    let mut plugins = BTreeMap::from_iter(plugins::built_in(settings.get(&NODE_EXPIRY)?, &extras));
    plugins.extend(settings.parts().sync_plugins.clone());
    plugins.values().try_for_each(|install| install(manager, settings, &tenants))?;
    extras.custom.into_iter().try_for_each(|chosen| custom::add(chosen, manager, settings, &tenants))
}
