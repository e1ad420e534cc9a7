//! Keeps the configuration of keepalived on one node, so that the nodes share some virtual addresses.

mod entries;
mod keepalived;
mod output;
mod place;

use std::collections::BTreeMap;
use std::num::NonZeroU8;
use std::time::Duration;

use futures::StreamExt;
use k8s_openapi::api::core::v1::{ConfigMap, Node, Service};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Informer, Manager, ObjectKey, Query};
use serde_json::Value;

use self::keepalived::{Interface, Plan};
use self::output::Output;
use self::place::Whereabouts;
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{FromConfig, Key, OF_A_SINGLE_KEY};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "vip",
    group: "network",
    summary: "Configures keepalived on its node, to serve Services on virtual addresses",
    needs_every_namespace: true,
    permissions: &[
        may(&["list", "watch"], "", "configmaps"),
        may(&["list", "watch"], "", "nodes"),
        may(&["list", "watch"], "", "services"),
        may(&["list", "watch"], "discovery.k8s.io", "endpointslices"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[
        &[
            CONFIG_MAP.setting,
            OUTPUT.setting,
            RELOAD.setting,
            RELOAD_PERIOD.setting,
            NODE.setting,
            PEERS.setting,
            INTERFACE.setting,
            UNICAST.setting,
            ROUTER.setting,
        ],
        OF_A_SINGLE_KEY,
    ],
    ..Registration::of(add_to)
};

const CONFIG_MAP: Key<ObjectKey> = Key::required("configMap", "The ConfigMap that gives each address its Service");
const OUTPUT: Key<String> = Key::required("output", "The file that keepalived reads");
const RELOAD: Key<Vec<String>> =
    Key::required("reloadCommand", "The program that makes it read that again, and its arguments");
const RELOAD_PERIOD: Key<Duration> = Key::new("reloadPeriod", "2s", "The least time between two reloads");
const NODE: Key<String> = Key::optional("nodeName", "This machine's Node, if not the one that has its address");
const PEERS: Key<BTreeMap<String, String>> =
    Key::optional("nodeSelector", "The labels of the nodes that take part, if not all do");
const INTERFACE: Key<Interface> = Key::optional("interface", "Where the addresses go, if not beside the node's own");
const UNICAST: Key<bool> = Key::new("unicast", "false", "Whether to advertise to each peer, and not by multicast");
const ROUTER: Key<NonZeroU8> =
    Key::new("virtualRouterId", "50", "Its VRRP id, which no other group on the link may have");

struct State {
    source: (Informer<ConfigMap>, ObjectKey),
    whereabouts: Whereabouts,
    router: NonZeroU8,
    output: Output,
}

type Context = kube_lookout::Context<(), State>;

impl FromConfig for NonZeroU8 {
    const EXPECTED: &'static str = "a whole number from 1 to 255";

    fn read(value: &Value) -> Option<Self> {
        Self::new(i64::read(value)?.try_into().ok()?)
    }
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::refuse_dry_run(manager)?;
    let key = settings.get(&CONFIG_MAP)?;
    let latest = manager.latest::<ConfigMap>(key.namespace(), key.name());
    let whereabouts = Whereabouts {
        node: settings.given(&NODE),
        peers: Query::all().labels((&settings.given(&PEERS).unwrap_or_default()).try_into()?),
        interface: settings.given(&INTERFACE),
        is_unicast: settings.get(&UNICAST)?,
    };
    let output =
        Output::new(settings.locate(settings.get(&OUTPUT)?), settings.get(&RELOAD)?, settings.get(&RELOAD_PERIOD)?)?;
    let state = State { source: (latest.informer().clone(), key), whereabouts, router: settings.get(&ROUTER)?, output };
    let controller =
        Controller::keyed(REGISTRATION.name, state, reconcile).trigger(Trigger::stream(latest.map(|_| "keepalived")));
    manager
        .add(settings.tune(controller.on_every_replica().reads::<Node>().reads::<Service>().reads::<EndpointSlice>())?);
    Ok(())
}

async fn reconcile(_: &str, cx: Context) -> anyhow::Result<Action> {
    let State { source: (informer, key), whereabouts, router, output } = cx.state();
    let (place, mut addresses) = (whereabouts.find(&cx).await?, BTreeMap::new());
    if let Some(map) = informer.get(key.namespace(), key.name())? {
        for (key, value) in map.decode()?.data.iter().flatten() {
            match entries::resolve(key, value, &place, &cx).await? {
                Ok((address, servers)) => _ = addresses.entry(address).or_insert(servers),
                Err(flaw) => {
                    tracing::warn!(key, flaw, "skipping a virtual address");
                    cx.recorder().record(&map, Event::warning("SkippedVirtualIP", format!("{key}: {flaw}")));
                }
            }
        }
    }
    Ok(Action::soonest([output.publish(Plan { place, router: *router, addresses }.to_string()).await?]))
}
