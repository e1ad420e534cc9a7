//! The main routing table of this machine.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use futures::TryStreamExt;
use futures::future::BoxFuture;
use ipnet::IpNet;
use rtnetlink::packet_route::route::{
    RouteAddress, RouteAttribute, RouteHeader, RouteMessage, RouteProtocol, RouteType,
};
use rtnetlink::{RouteHandle, RouteMessageBuilder};

use super::{Hop, Route, RouteProvider, RouteRequest};
use crate::ProviderError;

/// Marks the routes made here: `ip route show proto 76`. The kernel deletes a route only if this matches.
const PROTOCOL: RouteProtocol = RouteProtocol::Other(76);

pub(super) struct RoutingTable;

impl RouteProvider for RoutingTable {
    fn list(&self) -> BoxFuture<'_, Result<Vec<Route>, ProviderError>> {
        Box::pin(ask(|table| async move {
            let mut routes = Vec::new();
            for family in
                [RouteMessageBuilder::<Ipv4Addr>::new().build(), RouteMessageBuilder::<Ipv6Addr>::new().build()]
            {
                let ours = table.get(family).execute().try_filter_map(async |message| Ok(ours(&message)));
                routes.extend(ours.try_collect::<Vec<_>>().await?);
            }
            Ok(routes)
        }))
    }

    fn create<'a>(&'a self, request: &'a RouteRequest) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(async move {
            let gateway = request.address.ok_or("the node has no address of that family")?;
            // The network plugin of this very node routes to its pods.
            if if_addrs::get_if_addrs()?.iter().any(|interface| interface.ip() == gateway) {
                return Ok(());
            }
            let message = message(&Route::new(request.destination, Hop::Address(gateway)))?;
            ask(|table| table.add(message).execute()).await?;
            tracing::info!(destination = %request.destination, %gateway, "added a route");
            Ok(())
        })
    }

    fn delete<'a>(&'a self, route: &'a Route) -> BoxFuture<'a, Result<(), ProviderError>> {
        Box::pin(async move {
            let message = message(route)?;
            ask(|table| table.del(message).execute()).await
        })
    }
}

/// Each request has a socket of its own, so no failure outlasts it.
async fn ask<T, F: Future<Output = Result<T, rtnetlink::Error>>>(
    request: impl FnOnce(RouteHandle) -> F,
) -> Result<T, ProviderError> {
    let (connection, handle, _news) = rtnetlink::new_connection()?;
    tokio::select! {
        biased;
        reply = request(handle.route()) => reply.map_err(|error| match error {
            rtnetlink::Error::NetlinkError(refusal) => refusal.to_io().into(),
            error => error.into(),
        }),
        () = connection => Err("the netlink socket has closed".into()),
    }
}

fn message(Route { destination, hop }: &Route) -> Result<RouteMessage, ProviderError> {
    let builder = RouteMessageBuilder::<IpAddr>::new().protocol(PROTOCOL);
    let builder = builder.destination_prefix(destination.addr(), destination.prefix_len())?;
    Ok(match hop {
        Hop::Address(gateway) => builder.gateway(*gateway)?.build(),
        _ => builder.kind(RouteType::Unspec).build(),
    })
}

fn ours(RouteMessage { header, attributes, .. }: &RouteMessage) -> Option<Route> {
    if header.protocol != PROTOCOL || header.table != RouteHeader::RT_TABLE_MAIN {
        return None;
    }
    let address = |address: &RouteAddress| match address {
        RouteAddress::Inet(address) => Some(IpAddr::from(*address)),
        RouteAddress::Inet6(address) => Some(IpAddr::from(*address)),
        _ => None,
    };
    let (mut destination, mut gateway) = (None, None);
    for attribute in attributes {
        match attribute {
            RouteAttribute::Destination(found) => destination = address(found),
            RouteAttribute::Gateway(found) => gateway = address(found),
            _ => {}
        }
    }
    let destination = IpNet::new(destination?, header.destination_prefix_length).ok()?;
    Some(Route::new(destination, gateway.map_or(Hop::Blackhole, Hop::Address)))
}
