//! Mirrors into EndpointSlices the Endpoints that someone keeps by hand, for a Service that has no selector.

use std::net::IpAddr;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{EndpointAddress, Endpoints, Service};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointConditions, EndpointSlice};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Manifest, Patch};
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager};
use serde_json::json;

use super::member::Port;
use super::packing::{Content, Wanted};
use super::slices::{MANAGED_BY, Typed};
use super::{TRIGGER_TIME, replacing};
use crate::config::Settings;
use crate::network::addresses::Family;
use crate::network::backends::SERVICE_NAME;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "endpointslicemirroring",
    group: "network",
    summary: "Mirrors the Endpoints of Services without a selector into EndpointSlices",
    upstream: &["endpointslice-mirroring-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "endpoints"),
        may(&["update"], "", "endpoints/finalizers"),
        may(&["list", "watch"], "", "services"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "discovery.k8s.io", "endpointslices"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

/// It is upstream's value, so that each can take over the other's slices.
const MANAGER: &str = "endpointslicemirroring-controller.k8s.io";
const SKIP: &str = "endpointslice.kubernetes.io/skip-mirror";
/// On an Endpoints object that is only the lock of an election.
const LEADER: &str = "control-plane.alpha.kubernetes.io/leader";
const MOST_ADDRESSES: usize = 1000;

type Context = kube_lookout::Context<Endpoints>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::new(REGISTRATION.name, reconcile).sharded();
    manager.add(settings.tune(controller.reads::<Service>().reads::<EndpointSlice>())?);
    Ok(())
}

async fn reconcile(endpoints: Arc<Endpoints>, cx: Context) -> anyhow::Result<Action> {
    let name = endpoints.name_any();
    let service = cx.get::<Service>(&name).await?;
    let is_mirrored = service.is_some_and(|it| it.spec.as_ref().is_some_and(|spec| spec.selector.is_none()))
        && endpoints.labels().get(SKIP).is_none_or(|value| value != "true")
        && !endpoints.annotations().contains_key(LEADER);
    let mut labels = endpoints.labels().clone();
    labels.extend([(MANAGED_BY.0.into(), MANAGER.into()), (SERVICE_NAME.into(), name.clone())]);
    let mut annotations = endpoints.annotations().clone();
    annotations.retain(|key, _| key != TRIGGER_TIME && key != "kubectl.kubernetes.io/last-applied-configuration");

    let mut slices = cx.children::<EndpointSlice>().await?;
    slices.retain(|slice| slice.labels().get(MANAGED_BY.0) == Some(MANAGER) && !slice.is_deleting());
    let mut surplus = Vec::new();
    for family in [Family::V4, Family::V6].into_iter().filter(|_| is_mirrored) {
        let is_of_family = |slice: &mut kube_lookout::Object<_>| {
            slice.view::<Typed>().is_ok_and(|it| it.address_type == family.name())
        };
        let slices = Vec::from_iter(slices.extract_if(.., is_of_family));
        let stored = slices.iter().map(|slice| slice.view()).collect::<Result<Vec<Content>, _>>()?;
        let layout = wanted(&endpoints, family, &cx).pack(&stored, MOST_ADDRESSES);
        for content in layout.new.into_iter().filter(|content| !content.is_empty()) {
            let mut slice = json!(content);
            slice["metadata"] =
                json!({"generateName": format!("{name}-"), "labels": labels, "annotations": annotations});
            slice["addressType"] = json!(family.name());
            unless_terminating(cx.create_child(Manifest::<EndpointSlice>::partial(slice)).await)?;
        }
        for ((slice, old), new) in slices.into_iter().zip(stored).zip(layout.stored) {
            let Some(new) = new.filter(|content| !content.is_empty()) else {
                surplus.push(slice);
                continue;
            };
            let has = slice.view::<PartialObjectMeta<EndpointSlice>>()?;
            if new != old || *has.labels() != labels || *has.annotations() != annotations {
                let mut patch = json!(new);
                patch["metadata"] = json!({"labels": replacing(has.labels(), &labels), "annotations": replacing(has.annotations(), &annotations)});
                cx.patch(&slice, Patch::Merge(patch)).await?;
            }
        }
    }
    // These come last, so that an endpoint which moves is never missing.
    for slice in surplus.iter().chain(&slices) {
        cx.delete(slice).await?;
    }
    Ok(Action::done())
}

fn wanted(endpoints: &Endpoints, family: Family, cx: &Context) -> Wanted {
    let mut wanted = Wanted::default();
    for subset in endpoints.subsets.iter().flatten() {
        let ports = Vec::from_iter(subset.ports.iter().flatten().map(|port| Port {
            name: port.name.clone().unwrap_or_default(),
            port: port.port,
            protocol: port.protocol.clone().unwrap_or_default(),
            app_protocol: port.app_protocol.clone(),
        }));
        let ready = subset.addresses.iter().flatten().map(|address| (address, true));
        let mut all = ready.chain(subset.not_ready_addresses.iter().flatten().map(|address| (address, false)));
        let mirrored =
            all.by_ref().take(MOST_ADDRESSES).filter_map(|(address, is_ready)| endpoint(address, is_ready, family));
        mirrored.for_each(|endpoint| wanted.add(ports.clone(), endpoint));
        if all.next().is_some() {
            cx.record(Event::warning(
                "TooManyAddressesToMirror",
                format!("only {MOST_ADDRESSES} of a subset are mirrored"),
            ));
        }
    }
    wanted
}

fn endpoint(address: &EndpointAddress, is_ready: bool, family: Family) -> Option<Endpoint> {
    let ip = address.ip.parse::<IpAddr>().ok().filter(|&ip| Family::of(ip) == family)?;
    Some(Endpoint {
        addresses: vec![ip.to_string()],
        conditions: Some(EndpointConditions { ready: Some(is_ready), ..EndpointConditions::default() }),
        hostname: address.hostname.clone(),
        node_name: address.node_name.clone(),
        target_ref: address.target_ref.clone(),
        ..Endpoint::default()
    })
}
