//! Renews the Lease of each simulated Node, as a kubelet does.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::api::{Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use kube_lookout::{Action, Context};
use serde_json::json;

use super::{FIELD_MANAGER, Outcome, node};

const INTERVAL: Duration = Duration::from_secs(10);
const LEASE_SECONDS: u32 = 40;

pub(super) async fn renew(node: Arc<Node>, cx: Context<Node>) -> Outcome {
    if !node::is_running(&node) {
        return Ok(Action::done());
    }
    let name = node.name_any();
    let lease = json!({
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": name, "ownerReferences": [node.owner_ref(&())]},
        "spec": {"holderIdentity": name, "leaseDurationSeconds": LEASE_SECONDS, "renewTime": format!("{:.6}", cx.now())},
    });
    // Through the context, each renewal would be a trigger for the next.
    let leases = Api::<Lease>::namespaced(cx.client(), "kube-node-lease");
    leases.patch(&name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(lease)).await?;
    Ok(Action::requeue_after(INTERVAL))
}
