//! Keeps the one Endpoints object of each Service.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::{EndpointAddress, Endpoints, Pod, Service, ServiceSpec};
use kube::ResourceExt;
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::events::Event;
use kube_lookout::{Action, Context, Controller, Manager};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::member::{self, Member, Port};
use crate::config::Settings;
use crate::network::addresses::Family;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "endpoints",
    group: "network",
    on_by_default: true,
    summary: "Lists the pods of each Service in its Endpoints",
    upstream: &["endpoints-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "services"),
        may(&["list", "watch"], "", "pods"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "endpoints"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

const MANAGED_BY: (&str, &str) = ("endpoints.kubernetes.io/managed-by", "endpoint-controller");
const OVER_CAPACITY: &str = "endpoints.kubernetes.io/over-capacity";
const CAPACITY: usize = 1000;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<EndpointAddress>,
    not_ready_addresses: Vec<EndpointAddress>,
    ports: Vec<Port>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::new(REGISTRATION.name, reconcile).including_deleting().sharded();
    manager.add(settings.tune(controller.reads::<Pod>().reads::<Endpoints>())?);
    manager.add(settings.tune(Controller::new("endpoints-sweeper", sweep).sharded())?);
    Ok(())
}

async fn reconcile(service: Arc<Service>, cx: Context<Service>) -> anyhow::Result<Action> {
    let Some(spec) = super::selecting(&service) else { return Ok(Action::done()) };
    let (name, labels) = (service.name_any(), super::labels(&service, [MANAGED_BY]));
    let mut subsets = subsets(&service, spec, &member::of(spec, &cx).await?);
    let mark = truncate(&mut subsets).then_some("truncated");
    let written = match cx.get::<Endpoints>(&name).await? {
        None => {
            let annotations = BTreeMap::from_iter(mark.map(|mark| (OVER_CAPACITY, mark)));
            let metadata = json!({"name": name, "labels": labels, "annotations": annotations});
            let manifest = Manifest::<Endpoints>::partial(json!({"metadata": metadata, "subsets": subsets}));
            unless_terminating(cx.create(manifest).await).map(drop)
        }
        Some(stored) => {
            let listed: Option<_> = serde_json::from_value(json!(stored.subsets))?;
            let is_marked = stored.annotations().contains_key(OVER_CAPACITY);
            if in_order(listed.unwrap_or_default()) == subsets
                && *stored.labels() == labels
                && is_marked == mark.is_some()
            {
                return Ok(Action::done());
            }
            let mut metadata = super::relabelled(stored.labels(), &labels);
            metadata["annotations"][OVER_CAPACITY] = json!(mark);
            cx.patch(&stored, Patch::Merge(json!({"metadata": metadata, "subsets": subsets}))).await.map(drop)
        }
    };
    written.inspect_err(|error| cx.record(Event::warning("FailedToUpdateEndpoint", error.message())))?;
    Ok(Action::done())
}

/// Endpoints have no owner, so nothing else would remove those that were written as their Service went.
async fn sweep(endpoints: Arc<Endpoints>, cx: Context<Endpoints>) -> Result<Action, Error> {
    #[derive(Deserialize, PartialEq)]
    struct Exists {}

    let name = endpoints.name_any();
    let is_ours = endpoints.labels().get(MANAGED_BY.0).is_some_and(|manager| manager == MANAGED_BY.1);
    if is_ours
        && cx.view::<Service, Exists>(&name).await?.is_none()
        && cx.live().view::<Service, Exists>(&name).await?.is_none()
    {
        cx.delete(&endpoints).if_unchanged().await?;
    }
    Ok(Action::done())
}

/// Ports share a subset if they have the same addresses.
fn subsets(service: &Service, spec: &ServiceSpec, members: &[Member]) -> Vec<Subset> {
    let Some(&family) = Family::of_service(service).first() else { return Vec::new() };
    let (name, publishes_all) = (service.name_any(), spec.publish_not_ready_addresses == Some(true));
    let has_no_ports = super::is_headless(spec) && spec.ports.as_ref().is_none_or(Vec::is_empty);

    let mut by_port = BTreeMap::<Option<Port>, Vec<usize>>::new();
    for (place, pod) in members.iter().enumerate() {
        if pod.address(family).is_some() && (publishes_all || !pod.is_terminating()) {
            let ports = pod.ports(spec).into_iter().map(Some).chain(has_no_ports.then_some(None));
            ports.for_each(|port| by_port.entry(port).or_default().push(place));
        }
    }
    let mut by_pods = BTreeMap::<Vec<usize>, Vec<Port>>::new();
    by_port.into_iter().for_each(|(port, pods)| by_pods.entry(pods).or_default().extend(port));

    let address = |pod: &Member| EndpointAddress {
        ip: pod.address(family).map(|address| address.to_string()).unwrap_or_default(),
        hostname: pod.hostname_under(&name),
        node_name: Some(pod.node().into()),
        target_ref: Some(pod.reference()),
    };
    let subset = |(places, ports): (Vec<usize>, _)| {
        let (ready, unready): (Vec<_>, Vec<_>) =
            places.into_iter().map(|place| &members[place]).partition(|pod| publishes_all || pod.is_serving());
        let [addresses, not_ready_addresses] = [ready, unready].map(|pods| pods.into_iter().map(address).collect());
        Subset { addresses, not_ready_addresses, ports }
    };
    in_order(by_pods.into_iter().map(subset).collect())
}

/// Order has no meaning, and upstream's is another.
fn in_order(mut subsets: Vec<Subset>) -> Vec<Subset> {
    for subset in &mut subsets {
        subset.ports.sort();
        for addresses in [&mut subset.addresses, &mut subset.not_ready_addresses] {
            addresses.sort_by_cached_key(|it| (it.ip.clone(), it.target_ref.as_ref().and_then(|pod| pod.uid.clone())));
        }
    }
    subsets.sort_by(|one, other| one.ports.cmp(&other.ports));
    subsets
}

/// Keeps ready addresses first, and a fair share of each subset. Gives whether it left any out.
fn truncate(subsets: &mut Vec<Subset>) -> bool {
    let (ready, unready): (Vec<_>, Vec<_>) =
        subsets.iter_mut().map(|subset| (&mut subset.addresses, &mut subset.not_ready_addresses)).unzip();
    let (mut room, mut has_cut) = (CAPACITY, false);
    for lists in [ready, unready] {
        let mut waiting: usize = lists.iter().map(|list| list.len()).sum();
        for list in lists {
            let share = (list.len() * room).div_ceil(waiting.max(1)).min(list.len());
            (room, waiting, has_cut) = (room - share, waiting - list.len(), has_cut || share < list.len());
            list.truncate(share);
        }
    }
    subsets.retain(|subset| !subset.addresses.is_empty() || !subset.not_ready_addresses.is_empty());
    has_cut
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ready_addresses_are_kept_first_and_in_proportion() {
        let kept = |sizes: &[(usize, usize)]| {
            let subset = |&(ready, unready): &(usize, usize)| Subset {
                addresses: vec![EndpointAddress::default(); ready],
                not_ready_addresses: vec![EndpointAddress::default(); unready],
                ports: Vec::new(),
            };
            let mut subsets = sizes.iter().map(subset).collect();
            let has_cut = truncate(&mut subsets);
            (has_cut, Vec::from_iter(subsets.iter().map(|it| (it.addresses.len(), it.not_ready_addresses.len()))))
        };
        assert_eq!(kept(&[(600, 100), (300, 0)]), (false, vec![(600, 100), (300, 0)]));
        assert_eq!(kept(&[(600, 300), (300, 100)]), (true, vec![(600, 75), (300, 25)]));
        assert_eq!(kept(&[(1500, 1), (0, 9), (500, 0)]), (true, vec![(750, 0), (250, 0)]));
    }
}
