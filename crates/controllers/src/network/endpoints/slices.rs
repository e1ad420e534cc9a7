//! Keeps the EndpointSlices of each Service.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{Node, Pod, Service, ServiceSpec};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object};
use serde::Deserialize;
use serde_json::json;

use super::Labels;
use super::member::{self, Member};
use super::packing::{Content, Wanted};
use crate::config::Settings;
use crate::network::addresses::Family;
use crate::network::backends::{SERVICE_NAME, slices_of};
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "endpointslice",
    group: "network",
    on_by_default: true,
    summary: "Lists the pods of each Service in its EndpointSlices",
    upstream: &["endpointslice-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "services"),
        may(&["update"], "", "services/finalizers"),
        may(&["list", "watch"], "", "pods"),
        may(&["list", "watch"], "", "nodes"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "discovery.k8s.io", "endpointslices"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[CAPACITY.setting], OF_A_QUEUE],
    ..Registration::of(add_to)
};

const CAPACITY: Key<NonZeroUsize> =
    Key::new("maxEndpointsPerSlice", "100", "The most endpoints in one slice, up to 1000");
const LARGEST_CAPACITY: usize = 1000;
/// It is upstream's value, so that each can take over the other's slices.
pub(super) const MANAGED_BY: (&str, &str) =
    ("endpointslice.kubernetes.io/managed-by", "endpointslice-controller.k8s.io");
const AUTOMATIC_HINTS: [&str; 2] =
    ["service.kubernetes.io/topology-mode", "service.kubernetes.io/topology-aware-hints"];

type Context = kube_lookout::Context<Service, usize>;
/// Of each Node that exists.
type Zones = BTreeMap<String, Option<String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Typed {
    pub(super) address_type: String,
}

#[derive(Deserialize, PartialEq)]
struct Zoned {
    metadata: ZonedMetadata,
}

#[derive(Deserialize, PartialEq)]
struct ZonedMetadata {
    #[serde(default)]
    labels: Zone,
}

#[derive(Deserialize, PartialEq, Default)]
struct Zone {
    #[serde(rename = "topology.kubernetes.io/zone")]
    name: Option<String>,
}

#[derive(Default)]
struct Writes {
    creations: Vec<(Family, Content)>,
    updates: Vec<(Object<EndpointSlice>, Content)>,
    deletions: Vec<Object<EndpointSlice>>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let capacity = settings.get(&CAPACITY)?.get();
    anyhow::ensure!(capacity <= LARGEST_CAPACITY, "its maxEndpointsPerSlice must be at most {LARGEST_CAPACITY}");
    let controller = Controller::with_state(REGISTRATION.name, capacity, reconcile).including_deleting().sharded();
    manager.add(settings.tune(controller.reads::<Pod>().reads::<EndpointSlice>().reads::<PartialObjectMeta<Node>>())?);
    Ok(())
}

async fn reconcile(service: Arc<Service>, cx: Context) -> anyhow::Result<Action> {
    let Some(spec) = super::selecting(&service) else { return Ok(Action::done()) };
    let (name, members) = (service.name_any(), member::of(spec, &cx).await?);
    let (zones, hints) = (zones(&members, &cx).await?, hints(&service, spec, &cx));
    let labels = super::labels(&service, [MANAGED_BY, (SERVICE_NAME, &name)]);

    let mut slices = cx.list::<EndpointSlice>(&slices_of(cx.object().namespace(), &name)?).await?;
    slices.retain(|slice| slice.labels().get(MANAGED_BY.0) == Some(MANAGED_BY.1) && !slice.is_deleting());
    let mut writes = Writes::default();
    for family in Family::of_service(&service) {
        let is_of_family = |slice: &mut Object<EndpointSlice>| {
            slice.controller().is_some_and(|owner| owner.uid == cx.object().uid())
                && slice.view::<Typed>().is_ok_and(|it| it.address_type == family.name())
        };
        let slices = Vec::from_iter(slices.extract_if(.., is_of_family));
        let stored = slices.iter().map(Object::view).collect::<Result<Vec<Content>, _>>()?;
        let mut wanted = Wanted::default();
        for pod in &members {
            endpoint(pod, family, &name, spec, &zones, hints)?
                .into_iter()
                .for_each(|it| wanted.add(pod.ports(spec), it));
        }
        let layout = wanted.pack(&stored, *cx.state());
        writes.creations.extend(layout.new.into_iter().map(|content| (family, content)));
        for ((slice, old), new) in slices.into_iter().zip(stored).zip(layout.stored) {
            match new {
                Some(new) if new == old && labels_of(&slice) == labels => {}
                Some(new) => writes.updates.push((slice, new)),
                None => writes.deletions.push(slice),
            }
        }
    }
    // The rest are of a family that it has given up, or of a predecessor. Or this Service is the predecessor.
    if !slices.is_empty() && cx.fetch(&service).await?.is_some() {
        writes.deletions.extend(slices);
    }
    let sent = writes.send(&labels, &cx).await;
    sent.inspect_err(|error| cx.record(Event::warning("FailedToUpdateEndpointSlices", error.message())))?;
    Ok(Action::done())
}

