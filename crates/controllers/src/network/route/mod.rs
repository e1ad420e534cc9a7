//! Keeps a route to each node's pods.

#[cfg(target_os = "linux")]
mod netlink;
mod provider;

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Node;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube_lookout::context::{Error, Patch, Target};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Query, clock};
use serde::Deserialize;
use serde_json::json;

pub use self::provider::{Hop, Route, RouteProvider, RouteRequest};
use super::addresses::{self, Family, NodeAddress};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_SINGLE_KEY};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "route",
    group: "network",
    summary: "Keeps a route to each node's pods",
    permissions: &[may(&["get", "list", "watch"], "", "nodes"), may(&["patch"], "", "nodes/status"), MAY_RECORD_EVENTS],
    settings: &[&[CLUSTER.setting, PERIOD.setting], OF_A_SINGLE_KEY],
    ..Registration::of(add_to)
};

const CLUSTER: Key<Vec<IpNet>> =
    Key::required("clusterCIDRs", "The networks of all pods; no route beyond them is touched");
const PERIOD: Key<Duration> =
    Key::new("period", "10s", "How often the routes are checked, besides when a node changes");
const OPERATIONS_AT_ONCE: usize = 200;
const CONDITION: &str = "NetworkUnavailable";

struct State {
    provider: Arc<dyn RouteProvider>,
    cluster: Vec<IpNet>,
    period: Duration,
}

type Context = kube_lookout::Context<(), State>;

#[derive(Deserialize, PartialEq)]
struct Host {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: Status,
}

#[derive(Deserialize, PartialEq)]
struct Metadata {
    name: String,
    uid: String,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Spec {
    #[serde(rename = "podCIDRs")]
    networks: Vec<String>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Status {
    addresses: Vec<NodeAddress>,
    conditions: Vec<Condition>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

/// What is left to do about one of a node's networks.
enum Step {
    Nothing,
    Create(RouteRequest),
    Report(String),
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::refuse_dry_run(manager)?;
    let provider = settings.parts().routes.clone().map_or_else(own_provider, Ok)?;
    let state = State { provider, cluster: settings.get(&CLUSTER)?, period: settings.get(&PERIOD)? };
    let controller = Controller::keyed(REGISTRATION.name, state, reconcile);
    manager.add(settings.tune(controller.trigger(Trigger::stream(stream::iter(["routes"]))).reads::<Node>())?);
    Ok(())
}

fn own_provider() -> anyhow::Result<Arc<dyn RouteProvider>> {
    #[cfg(target_os = "linux")]
    return Ok(Arc::new(netlink::RoutingTable));
    #[cfg(not(target_os = "linux"))]
    anyhow::bail!("its own provider needs Linux");
}

async fn reconcile(_: &str, cx: Context) -> anyhow::Result<Action> {
    let State { provider, cluster, period } = cx.state();
    let hosts = Vec::from_iter(cx.list_views::<Node, Host>(&Query::all()).await?.into_iter().map(|(_, host)| host));
    let routes = provider.list().await.map_err(anyhow::Error::from_boxed)?;
    let (steps, unwanted) = plan(&hosts, routes, cluster);

    // These come first, since one may be in the way of its replacement.
    let deletions = Vec::from_iter(unwanted.iter().map(|route| delete(route, &**provider)));
    stream::iter(deletions).buffer_unordered(OPERATIONS_AT_ONCE).count().await;
    let settlings = Vec::from_iter(hosts.iter().zip(steps).map(|(host, steps)| settle(host, steps, &cx)));
    let outcomes: Vec<_> = stream::iter(settlings).buffer_unordered(OPERATIONS_AT_ONCE).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    Ok(Action::requeue_after(*period))
}

/// Gives the steps of each node, and the routes to delete. Of two nodes with one network, the one that has the route keeps it.
fn plan(hosts: &[Host], mut routes: Vec<Route>, cluster: &[IpNet]) -> (Vec<Vec<Step>>, Vec<Route>) {
    let is_within = |network: &IpNet| cluster.iter().any(|all| all.contains(network));
    let (listed, mut kept) = (HashSet::<Route>::from_iter(routes.clone()), HashSet::new());
    let mut step = |host: &Host, network: &String| match network.parse().ok().filter(is_within) {
        None => Step::Report(format!("its network {network} is outside clusterCIDRs")),
        Some(network) => {
            let request = host.request(network);
            let found = request.routes().find(|route| listed.contains(route));
            found.map_or(Step::Create(request), |route| {
                kept.insert(route);
                Step::Nothing
            })
        }
    };
    let mut steps: Vec<Vec<_>> =
        hosts.iter().map(|host| host.spec.networks.iter().map(|it| step(host, it)).collect()).collect();

    let mut taken = HashSet::<IpNet>::from_iter(kept.iter().map(|route| route.destination));
    for step in steps.iter_mut().flatten() {
        if let Step::Create(RouteRequest { destination, .. }) = step
            && !taken.insert(*destination)
        {
            *step = Step::Report(format!("another node has its network {destination}"));
        }
    }
    let is_ours = |it: &IpNet| cluster.iter().any(|all| all.contains(&it.network()) || all.contains(&it.broadcast()));
    routes.retain(|route| is_ours(&route.destination) && !kept.contains(route));
    (steps, routes)
}

async fn delete(route: &Route, provider: &dyn RouteProvider) {
    match provider.delete(route).await {
        Ok(()) => tracing::info!(destination = %route.destination, "deleted a route"),
        Err(error) => {
            tracing::warn!(destination = %route.destination, error = kube_lookout::report(&*error), "cannot delete a route")
        }
    }
}

async fn settle(host: &Host, steps: Vec<Step>, cx: &Context) -> Result<(), Error> {
    let (target, mut is_routed) = (|| Target::<Node>::named("", &host.metadata.name), true);
    for step in &steps {
        let failure = match step {
            Step::Nothing => continue,
            Step::Report(flaw) => flaw.clone(),
            Step::Create(request) => match cx.state().provider.create(request).await {
                Ok(()) => continue,
                Err(error) => format!("cannot route {}: {}", request.destination, kube_lookout::report(&*error)),
            },
        };
        cx.recorder().record(target().with_uid(&host.metadata.uid), Event::warning("FailedToCreateRoute", failure));
        is_routed = false;
    }
    let (status, reason, message) = match is_routed {
        true => ("False", "RouteCreated", "every network of its pods has a route"),
        false => ("True", "NoRouteCreated", "a network of its pods has no route"),
    };
    if !steps.is_empty() && !host.status.conditions.iter().any(|it| it.r#type == CONDITION && it.status == status) {
        let now = Time(clock::now());
        let condition = json!({"type": CONDITION, "status": status, "reason": reason, "message": message, "lastTransitionTime": now, "lastHeartbeatTime": now});
        cx.patch(target(), Patch::Strategic(json!({"status": {"conditions": [condition]}})))
            .subresource("status")
            .await?;
    }
    Ok(())
}

impl Host {
    fn request(&self, network: IpNet) -> RouteRequest {
        let is_alike = |address: &_| Family::of(*address) == Family::of(network.addr());
        RouteRequest {
            destination: network.trunc(),
            node: self.metadata.name.clone(),
            name_hint: self.metadata.uid.clone(),
            address: addresses::of_node(&self.status.addresses).into_iter().find(is_alike),
        }
    }
}
