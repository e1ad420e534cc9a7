//! Load balancers that are TCP proxies in this process, each on addresses of its own from a pool.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use anyhow::{Context, bail, ensure};
use futures::future::BoxFuture;
use ipnet::IpNet;
use k8s_openapi::api::core::v1::{LoadBalancerIngress, LoadBalancerStatus, Service};
use kube::ResourceExt;
use kube_lookout::{Informer, Query};
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use super::relay::{Limits, Relay, Rules};
use super::{LoadBalancerProvider, LoadBalancerRequest, Targets, balancer_name};
use crate::network::addresses::{Family, Pool, of_ingress, requested_by, wants_load_balancer};
use crate::{ProviderError, lenient};

/// It is older than the field, which overrides it.
const SOURCE_RANGES: &str = "service.beta.kubernetes.io/load-balancer-source-ranges";

pub(super) struct Proxy {
    pool: Pool,
    limits: Limits,
    services: Informer<Service>,
    books: OnceCell<Mutex<Books>>,
}

#[derive(Default)]
struct Books {
    /// The name of the balancer that has each address.
    holders: HashMap<IpAddr, String>,
    relays: BTreeMap<SocketAddr, Relay>,
}

impl Proxy {
    pub(super) fn new(pool: Pool, limits: Limits, services: Informer<Service>) -> Self {
        Self { pool, limits, services, books: OnceCell::new() }
    }

    async fn books(&self) -> anyhow::Result<MutexGuard<'_, Books>> {
        Ok(self.books.get_or_try_init(|| async { self.recover().map(Mutex::new) }).await?.lock().await)
    }

    /// The statuses are the record, so a newcomer cannot take the address of a Service whose turn has not come yet.
    fn recover(&self) -> anyhow::Result<Books> {
        let mut services =
            self.services.list(&Query::all())?.iter().map(lenient::decode).collect::<Result<Vec<_>, _>>()?;
        services.retain(wants_load_balancer);
        services.sort_by_key(|service| (service.creation_timestamp(), service.uid()));
        let mut books = Books::default();
        for service in services {
            for address in of_ingress(&service).into_iter().filter(|address| self.pool.contains(*address)) {
                books.holders.entry(address).or_insert_with(|| balancer_name(&service.uid().unwrap_or_default()));
            }
        }
        Ok(books)
    }

    async fn serve(&self, request: &LoadBalancerRequest, books: &mut Books) -> anyhow::Result<LoadBalancerStatus> {
        let LoadBalancerRequest { name, service, endpoints, .. } = request;
        let (rules, spec) = (rules_of(service)?, service.spec.clone().unwrap_or_default());
        let addresses = self.choose(name, service, &books.holders)?;
        let mut wanted = BTreeMap::new();
        for port in spec.ports.iter().flatten() {
            let ready = endpoints.get(port.name.as_deref().unwrap_or_default());
            for &address in &addresses {
                let backends =
                    ready.into_iter().flatten().filter(|it| it.is_ipv4() == address.is_ipv4()).copied().collect();
                wanted.insert(SocketAddr::new(address, port.port.try_into()?), Rules { backends, ..rules.clone() });
            }
        }
        books.close(name, |address| !wanted.contains_key(address)).await;
        books.holders.extend(addresses.iter().map(|address| (*address, name.clone())));
        for (address, rules) in wanted {
            match books.relays.get(&address) {
                Some(relay) => relay.follow(rules),
                None => {
                    let relay = Relay::open(address, rules, self.limits).await;
                    books.relays.insert(address, relay.with_context(|| format!("cannot listen on {address}"))?);
                }
            }
        }
        // Had that failed, the status would still have shown the old ones.
        books.holders.retain(|address, holder| holder != name || addresses.contains(address));
        // The mode keeps kube-proxy from taking the address for its own.
        let point = |address: &IpAddr| LoadBalancerIngress {
            ip: Some(address.to_string()),
            ip_mode: Some("Proxy".into()),
            ..LoadBalancerIngress::default()
        };
        Ok(LoadBalancerStatus { ingress: Some(addresses.iter().map(point).collect()) })
    }

    /// One for each of the Service's families that the pool has.
    fn choose(&self, name: &str, service: &Service, holders: &HashMap<IpAddr, String>) -> anyhow::Result<Vec<IpAddr>> {
        let families = Vec::from_iter(Family::of_service(service).into_iter().filter(|it| self.pool.serves(*it)));
        ensure!(!families.is_empty(), "the address pool has no network of this Service's family");
        let requested = requested_by(service).map(|text| match text.parse() {
            Ok(address) if holders.get(&address).is_some_and(|holder| holder != name) => {
                bail!("its loadBalancerIP {address} is taken")
            }
            Ok(address) if self.pool.contains(address) && families.contains(&Family::of(address)) => Ok(address),
            _ => bail!("its loadBalancerIP {text:?} is not in the address pool, or not of its family"),
        });
        let mut held =
            Vec::from_iter(holders.iter().filter(|(_, holder)| *holder == name).map(|(address, _)| *address));
        held.sort_by_key(|address| !of_ingress(service).contains(address));
        let known = Vec::from_iter(requested.transpose()?.into_iter().chain(held));
        let choose = |family: Family| {
            let free = self.pool.hosts(family).filter(|address| !holders.contains_key(address));
            let mut candidates = known.iter().copied().filter(|address| Family::of(*address) == family).chain(free);
            candidates.next().with_context(|| format!("the address pool has no free {} address", family.name()))
        };
        families.into_iter().map(choose).collect()
    }
}

