//! Finds what a name in the cluster's domain has, or the name of an address, straight from the informers.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::Duration;

use hickory_proto::rr::rdata::{PTR, SOA, TXT};
use hickory_proto::rr::{Name, RData, Record};
use k8s_openapi::api::core::v1::Service;
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube_lookout::informer::{Index, SyncError};
use kube_lookout::{Informer, Query};

use super::records::{self, Node, View};
use crate::network::backends::{SERVICE_NAME, Slice, slices_of};

const SPECIFICATION: &str = "1.1.0";

pub(super) struct Zone {
    pub(super) origin: Name,
    pub(super) ttl: u32,
    authority: RData,
    services: Informer<Service>,
    slices: Informer<EndpointSlice>,
    services_at: Index<Service, IpAddr>,
    slices_at: Index<EndpointSlice, IpAddr>,
}

impl Zone {
    pub(super) fn new(
        origin: Name,
        ttl: u32,
        services: Informer<Service>,
        slices: Informer<EndpointSlice>,
    ) -> anyhow::Result<Self> {
        // No secondary copies the zone, so only the last figure matters: it is the life of a negative answer.
        let authority =
            RData::SOA(SOA::new(origin.clone(), origin.prepend_label("hostmaster")?, 1, 7200, 1800, 86400, ttl));
        let services_at = services.index(|service: View| service.spec.addresses());
        let slices_at = slices.index(|slice: Slice| Vec::from_iter(slice.ready().map(|(address, _)| address)));
        Ok(Self { origin, ttl, authority, services, slices, services_at, slices_at })
    }

    pub(super) async fn wait_for_sync(&self, timeout: Duration) -> Result<(), SyncError> {
        tokio::try_join!(self.services.wait_for_sync(timeout), self.slices.wait_for_sync(timeout)).map(drop)
    }

    pub(super) fn authority(&self) -> Record {
        Record::from_rdata(self.origin.clone(), self.ttl, self.authority.clone())
    }

    /// For a name in the zone. `None` if there is no such name.
    pub(super) fn node(&self, name: &Name) -> anyhow::Result<Option<Node>> {
        let name = name.to_lowercase();
        let labels = name.iter().rev().skip(self.origin.iter().count()).map(str::from_utf8);
        let Ok(labels) = labels.collect::<Result<Vec<_>, _>>() else { return Ok(None) };
        Ok(match labels[..] {
            [] => Some(Node::of([self.authority.clone()])),
            ["dns-version"] => Some(Node::of([RData::TXT(TXT::try_new([SPECIFICATION.as_bytes()].into_iter())?)])),
            ["svc" | "pod"] | ["pod", _] => Some(Node::default()),
            ["pod", _, dashed] => {
                let address = [".", ":"].into_iter().find_map(|mark| dashed.replace('-', mark).parse::<IpAddr>().ok());
                address.map(|address| Node::of([address.into()]))
            }
            ["svc", namespace] => (!self.services.list(&Query::namespace(namespace))?.is_empty()).then(Node::default),
            ["svc", namespace, service, ref below @ ..] => self.of_service(namespace, service, below)?,
            _ => None,
        })
    }

    fn of_service(&self, namespace: &str, name: &str, below: &[&str]) -> anyhow::Result<Option<Node>> {
        let Some(service) = self.services.get(namespace, name)? else { return Ok(None) };
        let (View { spec }, mut slices) = (service.view()?, Vec::new());
        if spec.is_headless() {
            slices = self
                .slices
                .list(&slices_of(namespace, name)?)?
                .iter()
                .map(|slice| slice.view())
                .collect::<Result<_, _>>()?;
        }
        Ok(spec.node(|| self.name(&[name, namespace]), below, &slices))
    }

    /// For a reverse name. `None` unless it is of a cluster address, or of a headless Service's ready endpoint.
    pub(super) fn pointers(&self, name: &Name) -> anyhow::Result<Option<Node>> {
        let network = name.parse_arpa_name().ok().filter(|network| network.prefix_len() == network.max_prefix_len());
        let Some(address) = network.map(|network| network.addr()) else { return Ok(None) };
        let own = self.services_at.get(address)?;
        let mut names =
            BTreeSet::from_iter(own.iter().filter_map(|service| self.name(&[service.name(), service.namespace()])));
        for slice in self.slices_at.get(address)? {
            let Some(service) =
                self.services.get(slice.namespace(), slice.labels().get(SERVICE_NAME).unwrap_or_default())?
            else {
                continue;
            };
            if service.view::<View>()?.spec.is_headless() {
                let endpoints: Slice = slice.view()?;
                let labels = endpoints
                    .ready()
                    .filter(|(it, _)| *it == address)
                    .map(|(_, hostname)| records::label(address, hostname));
                names.extend(labels.filter_map(|label| self.name(&[&label, service.name(), service.namespace()])));
            }
        }
        Ok((!names.is_empty()).then(|| Node::of(names.into_iter().map(|name| RData::PTR(PTR(name))))))
    }

    /// `None` if it would be too long.
    fn name(&self, under_svc: &[&str]) -> Option<Name> {
        Name::from_labels(under_svc.iter().chain(&["svc"]).map(|label| label.as_bytes()).chain(self.origin.iter())).ok()
    }
}