async fn zones(members: &[Member], cx: &Context) -> Result<Zones, Error> {
    let mut zones = Zones::new();
    for node in members.iter().map(Member::node).filter(|node| !node.is_empty()) {
        if !zones.contains_key(node) {
            let found = cx.view::<PartialObjectMeta<Node>, Zoned>(node).await?;
            zones.extend(found.map(|it| (node.into(), it.metadata.labels.name)));
        }
    }
    Ok(zones)
}

#[derive(Clone, Copy, PartialEq)]
enum Hints {
    None,
    Zone,
    ZoneAndNode,
}

/// A Service that asks for hints which are not supported still gets its endpoints: hints are only a preference.
fn hints(service: &Service, spec: &ServiceSpec, cx: &Context) -> Hints {
    let is_automatic =
        |key: &&str| service.annotations().get(*key).is_some_and(|mode| mode.eq_ignore_ascii_case("auto"));
    let unsupported = match (AUTOMATIC_HINTS.into_iter().find(is_automatic), spec.traffic_distribution.as_deref()) {
        (None, None) => return Hints::None,
        (None, Some("PreferClose" | "PreferSameZone")) => return Hints::Zone,
        (None, Some("PreferSameNode")) => return Hints::ZoneAndNode,
        (None, Some(other)) => format!("spec.trafficDistribution: {other}"),
        (Some(annotation), _) => format!("{annotation}: Auto"),
    };
    cx.record(Event::warning("Unsupported", format!("Lookout does not support {unsupported}, and gives no hints")));
    Hints::None
}

fn endpoint(
    pod: &Member,
    family: Family,
    service: &str,
    spec: &ServiceSpec,
    zones: &Zones,
    hints: Hints,
) -> serde_json::Result<Option<Endpoint>> {
    let (publishes_all, zone) = (spec.publish_not_ready_addresses == Some(true), zones.get(pod.node()));
    let Some(address) = pod.address(family).filter(|_| publishes_all || zone.is_some()) else { return Ok(None) };
    let (zone, node) = (zone.and_then(Option::as_deref), Some(pod.node()).filter(|node| !node.is_empty()));
    let is_ready = publishes_all || pod.is_serving() && !pod.is_terminating();

    let hint =
        |name: Option<&str>| name.filter(|name| is_ready && !name.is_empty()).map(|name| json!([{"name": name}]));
    let (for_zones, for_nodes) =
        (hint(zone.filter(|_| hints != Hints::None)), hint(node.filter(|_| hints == Hints::ZoneAndNode)));
    // Through JSON, since the types of older versions lack some of these fields.
    serde_json::from_value(json!({
        "addresses": [address],
        "conditions": {"ready": is_ready, "serving": pod.is_serving(), "terminating": pod.is_terminating()},
        "hostname": pod.hostname_under(service),
        "nodeName": node,
        "zone": zone,
        "targetRef": pod.reference(),
        "hints": (for_zones.is_some() || for_nodes.is_some()).then(|| json!({"forZones": for_zones, "forNodes": for_nodes})),
    }))
}

fn labels_of(slice: &Object<EndpointSlice>) -> Labels {
    slice.labels().iter().map(|(key, value)| (key.into(), value.into())).collect()
}

impl Writes {
    /// Deletions come last, so that an endpoint which moves is never missing.
    async fn send(self, labels: &Labels, cx: &Context) -> Result<(), Error> {
        for (family, content) in self.creations.into_iter().filter(|_| !cx.object().is_deleting()) {
            let mut slice = json!(content);
            slice["metadata"] = json!({"generateName": format!("{}-", cx.object().name()), "labels": labels});
            slice["addressType"] = json!(family.name());
            unless_terminating(cx.create_child(Manifest::<EndpointSlice>::partial(slice)).await)?;
        }
        for (slice, content) in self.updates {
            let mut patch = json!(content);
            patch["metadata"] = super::relabelled(&labels_of(&slice), labels);
            cx.patch(&slice, Patch::Merge(patch)).await?;
        }
        for slice in self.deletions {
            cx.delete(&slice).await?;
        }
        Ok(())
    }
}
