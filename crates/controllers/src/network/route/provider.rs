//! What `route` needs of a network.

use std::net::IpAddr;

use futures::future::BoxFuture;
use ipnet::IpNet;

use crate::ProviderError;

/// A table of routes, such as a cloud's. See [`Config::routes`](crate::Config::routes).
pub trait RouteProvider: Send + Sync + 'static {
    /// The routes that it has made. Any of them within the cluster's networks may be deleted.
    fn list(&self) -> BoxFuture<'_, Result<Vec<Route>, ProviderError>>;

    /// Makes a route. It is called again in each period, until the list has it.
    fn create<'a>(&'a self, request: &'a RouteRequest) -> BoxFuture<'a, Result<(), ProviderError>>;

    /// Removes a route that it listed.
    fn delete<'a>(&'a self, route: &'a Route) -> BoxFuture<'a, Result<(), ProviderError>>;
}

/// A route that exists.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Route {
    /// The network that it is for.
    pub destination: IpNet,
    /// Where it sends that.
    pub hop: Hop,
}

/// Where a [`Route`] leads.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Hop {
    /// To an address. The route is replaced if its node's changes.
    Address(IpAddr),
    /// To the machine of the Node with this name.
    Node(String),
    /// Nowhere, as when the machine has gone. The route is deleted.
    Blackhole,
}

/// A route that is missing.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct RouteRequest {
    /// One of the node's `podCIDRs`.
    pub destination: IpNet,
    /// The Node's name.
    pub node: String,
    /// The Node's UID, for a provider whose routes need names.
    pub name_hint: String,
    /// The node's address in the destination's family, if it has one.
    pub address: Option<IpAddr>,
}

impl Route {
    /// For a provider's [list](RouteProvider::list).
    pub fn new(destination: IpNet, hop: Hop) -> Self {
        Self { destination, hop }
    }
}

impl RouteRequest {
    /// Any of these would meet it.
    pub(super) fn routes(&self) -> impl Iterator<Item = Route> + use<> {
        let destination = self.destination;
        self.address
            .map(Hop::Address)
            .into_iter()
            .chain([Hop::Node(self.node.clone())])
            .map(move |hop| Route::new(destination, hop))
    }
}
