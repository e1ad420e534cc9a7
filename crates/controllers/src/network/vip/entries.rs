//! Reads one entry of the ConfigMap: `192.0.2.10: NAMESPACE/SERVICE`, with `:NAT` or `:DR` if wanted.

use std::net::IpAddr;

use k8s_openapi::api::core::v1::{Service, ServicePort};
use kube_lookout::ObjectKey;
use serde::Deserialize;

use super::Context;
use super::keepalived::{Method, Protocol, VirtualServer};
use super::place::Place;
use crate::network::backends;
use crate::setting::FromConfig;

#[derive(Deserialize, PartialEq)]
struct View {
    spec: Spec,
}

#[derive(Deserialize, PartialEq)]
struct Spec {
    #[serde(default)]
    ports: Vec<ServicePort>,
}

#[derive(Debug, PartialEq)]
struct Entry {
    address: IpAddr,
    /// `None` holds the address, with nothing behind it.
    service: Option<(ObjectKey, Method)>,
}

/// The inner error is a flaw of this entry alone.
pub(super) async fn resolve(
    key: &str,
    value: &str,
    place: &Place,
    cx: &Context,
) -> anyhow::Result<Result<(IpAddr, Vec<VirtualServer>), &'static str>> {
    let Entry { address, service } =
        match parse(key, value).and_then(|entry| place.admit(entry.address).map(|()| entry)) {
            Ok(entry) => entry,
            Err(flaw) => return Ok(Err(flaw)),
        };
    let Some((key, method)) = service else { return Ok(Ok((address, Vec::new()))) };
    let Some(View { spec }) = cx.view::<Service, View>(&key).await? else {
        return Ok(Err("its Service does not exist"));
    };
    let ready = backends::read(key.namespace(), key.name(), cx).await?;
    let server = |port: &ServicePort| {
        let all = ready.get(port.name.as_deref().unwrap_or_default())?;
        let backends = Vec::from_iter(all.iter().filter(|it| it.is_ipv4() == address.is_ipv4()).copied());
        let (protocol, port) = (Protocol::named(port.protocol.as_deref()?)?, port.port.try_into().ok()?);
        (!backends.is_empty()).then_some(VirtualServer { port, protocol, method, backends })
    };
    let mut servers = Vec::from_iter(spec.ports.iter().filter_map(server));
    servers.sort();
    Ok(Ok((address, servers)))
}

/// A key cannot have a colon, so an IPv6 address has dashes.
fn parse(key: &str, value: &str) -> Result<Entry, &'static str> {
    let address = key.replace('-', ":").parse::<IpAddr>().ok().map(|address| address.to_canonical());
    let address = address.filter(|it| !it.is_unspecified() && !it.is_multicast() && !it.is_loopback());
    let address = address.ok_or("the key is no unicast address")?;
    if value.trim().is_empty() {
        return Ok(Entry { address, service: None });
    }
    let (service, method) = value.trim().split_once(':').unwrap_or((value.trim(), "NAT"));
    let method = match method {
        "NAT" => Method::Nat,
        "DR" => Method::DirectRouting,
        "PROXY" => return Err("the method PROXY is not supported"),
        _ => return Err("the method is neither NAT nor DR"),
    };
    let service =
        ObjectKey::read(&service.into()).filter(|key| backends::slices_of(key.namespace(), key.name()).is_ok());
    Ok(Entry { address, service: Some((service.ok_or("the value is not NAMESPACE/SERVICE")?, method)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_address_a_service_and_a_method_get_through() {
        let service = Some((ObjectKey::new("shop", "web"), Method::DirectRouting));
        assert_eq!(
            parse("2001-db8--1", "shop/web:DR\r\n"),
            Ok(Entry { address: "2001:db8::1".parse().unwrap(), service })
        );
        for value in [
            "web",
            "shop/web:dr",
            "shop/web:PROXY",
            "shop/web:NAT\n}",
            "shop/web\nnotify /x",
            "shop/",
            "a/b/c",
            "shop/w*",
        ] {
            assert!(parse("192.0.2.1", value).is_err(), "{value}");
        }
        for key in ["web", "192.0.2", "0.0.0.0", "127.0.0.1", "224.0.0.18", "--", "--ffff-127.0.0.1"] {
            assert!(parse(key, "").is_err(), "{key}");
        }
    }
}
