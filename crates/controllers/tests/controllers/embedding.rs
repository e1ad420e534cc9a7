//! What an operator's own tests would do.

use kube_lookout::Manager;
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::ControlPlane;
use serde_json::json;

use crate::garbage_collector::reference;
use crate::objects::{NAMES, definition, object};
use crate::scenario::Side;

#[tokio::test(flavor = "multi_thread")]
async fn the_children_of_a_custom_resource_are_collected() -> anyhow::Result<()> {
    let cluster = ControlPlane::builder().start()?;
    let manager = Manager::builder("test").client(cluster.client().await?).build().await?;
    "*".parse::<Selection>()?.add_to(&manager, &Config::default().root_ca(cluster.root_ca()))?;
    tokio::spawn(manager.run_until(std::future::pending()));

    let kubectl = cluster.kubectl();
    kubectl.put(&definition("outside.example", &json!({})));
    kubectl.tell("wait crd/widgets.outside.example --for=condition=Established");
    kubectl.put(&object("outside.example/v1", "Widget", "parent", json!({})));
    kubectl.put(&object(
        "v1",
        "Secret",
        "child",
        json!({"metadata": {"ownerReferences": [reference(&kubectl, "widget parent")]}}),
    ));
    kubectl.tell("delete widget parent");
    kubectl.shows("secrets", NAMES, "");
    Ok(())
}
