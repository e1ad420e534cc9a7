//! The Endpoints and the EndpointSlice of the `kubernetes` Service.
//!
//! The server would keep them itself, but it listens on loopback, which no endpoint may name. So they have its port, and an
//! address among those of the simulated nodes, where nothing listens.

use anyhow::Context;
use k8s_openapi::api::core::v1::Endpoints;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::Api;
use kube::api::{Patch, PatchParams};
use kube_lookout_testkit::ControlPlane;
use serde_json::json;

const NAME: &str = "kubernetes";
const ADDRESS: &str = "198.18.255.254";

pub(super) async fn publish(plane: &ControlPlane) -> anyhow::Result<()> {
    let port =
        plane.url().rsplit(':').next().and_then(|port| port.parse::<u16>().ok()).context("the server has no port")?;
    let ports = json!([{"name": "https", "port": port, "protocol": "TCP"}]);
    let endpoints = json!({
        "apiVersion": "v1",
        "kind": "Endpoints",
        "metadata": {"name": NAME, "labels": {"endpointslice.kubernetes.io/skip-mirror": "true"}},
        "subsets": [{"addresses": [{"ip": ADDRESS}], "ports": ports}],
    });
    let slice = json!({
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": NAME, "labels": {"kubernetes.io/service-name": NAME}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [ADDRESS], "conditions": {"ready": true}}],
        "ports": ports,
    });
    let client = plane.client().await?;
    let params = PatchParams::apply("lookout-dev").force();
    let publish = async {
        Api::<Endpoints>::namespaced(client.clone(), "default").patch(NAME, &params, &Patch::Apply(endpoints)).await?;
        Api::<EndpointSlice>::namespaced(client, "default").patch(NAME, &params, &Patch::Apply(slice)).await
    };
    publish.await.map(drop).context("cannot publish the endpoints of the kubernetes Service")
}
