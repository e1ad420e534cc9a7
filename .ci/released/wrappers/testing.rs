use std::sync::LazyLock;

use kube_lookout::{Controller, Informers, Manager, Scope};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::{ControlPlane, SimulatedNodes, eventually};

use crate::tutorial::reconcile;

// BLOCK docs/testing.md 1

async fn run_pods(client: kube::Client) -> anyhow::Result<()> {
    // BLOCK docs/testing.md 2
    Ok(())
}
