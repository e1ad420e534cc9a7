//! Controllers that span clusters.

pub(crate) mod federation;
pub(crate) mod health;
pub mod syncer;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_lookout::fleet::{ClusterKey, Fleet};
use kube_lookout::{Informer, Manager, Object, Scope};
use serde_json::json;

use crate::config::Settings;
use crate::registry::{Permission, may};

const INVENTORY: &str = "multicluster.x-k8s.io";
const MAY_READ_PROFILES: Permission = may(&["get", "list", "watch"], INVENTORY, "clusterprofiles");
const MAY_READ_KUBECONFIGS: Permission = may(&["get", "list", "watch"], "", "secrets");

/// The clusters of the ClusterProfiles, each named `NAMESPACE/NAME`.
fn members(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<Fleet> {
    let one_map =
        Scope::namespaces([federation::UID_MAP.0]).fields(&format!("metadata.name={}", federation::UID_MAP.1))?;
    Ok(settings.members(|| {
        let fleet = Fleet::new().cache::<ConfigMap>(one_map);
        fleet.follow_cluster_profiles(manager);
        fleet
    }))
}

fn profile_definition() -> Vec<CustomResourceDefinition> {
    let definition = json!({
        "metadata": {"name": format!("clusterprofiles.{INVENTORY}")},
        "spec": {
            "group": INVENTORY,
            "scope": "Namespaced",
            "names": {"kind": "ClusterProfile", "plural": "clusterprofiles"},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true}],
        },
    });
    let columns = [
        ["Healthy", ".status.conditions[?(@.type=='ControlPlaneHealthy')].status"],
        ["Version", ".status.version.kubernetes"],
    ];
    Vec::from_iter(
        serde_json::from_value(definition).map(|it| crate::definition::open(it, &json!({"status": {}}), &columns)),
    )
}

/// A key for each cluster and each wanted object of the manager's own, whenever either is new or the object changes.
fn in_every_cluster<K: 'static>(
    fleet: &Fleet,
    objects: Informer<K>,
    is_wanted: impl Fn(&Object<K>) -> bool + Clone + Send + Sync + 'static,
) -> impl Stream<Item = ClusterKey> + Send + 'static {
    let (clusters, changes, also_wanted) = (fleet.clone(), objects.clone(), is_wanted.clone());
    // It subscribes only once it is read, and so costs a standby nothing.
    let changes = stream::once(async move { changes.subscribe() }).flatten().flat_map(move |event| {
        let key = event.objects().find(|object| also_wanted(object)).map(Object::key);
        stream::iter(
            clusters.names().into_iter().filter_map(move |cluster| Some(ClusterKey::new(cluster, key.clone()?))),
        )
    });
    let joins = fleet.joins().flat_map(move |cluster| {
        let all = objects.cached().into_iter().filter(&is_wanted);
        stream::iter(Vec::from_iter(all.map(|object| ClusterKey::new(&*cluster, object.key()))))
    });
    stream::select(changes, joins)
}