impl Books {
    async fn close(&mut self, name: &str, is_unwanted: impl Fn(&SocketAddr) -> bool) {
        let is_its_own = |address: &SocketAddr| self.holders.get(&address.ip()).is_some_and(|holder| holder == name);
        for (_, relay) in
            Vec::from_iter(self.relays.extract_if(.., |address, _| is_its_own(address) && is_unwanted(address)))
        {
            relay.close().await;
        }
    }
}

/// Without backends.
fn rules_of(service: &Service) -> anyhow::Result<Rules> {
    let spec = service.spec.clone().unwrap_or_default();
    if let Some(protocol) =
        spec.ports.iter().flatten().filter_map(|port| port.protocol.as_deref()).find(|it| *it != "TCP")
    {
        bail!("the proxy does not support the protocol {protocol}");
    }
    let keeps_source = spec.external_traffic_policy.as_deref() == Some("Local");
    ensure!(
        !keeps_source,
        "the proxy does not support externalTrafficPolicy: Local, as it cannot keep a client's address"
    );

    let annotated = || service.annotations().get(SOURCE_RANGES).map(|list| list.split(',').map(String::from).collect());
    let ranges: Vec<String> =
        spec.load_balancer_source_ranges.filter(|it| !it.is_empty()).or_else(annotated).unwrap_or_default();
    let parse = |text: &str| text.parse::<IpNet>().with_context(|| format!("its source range {text:?} is no network"));
    let sources =
        ranges.iter().map(|text| text.trim()).filter(|text| !text.is_empty()).map(parse).collect::<Result<_, _>>()?;
    Ok(Rules { backends: Vec::new(), sources, is_sticky: spec.session_affinity.as_deref() == Some("ClientIP") })
}

impl LoadBalancerProvider for Proxy {
    fn targets(&self) -> Targets {
        Targets::Endpoints
    }

    fn ensure<'a>(
        &'a self,
        request: &'a LoadBalancerRequest,
    ) -> BoxFuture<'a, Result<LoadBalancerStatus, ProviderError>> {
        Box::pin(async move {
            let mut books = self.books().await?;
            let served = self.serve(request, &mut books).await;
            if served.is_err() {
                // It would go on with backends and source ranges that no longer hold.
                books.close(&request.name, |_| true).await;
            }
            Ok(served?)
        })
    }

    fn delete<'a>(&'a self, name: &'a str, _: &'a Service) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(async move {
            let mut books = self.books().await?;
            books.close(name, |_| true).await;
            books.holders.retain(|_, holder| holder != name);
            Ok(())
        })
    }
}
