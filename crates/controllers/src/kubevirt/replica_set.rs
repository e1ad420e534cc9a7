//! Keeps the right number of instances for each VirtualMachineInstanceReplicaSet.

use std::cmp::Reverse;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::context::{Error, slow_start};
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, clock};
use serde_json::json;

use super::{
    Condition, GROUP, InstanceTemplate, RESYNC, VirtualMachineInstance as Instance,
    VirtualMachineInstanceReplicaSet as Set, definitions,
};
use crate::config::Settings;
use crate::number::time_left;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "vmi-replicaset",
    group: "kubevirt",
    summary: "Keeps the right number of instances for each VirtualMachineInstanceReplicaSet",
    permissions: &[
        may(&["get", "list", "watch"], GROUP, "virtualmachineinstancereplicasets"),
        may(&["patch"], GROUP, "virtualmachineinstancereplicasets/status"),
        may(&["update"], GROUP, "virtualmachineinstancereplicasets/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], GROUP, "virtualmachineinstances"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[BURST.setting, RESYNC.setting], OF_A_QUEUE],
    definitions: || vec![definitions::replica_set(), definitions::instance()],
    ..Registration::of(add_to)
};

const BURST: Key<NonZeroUsize> =
    Key::new("burstReplicas", "250", "The most instances that one pass creates or deletes");

/// An instance that fails without having run keeps its place until it is this old, or a bad template would spin.
const SHORTEST_LIFE: Duration = Duration::from_secs(10);

const PAUSED: &str = "ReplicaPaused";
const FAILURE: &str = "ReplicaFailure";

type Context = kube_lookout::Context<Set, usize>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::with_state(REGISTRATION.name, settings.get(&BURST)?.get(), reconcile);
    super::add(controller.sharded().reads::<Instance>(), manager, settings)
}

async fn reconcile(set: Arc<Set>, cx: Context) -> anyhow::Result<Action> {
    let template = set.spec.template.clone().unwrap_or_default();
    let (selector, wanted) = match check(&set, &template) {
        Ok(checked) => checked,
        Err(flaw) => {
            cx.record(Event::warning("Invalid", format!("{flaw}, so it is left alone")));
            return Ok(Action::done());
        }
    };
    let members = cx.claim::<Instance>(&selector, |it| it.controller().is_some() || it.decode().is_ok()).await?;
    let (mut instances, is_paused) = (staying(&members)?, set.spec.paused == Some(true));
    let (mut failure, waits) = (None, Vec::from_iter(instances.iter().map(|it| reprieve(it))));
    if !is_paused {
        failure = scale(&instances, wanted, &template, &cx)
            .await
            .err()
            .filter(|(_, error)| !error.is_namespace_terminating());
        instances = staying(&cx.children().await?)?;
    }
    let mut conditions = set.status.as_ref().and_then(|status| status.conditions.clone());
    conditions.iter_mut().for_each(|all| all.retain(|it| [PAUSED, FAILURE].iter().any(|type_| it.is(type_))));
    let paused = is_paused.then(|| Condition::new(PAUSED, true, "Paused", "it does not scale"));
    let failed = failure.as_ref().map(|(reason, error)| Condition::new(FAILURE, true, reason, &error.message()));
    let absent = [paused.is_none().then_some(PAUSED), failed.is_none().then_some(FAILURE)];
    Condition::set(&mut conditions, PAUSED, paused);
    Condition::set(&mut conditions, FAILURE, failed);
    cx.apply_status(json!({
        "replicas": instances.iter().filter(|it| !it.is_finished()).count(),
        "readyReplicas": instances.iter().filter(|it| it.is_ready()).count(),
        "labelSelector": selector.to_string(),
        "conditions": conditions,
    }))
    .await?;
    // The apply leaves any that KubeVirt's own controller wrote.
    for type_ in absent.into_iter().flatten() {
        cx.remove_condition(type_).await?;
    }

    let Some((reason, error)) = failure else { return Ok(Action::soonest(waits)) };
    cx.record(Event::warning(reason, error.message()));
    Err(error.into())
}

fn check(set: &Set, template: &InstanceTemplate) -> anyhow::Result<(LabelSelector, usize)> {
    let selector = LabelSelector::try_from(&set.spec.selector.clone().unwrap_or_default())?;
    let labels = template.metadata().map_err(anyhow::Error::msg)?.labels;
    anyhow::ensure!(selector != LabelSelector::default(), "its selector is empty");
    anyhow::ensure!(selector.matches(&labels), "its selector does not match its template's labels");
    let wanted = set.spec.replicas.unwrap_or(1).try_into();
    Ok((selector, wanted.map_err(|_| anyhow::anyhow!("its number of replicas is negative"))?))
}

/// One that cannot be read fails the pass, rather than be replaced.
fn staying(instances: &[Object<Instance>]) -> Result<Vec<Arc<Instance>>, Error> {
    instances.iter().filter(|it| !it.is_deleting()).map(|it| Ok(it.decode()?)).collect()
}

fn reprieve(instance: &Instance) -> Option<Duration> {
    let born = instance.creation_timestamp().filter(|_| instance.is_finished() && !instance.has_run())?;
    time_left(SHORTEST_LIFE, born.0, clock::now())
}

async fn scale(
    instances: &[Arc<Instance>],
    wanted: usize,
    template: &InstanceTemplate,
    cx: &Context,
) -> Result<(), (&'static str, Error)> {
    let (finished, mut active): (Vec<_>, Vec<_>) =
        instances.iter().partition(|it| it.is_finished() && reprieve(it).is_none());
    active.sort_by_key(|it| (it.is_ready(), Reverse(it.creation_timestamp())));
    let (missing, surplus, burst) =
        (wanted.saturating_sub(active.len()), active.len().saturating_sub(wanted), *cx.state());

    let doomed = Vec::from_iter(active[..surplus].iter().chain(&finished).take(burst).map(|it| cx.delete(*it)));
    slow_start(doomed).await.map_err(|error| ("FailedDelete", error))?;

    let ObjectMeta { name, generate_name, labels, annotations, .. } = template.metadata().unwrap_or_default();
    let prefix =
        name.into_iter().chain(generate_name).find(|it| !it.is_empty()).unwrap_or_else(|| cx.object().name().into());
    let metadata = ObjectMeta { generate_name: Some(prefix), labels, annotations, ..ObjectMeta::default() };
    let instance = Instance { metadata, spec: template.spec.clone().unwrap_or_default(), status: None };
    let creations = Vec::from_iter((0..missing.min(burst)).map(|_| cx.create_child(instance.clone())));
    slow_start(creations).await.map(drop).map_err(|error| ("FailedCreate", error))
}
