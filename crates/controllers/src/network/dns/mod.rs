//! Answers for the names of Services and pods, as the Kubernetes DNS specification has them.

mod forwarding;
mod records;
mod responder;
mod transport;
mod upstream;
mod zone;

use std::net::{Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::rr::Name;
use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::informer::Latest;
use kube_lookout::{Manager, ObjectKey};
use serde_json::Value;

use self::forwarding::Forwarding;
use self::responder::Responder;
use self::transport::Sockets;
use self::zone::Zone;
use crate::config::Settings;
use crate::kinds::cached;
use crate::registry::{Registration, may};
use crate::setting::{FromConfig, Key, SYNC_TIMEOUT, WORKERS};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "dns",
    group: "network",
    summary: "Serves the cluster's DNS names, and forwards others where it is told to",
    needs_every_namespace: true,
    permissions: &[
        may(&["list", "watch"], "", "services"),
        may(&["list", "watch"], "", "configmaps"),
        may(&["list", "watch"], "discovery.k8s.io", "endpointslices"),
    ],
    settings: &[&[
        ADDRESS.setting,
        ZONE.setting,
        TTL.setting,
        CONFIG_MAP.setting,
        FORWARD_TIMEOUT.setting,
        IDLE_TIMEOUT.setting,
        READERS.setting,
        SYNC_TIMEOUT.with_default("1m").setting,
    ]],
    ..Registration::of(add_to)
};

const ADDRESS: Key<Vec<Address>> = Key::new("address", "127.0.0.1:53", "Where it listens, for UDP and TCP");
const ZONE: Key<Name> = Key::new("zone", "cluster.local", "The cluster's domain");
const TTL: Key<Duration> = Key::new("ttl", "30s", "How long an answer may be kept, a negative one too");
const CONFIG_MAP: Key<ObjectKey> =
    Key::new("configMap", "kube-system/kube-dns", "The ConfigMap with stubDomains and upstreamNameservers");
const FORWARD_TIMEOUT: Key<Duration> =
    Key::new("forwardTimeout", "2s", "How long a server has before the next is asked");
const IDLE_TIMEOUT: Key<Duration> = Key::new("idleTimeout", "10s", "How long a TCP client has for each query");
const READERS: Key<NonZeroUsize> =
    Key::new(WORKERS.setting.name, "2", "How many UDP queries to one address are answered at once");

struct Address(SocketAddr);

impl FromConfig for Address {
    const EXPECTED: &'static str = "an address such as 127.0.0.1:53, [::1]:53 or :53, with a port up to 65535";
    const EXPECTED_LIST: &'static str =
        "one or more addresses such as 127.0.0.1:53, [::1]:53 or :53, with ports up to 65535";

    fn read(value: &Value) -> Option<Self> {
        let text = value.as_str()?;
        let everywhere = || Some((Ipv6Addr::UNSPECIFIED, text.strip_prefix(':')?.parse().ok()?).into());
        text.parse().ok().or_else(everywhere).map(Self)
    }
}

impl FromConfig for Name {
    const EXPECTED: &'static str = "a domain such as cluster.local";

    fn read(value: &Value) -> Option<Self> {
        domain(value.as_str()?)
    }
}

fn domain(text: &str) -> Option<Name> {
    let labels = text.strip_suffix('.').unwrap_or(text).split('.');
    let is_plain =
        |label: &str| !label.is_empty() && label.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    labels
        .clone()
        .all(is_plain)
        .then(|| Name::from_labels(labels.map(str::as_bytes)).ok())
        .flatten()
        .map(|name| name.to_lowercase())
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let ttl = settings.get(&TTL)?.as_secs().try_into()?;
    let zone = Zone::new(settings.get(&ZONE)?, ttl, cached(manager)?, cached(manager)?)?;
    let responder = Arc::new(Responder::new(zone, settings.get(&FORWARD_TIMEOUT)?));
    let (source, sync_timeout) = (settings.get(&CONFIG_MAP)?, settings.get(&SYNC_TIMEOUT)?);
    let source = manager.latest::<ConfigMap>(source.namespace(), source.name());
    let (readers, idle) = (settings.get(&READERS)?.get(), settings.get(&IDLE_TIMEOUT)?);
    let sockets =
        settings.get(&ADDRESS)?.iter().map(|address| Sockets::bind(address.0)).collect::<Result<Vec<_>, _>>()?;

    manager.add_server(REGISTRATION.name, async move |stop| {
        let mut tasks = tokio::task::JoinSet::new();
        for sockets in sockets {
            sockets.serve(&responder, readers, idle, &mut tasks)?;
        }
        tokio::select! {
            () = stop => Ok(()),
            ended = follow(source, &responder, sync_timeout) => ended,
            Some(ended) = tasks.join_next() => Ok(ended?),
        }
    });
    Ok(())
}

/// Lets the responder begin once all is known, and then gives it each good version of the ConfigMap.
async fn follow(mut source: Latest<ConfigMap>, responder: &Responder, sync_timeout: Duration) -> anyhow::Result<()> {
    tokio::try_join!(responder.zone.wait_for_sync(sync_timeout), source.informer().wait_for_sync(sync_timeout))?;
    let mut in_force = Forwarding::default();
    while let Some(latest) = source.next().await {
        match latest.map_or_else(|| Ok(Forwarding::default()), |map| Forwarding::parse(&map.view()?)) {
            Ok(forwarding) if forwarding == in_force => {}
            Ok(forwarding) => {
                tracing::info!(%forwarding, "DNS forwarding has changed");
                in_force = forwarding;
            }
            Err(error) => tracing::warn!(error = format!("{error:#}"), "keeping the last good DNS forwarding"),
        }
        responder.forward_by(in_force.clone());
    }
    Ok(())
}
