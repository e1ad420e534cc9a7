//! Gives each LoadBalancer Service an address from a range, for a network that routes that range to the nodes.
//!
//! The Services themselves are the only record, and one pass plans for them all. So a restart forgets nothing.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use futures::stream;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use kube_lookout::context::{Error, Indexer, Patch};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Context, Controller, Manager};
use serde::Deserialize;
use serde_json::json;

use super::addresses::{Family, Pool, of_ingress, requested_by, wants_load_balancer};
use crate::config::Settings;
use crate::lenient;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_SINGLE_KEY};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "ingress-ip",
    group: "network",
    summary: "Gives each LoadBalancer Service an external address from a range",
    needs_every_namespace: true,
    permissions: &[
        may(&["get", "list", "watch", "patch"], "", "services"),
        may(&["patch"], "", "services/status"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[CIDR.setting], OF_A_SINGLE_KEY],
    ..Registration::of(add_to)
};

const CIDR: Key<Vec<IpNet>> = Key::required("cidr", "The networks that addresses come from");
/// What was put in `externalIPs` here. The server clears the status when the type changes.
const ADDED: &str = "lookout/ingress-ip";

/// Files the Services that have an outside address or want one, so that a change to any other wakes nothing.
#[derive(Deserialize)]
struct Exposed {
    #[serde(default)]
    metadata: ExposedMetadata,
    spec: ExposedSpec,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ExposedMetadata {
    annotations: HashMap<String, serde::de::IgnoredAny>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct ExposedSpec {
    r#type: String,
    #[serde(rename = "externalIPs")]
    external_ips: Vec<String>,
}

impl Indexer for Exposed {
    type Of = Service;
    type Key = ();

    fn keys(self) -> impl IntoIterator<Item = ()> {
        let Self { metadata, spec } = self;
        (spec.r#type == "LoadBalancer" || !spec.external_ips.is_empty() || metadata.annotations.contains_key(ADDED))
            .then_some(())
    }
}

/// Decides for one Service after another, oldest first.
struct Allocator<'a> {
    pool: &'a Pool,
    /// The oldest Service whose status has each address.
    holders: HashMap<IpAddr, usize>,
    /// Every Service that names each address anywhere, or has been given it in this pass.
    users: HashMap<IpAddr, HashSet<usize>>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::keyed(REGISTRATION.name, Pool(settings.get(&CIDR)?), reconcile);
    manager.add(settings.tune(controller.trigger(Trigger::stream(stream::iter(["services"]))).reads::<Service>())?);
    Ok(())
}

async fn reconcile(_: &str, cx: Context<(), Pool>) -> anyhow::Result<Action> {
    let mut services = cx.lookup::<Exposed>(()).await?.iter().map(lenient::decode).collect::<Result<Vec<_>, _>>()?;
    services.sort_by_key(|service| (service.creation_timestamp(), service.uid()));
    let (mut allocator, mut outcome) = (Allocator::new(cx.state(), &services), Ok(Action::done()));
    for (place, service) in services.into_iter().enumerate() {
        let warn = |reason: &str, note: String| cx.recorder().record(&service, Event::warning(reason, note));
        let addresses = allocator.assign(place, &service, warn);
        // One Service that cannot be written to must not hold up the rest.
        outcome = record(Arc::new(service), &addresses, &cx).await.and(outcome);
    }
    Ok(outcome?)
}

impl<'a> Allocator<'a> {
    fn new(pool: &'a Pool, services: &[Service]) -> Self {
        let mut this = Self { pool, holders: HashMap::new(), users: HashMap::new() };
        for (place, service) in services.iter().enumerate() {
            let held = of_ingress(service);
            for address in external(service).iter().filter_map(|text| text.parse().ok()).chain(held.clone()) {
                this.users.entry(address).or_default().insert(place);
            }
            held.into_iter().for_each(|address| _ = this.holders.entry(address).or_insert(place));
        }
        this
    }

    fn assign(&mut self, place: usize, service: &Service, warn: impl Fn(&str, String)) -> Vec<IpAddr> {
        if !wants_load_balancer(service) {
            return Vec::new();
        }
        let (kept, lost): (Vec<_>, Vec<_>) = of_ingress(service)
            .into_iter()
            .partition(|address| self.pool.contains(*address) && self.holders[address] == place);
        for address in lost {
            warn("IngressIPReallocated", format!("{address} is outside the range, or an older Service has it"));
        }
        let is_free = |address: &IpAddr| self.users.get(address).is_none_or(|users| users.iter().eq([&place]));
        let requested = requested_by(service).and_then(|text| text.parse().ok());
        let requested =
            requested.filter(|address| self.pool.contains(*address) && (kept.contains(address) || is_free(address)));

        let families = Vec::from_iter(Family::of_service(service).into_iter().filter(|it| self.pool.serves(*it)));
        let choose = |&family: &Family| {
            let known = requested.iter().chain(&kept).copied().find(|address| Family::of(*address) == family);
            known.or_else(|| self.pool.hosts(family).find(|address| !self.users.contains_key(address)))
        };
        let addresses = Vec::from_iter(families.iter().filter_map(choose));
        if addresses.len() < families.len().max(1) {
            warn("IngressIPRangeFull", "the range has no free address of this Service's family".into());
        }
        if let Some(text) = requested_by(service).filter(|_| requested.is_none_or(|it| !addresses.contains(&it))) {
            warn("IngressIPUnavailable", format!("its loadBalancerIP {text:?} is taken, or is outside the range"));
        }
        addresses.iter().for_each(|address| _ = self.users.entry(*address).or_default().insert(place));
        addresses
    }
}

/// `externalIPs` brings the traffic, so an address is there only while the status has it.
async fn record(mut service: Arc<Service>, addresses: &[IpAddr], cx: &Context<(), Pool>) -> Result<(), Error> {
    let has_status = wants_load_balancer(&service);
    if has_status && of_ingress(&service) != addresses {
        let kept = Vec::from_iter(of_ingress(&service).into_iter().filter(|address| addresses.contains(address)));
        service = expose(service, &kept, cx).await?;
        let ingress = Vec::from_iter(addresses.iter().map(|address| json!({"ip": address})));
        let patch = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": ingress}}}));
        service = cx.patch(&service, patch).subresource("status").if_unchanged().await?;
    }
    expose(service, addresses, cx).await.map(drop)
}

/// Leaves these in `externalIPs`, with whatever the user has put there.
async fn expose(service: Arc<Service>, addresses: &[IpAddr], cx: &Context<(), Pool>) -> Result<Arc<Service>, Error> {
    let noted = service.annotations().get(ADDED);
    let mut ours =
        BTreeSet::from_iter(noted.iter().flat_map(|list| list.split(',')).filter_map(|text| text.parse().ok()));
    ours.extend(of_ingress(&service).into_iter().filter(|_| wants_load_balancer(&service)));

    let mut listed = external(&service).to_vec();
    listed.retain(|text| {
        !text.parse().is_ok_and(|address: IpAddr| ours.contains(&address) && !addresses.contains(&address))
    });
    let texts = Vec::from_iter(addresses.iter().map(IpAddr::to_string));
    let missing = Vec::from_iter(texts.iter().filter(|text| !listed.contains(text)).cloned());
    listed.extend(missing);
    let note = Some(texts.join(",")).filter(|note| !note.is_empty());
    if listed == external(&service) && note.as_ref() == noted {
        return Ok(service);
    }
    let patch = json!({"metadata": {"annotations": {ADDED: note}}, "spec": {"externalIPs": listed}});
    cx.patch(&service, Patch::Merge(patch)).if_unchanged().await
}

fn external(service: &Service) -> &[String] {
    service.spec.as_ref().and_then(|spec| spec.external_ips.as_deref()).unwrap_or_default()
}
