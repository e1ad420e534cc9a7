//! Deletes the pods that do not tolerate their node's `NoExecute` taints, or whose tolerations have run out.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, Pod, Taint, Toleration};
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Object};
use parking_lot::Mutex;

use super::{ByNode, taints};
use crate::config::Settings;
use crate::lenient;
use crate::number::{seconds, time_left};
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;
use crate::workloads::fit::tolerates;
use crate::workloads::mark_disrupted;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "taint-eviction",
    group: "cluster",
    summary: "Deletes the pods that do not tolerate their node's NoExecute taints",
    upstream: &["taint-eviction-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "nodes"),
        may(&["get", "list", "watch", "delete"], "", "pods"),
        may(&["patch"], "", "pods/status"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

/// By the name of a node, and then by a pod's UID and a taint's key: when the two were first seen together.
type Sightings = Mutex<BTreeMap<String, BTreeMap<(String, String), Timestamp>>>;
type Context = kube_lookout::Context<Node, Sightings>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller =
        Controller::with_state(REGISTRATION.name, Sightings::default(), reconcile).on_gone(async |node, cx| {
            cx.state().lock().remove(node.name());
            Ok(())
        });
    manager.add(settings.tune(controller.including_deleting().reads::<Pod>())?);
    Ok(())
}

async fn reconcile(node: Arc<Node>, cx: Context) -> Result<Action, Error> {
    let name = node.name_any();
    let taints = evicting(&node);
    if taints.is_empty() {
        cx.state().lock().remove(&name);
        return Ok(Action::done());
    }
    let pods = cx.lookup::<ByNode>(name.clone()).await?;
    let now = cx.now();
    let earlier = cx.state().lock().get(&name).cloned().unwrap_or_default();
    let mut sightings = BTreeMap::new();
    let mut waits = Vec::new();
    let mut due = Vec::new();
    for pod in pods.iter().filter(|pod| !pod.is_deleting()) {
        let tolerations = lenient::decode::<Pod>(pod)?.spec.and_then(|spec| spec.tolerations).unwrap_or_default();
        let left = taints.iter().filter_map(|taint| {
            // A node that goes back and forth between these two has been failing all the while.
            let key = if taint.key == taints::UNREACHABLE { taints::NOT_READY } else { &taint.key };
            let pair = (pod.uid().to_owned(), key.to_owned());
            let since = *sightings.entry(pair.clone()).or_insert(earlier.get(&pair).copied().unwrap_or(now));
            Some(time_left(tolerated_for(&tolerations, taint)?, since, now).unwrap_or_default())
        });
        match left.min() {
            Some(Duration::ZERO) => due.push(pod),
            wait => waits.push(wait),
        }
    }
    cx.state().lock().insert(name, sightings);
    // The taint may just have been removed.
    if !due.is_empty() {
        let live = cx.fetch(&node).await?.map(|live| lenient::decode::<Node>(&live)).transpose()?;
        due.retain(|_| live.as_ref().is_some_and(|live| evicting(live) == taints));
    }
    let mut outcome = Ok(());
    for pod in due {
        outcome = outcome.and(evict(pod, &cx).await);
    }
    outcome.map(|()| Action::soonest(waits))
}

fn evicting(node: &Node) -> Vec<&Taint> {
    taints::of(node).iter().filter(|taint| taint.effect == "NoExecute").collect()
}

/// `None` is for ever. The first toleration that matches decides, as it does upstream.
fn tolerated_for(tolerations: &[Toleration], taint: &Taint) -> Option<Duration> {
    let first = tolerations.iter().find(|toleration| tolerates(toleration, taint));
    first.map_or(Some(Duration::ZERO), |toleration| toleration.toleration_seconds.map(seconds))
}

async fn evict(pod: &Object<Pod>, cx: &Context) -> Result<(), Error> {
    match mark_disrupted(pod, "DeletionByTaintManager", "it does not tolerate a NoExecute taint of its node", cx).await
    {
        Err(error) if error.is_not_found() => return Ok(()),
        marked => marked?,
    }
    cx.recorder().record(pod, Event::normal("TaintManagerEviction", "it is deleted because of its node's taints"));
    cx.delete(pod).await
}
