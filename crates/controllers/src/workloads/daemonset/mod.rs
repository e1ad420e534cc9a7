//! Keeps one pod of each DaemonSet on every node that suits it.

mod plan;
mod pod;

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ControllerRevision, DaemonSet};
use k8s_openapi::api::core::v1::{Node, NodeSpec, Pod, PodSpec, Taint};
use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::context::{Error, slow_start};
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, Query};
use serde::Deserialize;

use self::plan::{Daemon, Fit, Goal, Hosts, Steps};
use super::fit::{Offer, Wishes};
use super::member::Member;
use super::revisions::{Known, Revision, Revisions};
use super::support::{is_among, is_supported};
use super::{BURST, create_pod, delete_pod};
use crate::config::Settings;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "daemonset",
    group: "workloads",
    summary: "Keeps one pod of each DaemonSet on every node that suits it",
    upstream: &["daemonset-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "apps", "daemonsets"),
        may(&["patch"], "apps", "daemonsets/status"),
        may(&["update"], "apps", "daemonsets/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "apps", "controllerrevisions"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        may(&["list", "watch"], "", "nodes"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

const HONOURED: &str = "minReadySeconds revisionHistoryLimit selector template updateStrategy";
/// The server counts the changes of the template here.
const TEMPLATE_GENERATION: &str = "deprecated.daemonset.template.generation";

type Context = kube_lookout::Context<DaemonSet>;

/// The parts of a Node that decide whether it gets a pod. A change to any other is no trigger.
#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct NodeView {
    metadata: Labelled,
    spec: Tainted,
}

#[derive(Deserialize, PartialEq, Default)]
struct Labelled {
    labels: Option<BTreeMap<String, String>>,
}

#[derive(Deserialize, PartialEq, Default)]
struct Tainted {
    taints: Option<Vec<Taint>>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::new(REGISTRATION.name, reconcile).including_deleting().sharded();
    manager.add(settings.tune(controller.reads::<Pod>().reads::<Node>().reads::<ControllerRevision>())?);
    Ok(())
}

async fn reconcile(set: Arc<DaemonSet>, cx: Context) -> anyhow::Result<Action> {
    let strategy = set.spec.update_strategy.as_ref().and_then(|strategy| strategy.type_.as_deref());
    if !is_supported(HONOURED, &cx)? || !is_among(&["RollingUpdate", "OnDelete"], "updateStrategy.type", strategy, &cx)
    {
        return Ok(Action::done());
    }
    let selector = LabelSelector::try_from(&set.spec.selector)?;
    let collisions = set.status.as_ref().and_then(|status| status.collision_count).unwrap_or(0);
    let known = Known { hash_label: pod::HASH, current: None, unchanged: None, collisions };
    let Some(revisions) = Revisions::settle(&selector, known, &cx).await? else { return Ok(Action::done()) };
    let mut spec = set.spec.template.spec.clone().unwrap_or_default();
    spec.tolerations = Some(pod::tolerations(&spec));
    let fits = fits(&spec, &cx).await?;
    let hosts = group(&set, &fits, &cx.claim(&selector, |_| true).await?, &revisions.update)?;
    let goal = Goal::of(&set, &hosts)?;

    let outcome = match set.metadata.deletion_timestamp {
        Some(_) => Ok(()),
        None => carry_out(&set, &spec, plan::steps(&goal, &hosts, cx.now()), &revisions.update, &cx).await,
    };
    let pods = cx.children().await?;
    let hosts = group(&set, &fits, &pods, &revisions.update)?;
    let now = cx.now();
    cx.set_status(&plan::status(&set, &goal, &hosts, revisions.collisions, now)).await?;
    outcome?;
    let used = pods.iter().filter_map(|pod| pod.labels().get(pod::HASH)).collect();
    revisions.trim_history(set.spec.revision_history_limit, &used, &cx).await?;
    let members = hosts.values().flat_map(|host| &host.pods).map(|pod| &pod.member);
    Ok(Action::soonest(members.flat_map(|pod| [pod.available_in(goal.min_ready, now), pod.replaced_in(now)])))
}

async fn fits(spec: &PodSpec, cx: &Context) -> Result<Vec<(String, Fit)>, Error> {
    let wishes = Wishes::new(spec.clone());
    let fit = |(key, NodeView { metadata, spec: Tainted { taints } }): (kube_lookout::ObjectKey, _)| {
        let metadata = ObjectMeta { name: Some(key.name().into()), labels: metadata.labels, ..ObjectMeta::default() };
        let node = Offer::new(Node { metadata, spec: Some(NodeSpec { taints, ..NodeSpec::default() }), status: None });
        let is_selected = wishes.selects(&node) && spec.node_name.as_ref().is_none_or(|name| *name == node.name);
        let fit = match wishes.barring_taint(&node) {
            _ if !is_selected || wishes.is_evicted_from(&node) => Fit::Unwanted,
            Some(_) => Fit::Tolerated,
            None => Fit::Wanted,
        };
        (node.name, fit)
    };
    Ok(cx.list_views::<Node, NodeView>(&Query::all()).await?.into_iter().map(fit).collect())
}

fn group(set: &DaemonSet, fits: &[(String, Fit)], pods: &[Object<Pod>], update: &Revision) -> Result<Hosts, Error> {
    let mut hosts = Hosts::new();
    fits.iter().for_each(|(node, fit)| hosts.entry(node.clone()).or_default().fit = *fit);
    let generation = set.annotations().get(TEMPLATE_GENERATION);
    for object in pods {
        let member = Member::read(object)?;
        let node = if member.node.is_some() { member.node.clone() } else { pod::target(object)? };
        // The generation still matches after a newer server has added defaults to the template.
        let is_updated = object.labels().get(pod::HASH) == Some(&update.hash)
            || generation.is_some_and(|generation| object.labels().get(pod::GENERATION) == Some(generation));
        // A finalizer may keep such a pod for long, and it runs nothing.
        if let Some(node) = node.filter(|_| !(member.is_deleting && member.phase.is_terminal())) {
            hosts.entry(node).or_default().pods.push(Daemon { member, is_updated });
        }
    }
    for host in hosts.values_mut() {
        host.pods.sort_by_key(|pod| (pod.member.node.is_none(), pod.member.created));
    }
    Ok(hosts)
}

async fn carry_out(
    set: &DaemonSet,
    spec: &PodSpec,
    steps: Steps<'_>,
    update: &Revision,
    cx: &Context,
) -> Result<(), Error> {
    let prefix = format!("{}-", set.name_any());
    let generation = set.annotations().get(TEMPLATE_GENERATION).map(String::as_str);
    let tolerations = spec.tolerations.as_deref().unwrap_or_default();
    let manifests =
        steps.create.iter().take(BURST).map(|node| pod::manifest(&prefix, update, generation, tolerations, node));
    let creations = Vec::from_iter(manifests.map(|pod| create_pod(pod, cx)));
    let warn = |reason: &str, error: &Error| cx.record(Event::warning(reason, error.message()));
    let created = unless_terminating(slow_start(creations).await).inspect_err(|error| warn("FailedCreate", error));
    let deletions = Vec::from_iter(steps.delete.iter().take(BURST).map(|pod| delete_pod(pod, cx)));
    slow_start(deletions).await.inspect_err(|error| warn("FailedDelete", error))?;
    created.map(drop)
}
