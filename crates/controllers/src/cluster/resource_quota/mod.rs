//! Keeps each quota's usage. Admission adds to it, and this takes away what has been freed.
//!
//! A cache that has not seen a new object would show room that is taken. So the caches are believed only while what they have
//! gained since the last count is just what admission has added to the status. Otherwise the objects are listed from the server.

mod count;
mod replenish;
mod scopes;
mod usage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ResourceQuota, ResourceQuotaSpec};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use kube_lookout::context::Patch;
use kube_lookout::controller::Trigger;
use kube_lookout::hash::HashMap;
use kube_lookout::{Action, Controller, Manager, Object};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::Instant;

use self::count::{Count, Source};
use self::replenish::Watches;

use crate::config::Settings;
use crate::kinds::Kinds;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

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
/// The shortest time between two lists from the server for one quota.
const BETWEEN_LISTS: Duration = Duration::from_secs(2);

struct State {
    kinds: Kinds,
    watches: Watches,
    discovery: Duration,
    settling: Duration,
    /// By the quota's UID.
    last_counts: Mutex<HashMap<String, LastCount>>,
}

type Context = kube_lookout::Context<ResourceQuota, State>;
type Amounts = BTreeMap<String, Quantity>;

#[derive(Clone, Default)]
struct LastCount {
    spec: ResourceQuotaSpec,
    /// What was last written to the status, if the caches were known to have all of its objects.
    complete: Option<Arc<Count>>,
    listed_at: Option<Instant>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let (watches, freed) = Watches::new(manager)?;
    let state = State {
        kinds: Kinds::of(manager),
        watches,
        discovery: settings.get(&DISCOVERY)?,
        settling: settings.get(&SETTLING)?,
        last_counts: Mutex::default(),
    };
    // Admission writes a status before it stores the object, and a count in between would undo that.
    let is_new_request = |old: &Object<ResourceQuota>, new: &Object<ResourceQuota>| {
        old.decode().ok().zip(new.decode().ok()).is_none_or(|(old, new)| old.spec != new.spec)
    };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile).only_if(is_new_request);
    let controller = controller.on_gone(async |quota, cx| {
        cx.state().last_counts.lock().remove(quota.uid());
        Ok(())
    });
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

    let last_counts = &cx.state().last_counts;
    let last = last_counts.lock().get(live.uid()).filter(|last| last.spec == spec).cloned();
    let mut last = last.unwrap_or_else(|| LastCount { spec: spec.clone(), ..LastCount::default() });
    let mut counted = Count::take(&spec, &stored, Source::Caches, last.complete.as_deref(), &cx).await;
    let mut is_complete = last.complete.as_ref().is_some_and(|earlier| counted.has_every_admission(earlier, &stored));
    if counted.used != stored && !is_complete {
        if let Some(wait) = last.listed_at.and_then(|time| BETWEEN_LISTS.checked_sub(time.elapsed())) {
            return Ok(Action::requeue_after(wait));
        }
        let listed = Count::take(&spec, &stored, Source::Server, None, &cx).await;
        is_complete = listed.objects == counted.objects && listed.used == counted.used;
        counted = listed;
        last = LastCount { complete: None, listed_at: Some(Instant::now()), ..last };
    }
    let stored_hard = status.hard.unwrap_or_default();
    let has_changed = counted.used != stored || hard != stored_hard;
    let action = Action::soonest([counted.holds_for, has_changed.then_some(cx.state().settling)]);
    // The outcome of the write may be unknown, and the next count must not rely on it.
    let unsure = LastCount { complete: last.complete.clone().filter(|_| !has_changed), ..last.clone() };
    last_counts.lock().insert(cx.object().uid().into(), unsure);
    if has_changed {
        let status = json!({"hard": replacing(&stored_hard, &hard), "used": replacing(&stored, &counted.used)});
        let written = cx.patch(&live, Patch::Merge(json!({"status": status}))).subresource("status").await;
        if written.as_ref().is_err_and(|error| error.is_conflict()) {
            last_counts.lock().insert(cx.object().uid().into(), last.clone());
        }
        written?;
    }
    if is_complete {
        last_counts.lock().insert(cx.object().uid().into(), LastCount { complete: Some(Arc::new(counted)), ..last });
    }
    Ok(action)
}

/// A merge patch that leaves only the new amounts.
fn replacing(old: &Amounts, new: &Amounts) -> Value {
    old.keys().chain(new.keys()).map(|name| (name.clone(), json!(new.get(name)))).collect()
}
