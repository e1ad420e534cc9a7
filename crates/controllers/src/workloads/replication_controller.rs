//! Keeps the right number of pods for each ReplicationController, which is a ReplicaSet with a simpler selector.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetStatus};
use k8s_openapi::api::core::v1::{ReplicationController, ReplicationControllerStatus};
use serde_json::json;

use super::replicaset::{self, BURST, Replicating};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "replicationcontroller",
    group: "workloads",
    summary: "Keeps the right number of pods for each ReplicationController",
    upstream: &["replicationcontroller-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "replicationcontrollers"),
        may(&["patch"], "", "replicationcontrollers/status"),
        may(&["update"], "", "replicationcontrollers/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[BURST.setting]],
    ..Registration::of(|manager, settings| {
        replicaset::add::<ReplicationController>(REGISTRATION.name, manager, settings)
    })
};

impl Replicating for ReplicationController {
    type Status = ReplicationControllerStatus;

    fn as_replica_set(self: Arc<Self>) -> serde_json::Result<Arc<ReplicaSet>> {
        let mut spec = json!(self.spec);
        spec["selector"] = json!({"matchLabels": spec["selector"]});
        serde_json::from_value(json!({"metadata": self.metadata, "spec": spec, "status": self.status})).map(Arc::new)
    }

    fn own_status(status: ReplicaSetStatus) -> serde_json::Result<Self::Status> {
        serde_json::from_value(json!(status))
    }
}
