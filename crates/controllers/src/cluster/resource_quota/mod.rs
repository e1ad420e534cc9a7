//! Keeps each quota's usage. Admission adds to it, and this takes away what has been freed.

mod replenish;
mod scopes;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod, ResourceQuota, ResourceQuotaSpec, Service};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_lookout::context::Patch;
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object, Query, clock};
use serde_json::{Value, json};

use self::replenish::Watches;
use self::usage::Meter;
use crate::config::Settings;
use crate::kinds::Kinds;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::resources::Resources;
use crate::setting::{Key, OF_A_QUEUE};
use crate::{lenient, quantity};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "resourcequota",
    group: "cluster",
    on_by_default: true,
    summary: "Counts what each ResourceQuota limits, and gives back what is freed",
    upstream: &["resourcequota-controller"],
    permissions: &[
        may(&["list", "watch"], "*", "*"),
        may(&["get"], "", "resourcequotas"),
        may(&["patch"], "", "resourcequotas/status"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[PERIOD.setting, DISCOVERY.setting, SETTLING.setting]],
    ..Registration::of(add_to)
};

const PERIOD: Key<Duration> = Key::new("period", "5m", "How often every quota is counted again");
const DISCOVERY: Key<Duration> =
    Key::new("discoveryPeriod", "10s", "How often a resource that cannot be counted is looked for again");
const SETTLING: Key<Duration> = Key::new(
    "settlingDelay",
    "5s",
    "When a count is repeated, to catch an object that was admitted but not yet stored",
);

struct State {
    kinds: Kinds,
    watches: Watches,
    discovery: Duration,
    settling: Duration,
}

type Context = kube_lookout::Context<ResourceQuota, State>;
type Amounts = BTreeMap<String, Quantity>;

#[derive(Default)]
struct Count {
    used: Amounts,
    /// When it may differ though no watch has told of anything.
    holds_for: Option<Duration>,
}

#[derive(Clone, Copy)]
enum Source {
    Caches,
    Server,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (watches, freed) = Watches::new(manager)?;
    let state = State {
        kinds: Kinds::of(manager),
        watches,
        discovery: settings.get(&DISCOVERY)?,
        settling: settings.get(&SETTLING)?,
    };
    // Admission writes a status before it stores the object, and a count in between would undo that.
    let is_new_request = |old: &Object<ResourceQuota>, new: &Object<ResourceQuota>| {
        old.decode().ok().zip(new.decode().ok()).is_none_or(|(old, new)| old.spec != new.spec)
    };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile).only_if(is_new_request);
    manager.add(
        settings.tune(controller.trigger(Trigger::stream(freed)).trigger(Trigger::every(settings.get(&PERIOD)?)))?,
    );
    Ok(())
}

async fn reconcile(quota: Arc<ResourceQuota>, cx: Context) -> anyhow::Result<Action> {
    // The cache may not show the latest admission yet.
    let Some(live) = cx.fetch(&quota).await? else { return Ok(Action::done()) };
    let quota = live.decode()?;
    let (spec, status) = (quota.spec.clone().unwrap_or_default(), quota.status.clone().unwrap_or_default());
    let (hard, stored) = (spec.hard.clone().unwrap_or_default(), status.used.unwrap_or_default());

    let mut counted = count(&spec, &stored, Source::Caches, &cx).await?;
    if counted.used != stored {
        // Were a late cache believed, there would seem to be room that is taken.
        counted = count(&spec, &stored, Source::Server, &cx).await?;
    }
    let stored_hard = status.hard.unwrap_or_default();
    let has_changed = counted.used != stored || hard != stored_hard;
    if has_changed {
        let status = json!({"hard": replacing(&stored_hard, &hard), "used": replacing(&stored, &counted.used)});
        cx.patch(&live, Patch::Merge(json!({"status": status}))).subresource("status").await?;
    }
    Ok(Action::soonest([counted.holds_for, has_changed.then_some(cx.state().settling)]))
}

async fn count(spec: &ResourceQuotaSpec, stored: &Amounts, source: Source, cx: &Context) -> anyhow::Result<Count> {
    let mut names = BTreeMap::<_, Vec<_>>::new();
    spec.hard.iter().flat_map(BTreeMap::keys).for_each(|name| names.entry(Meter::of(name)).or_default().push(name));
    let mut count = Count::default();
    for (meter, names) in names {
        match measure(&meter, spec, source, &mut count, cx).await {
            Ok(total) => count.used.extend(names.into_iter().map(|name| {
                let amount = total.get(if let Meter::Objects { .. } = meter { usage::OBJECTS } else { name });
                let same = stored.get(name).filter(|stored| quantity::millis(stored) == Some(amount));
                (name.clone(), same.cloned().unwrap_or_else(|| usage::written(name, amount)))
            })),
            // One that cannot be counted must neither hold up the others nor look unused.
            Err(error) => {
                cx.record(Event::warning("NotCounted", format!("cannot count {}: {error:#}", names[0])));
                count.used.extend(names.into_iter().filter_map(|name| Some((name.clone(), stored.get(name)?.clone()))));
                count.lasts_at_most((meter != Meter::None).then_some(cx.state().discovery));
            }
        }
    }
    Ok(count)
}

async fn measure(
    meter: &Meter,
    spec: &ResourceQuotaSpec,
    source: Source,
    count: &mut Count,
    cx: &Context,
) -> anyhow::Result<Resources> {
    let query = Query::namespace(cx.object().namespace());
    let reader = if let Source::Server = source { cx.live() } else { cx.untracked() };
    let (scopes, mut total) = (scopes::of(spec), Resources::default());
    match meter {
        Meter::Pods => {
            let now = clock::now();
            for pod in reader.list::<Pod>(&query).await? {
                let pod = lenient::decode(&pod)?;
                if scopes::admit_pod(&scopes, &pod)? {
                    total.add(&usage::of_pod(&pod, now));
                    count.lasts_at_most(usage::grace_left(&pod, now));
                }
            }
        }
        Meter::Claims => {
            for claim in reader.list::<PersistentVolumeClaim>(&query).await? {
                let claim = lenient::decode(&claim)?;
                if scopes::admit_claim(&scopes, &claim) {
                    total.add(&usage::of_claim(&claim));
                }
            }
        }
        Meter::None => anyhow::bail!("Lookout knows no such resource"),
        // No scope takes in any other kind.
        _ if !scopes.is_empty() => {}
        Meter::Services => {
            for service in reader.list::<Service>(&query).await? {
                total.add(&usage::of_service(&lenient::decode(&service)?));
            }
        }
        Meter::Objects { group, plural } => {
            let resource = cx.state().kinds.find_plural(group, plural).await?;
            anyhow::ensure!(resource.is_namespaced(), "{resource} have no namespace");
            let cached = cx.state().watches.follow(&resource).await?.list(&query)?.len();
            let objects = if let Source::Server = source {
                cx.fetch_metadata::<()>(&resource, &query).await?.len()
            } else {
                cached
            };
            total.set(usage::OBJECTS, objects as u128 * usage::ONE);
        }
    }
    Ok(total)
}

impl Count {
    fn lasts_at_most(&mut self, time: Option<Duration>) {
        self.holds_for = self.holds_for.into_iter().chain(time).min();
    }
}

/// A merge patch that leaves only the new amounts.
fn replacing(old: &Amounts, new: &Amounts) -> Value {
    old.keys().chain(new.keys()).map(|name| (name.clone(), json!(new.get(name)))).collect()
}
