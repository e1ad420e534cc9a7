//! What `service-lb` needs of a load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{LoadBalancerStatus, Service};

use crate::ProviderError;

/// Makes and removes load balancers. See [`Config::load_balancers`](crate::Config::load_balancers).
///
/// Calls for one Service never overlap. After a failure or a restart, a call is made again, and must then succeed
/// without a second effect.
pub trait LoadBalancerProvider: Send + Sync + 'static {
    /// Which of a request's two kinds of backend it needs. The other stays empty.
    fn targets(&self) -> Targets {
        Targets::Nodes
    }

    /// Makes the balancer or brings it up to date, and gives its addresses. It is called when the Service's spec,
    /// annotations or backends change, and must refuse a spec that it cannot honour.
    fn ensure<'a>(
        &'a self,
        request: &'a LoadBalancerRequest,
    ) -> BoxFuture<'a, Result<LoadBalancerStatus, ProviderError>>;

    /// Removes the balancer of this name, if there is one.
    fn delete<'a>(&'a self, name: &'a str, service: &'a Service) -> BoxFuture<'a, Result<(), ProviderError>>;
}

/// Where a provider's balancers send traffic.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Targets {
    /// To the Service's node ports.
    Nodes,
    /// Straight to its ready endpoints.
    Endpoints,
}

/// The balancer that a Service should have.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LoadBalancerRequest {
    /// It comes from the Service's UID, and has at most 32 letters and digits.
    pub name: String,
    /// The Service.
    pub service: Arc<Service>,
    /// Every node that is not excluded or going away, whether ready or not.
    pub nodes: Vec<BackendNode>,
    /// The ready endpoints, by the name of the Service's port, which may be empty.
    pub endpoints: BTreeMap<String, BTreeSet<SocketAddr>>,
}

/// A node that takes traffic for a balancer.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct BackendNode {
    /// The Node's name.
    pub name: String,
    /// Its `spec.providerID`.
    pub provider_id: Option<String>,
    /// Its internal addresses, and then its external ones.
    pub addresses: Vec<IpAddr>,
}
