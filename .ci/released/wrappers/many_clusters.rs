use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube_lookout::controller::Trigger;
use kube_lookout::fleet::{ClusterKey, Fleet};
use kube_lookout::{Action, Context, Controller, Manager, Query, Scope};

fn read(fleet: Fleet) {
    // BLOCK docs/many-clusters.md 1
}

fn control(manager: Manager, fleet: Fleet) {
    // BLOCK docs/many-clusters.md 2
}
