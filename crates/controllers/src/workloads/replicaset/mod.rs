//! Keeps the right number of pods for each ReplicaSet.

mod member;
mod plan;

use std::num::NonZeroUsize;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_lookout::context::{Error, Patch, Target, slow_start};
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, Query};
use serde_json::json;

use self::member::Member;
use self::plan::Scaling;
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "replicaset",
    group: "workloads",
    on_by_default: true,
    summary: "Keeps the right number of pods for each ReplicaSet",
    needs_every_namespace: false,
    permissions: &[
        may(&["get", "list", "watch"], "apps", "replicasets"),
        may(&["patch"], "apps", "replicasets/status"),
        // Some clusters ask this of whoever sets `blockOwnerDeletion`.
        may(&["update"], "apps", "replicasets/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[BURST.setting]],
    definitions: Vec::new,
    add_to,
};

const BURST: Key<NonZeroUsize> = Key::new("burstReplicas", "500", "The most pods that one pass creates or deletes");

struct Limits {
    burst: usize,
}

type Context = kube_lookout::Context<ReplicaSet, Limits>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller =
        Controller::with_state(REGISTRATION.name, Limits { burst: settings.get(&BURST)?.get() }, reconcile);
    manager.add(settings.tune(controller.including_deleting().sharded().reads::<Pod>())?);
    Ok(())
}

async fn reconcile(set: Arc<ReplicaSet>, cx: Context) -> anyhow::Result<Action> {
    let selector = LabelSelector::try_from(&set.spec.selector)?;
    let template_labels =
        set.spec.template.as_ref().and_then(|template| template.metadata.as_ref()?.labels.clone()).unwrap_or_default();
    // A pod that cannot be read stays in, so that it fails the pass rather than be replaced.
    let is_active = |pod: &Object<Pod>| !matches!(Member::read(pod, &template_labels), Ok(None));
    let pods = cx.claim::<Pod>(&selector, is_active).await?;
    let members = pods.iter().filter_map(|pod| Member::read(pod, &template_labels).transpose());
    let mut members = members.collect::<Result<Vec<_>, _>>()?;

    let scaling = if set.metadata.deletion_timestamp.is_some() {
        Scaling::NotTried
    } else {
        scale(&set, &mut members, &cx).await?
    };
    let (status, available_in) = plan::status(&set, &members, &scaling, Timestamp::now());
    write_status(&set, &status, &cx).await?;
    if let Scaling::Failed { reason, message } = scaling {
        cx.record(Event::warning(reason, &message));
        anyhow::bail!(message);
    }
    Ok(available_in.map_or(Action::done(), Action::requeue_after))
}

async fn scale(set: &ReplicaSet, members: &mut [Member], cx: &Context) -> anyhow::Result<Scaling> {
    let wanted = plan::wanted(set);
    let count = cx.state().burst.min(members.len().abs_diff(wanted));
    let (reason, outcome) = if members.len() > wanted {
        plan::sort_for_deletion(members, &crowding(set, &cx.untracked()).await?, Timestamp::now());
        ("FailedDelete", slow_start(members[..count].iter().map(|pod| delete_pod(set, pod, cx))).await)
    } else {
        ("FailedCreate", slow_start((0..count).map(|_| create_pod(set, cx))).await)
    };
    Ok(match outcome {
        Ok(_) => Scaling::Worked,
        Err(error) if error.is_namespace_terminating() => Scaling::NotTried,
        Err(error) => Scaling::Failed {
            reason,
            message: error.status().map_or(error.to_string(), |status| status.message.clone()),
        },
    })
}

async fn create_pod(set: &ReplicaSet, cx: &Context) -> Result<(), Error> {
    let pod = cx.create_child(plan::new_pod(set)).await?;
    cx.record(Event::normal("SuccessfulCreate", format!("Created pod: {}", pod.name_any())));
    Ok(())
}

async fn delete_pod(set: &ReplicaSet, pod: &Member, cx: &Context) -> Result<(), Error> {
    cx.delete(Target::<Pod>::named(&set.namespace().unwrap_or_default(), &pod.name).with_uid(&pod.uid)).await?;
    cx.record(Event::normal("SuccessfulDelete", format!("Deleted pod: {}", pod.name)));
    Ok(())
}

/// Counts by node the active pods of all the ReplicaSets that have the same controller as this one.
async fn crowding(set: &ReplicaSet, cx: &Context) -> anyhow::Result<HashMap<String, usize>> {
    let mut by_node = HashMap::default();
    let Some(parent) = set.owner_references().iter().find(|owner| owner.controller == Some(true)) else {
        return Ok(by_node);
    };
    let mut siblings = cx.list::<ReplicaSet>(&Query::namespace(set.namespace().unwrap_or_default())).await?;
    siblings.retain(|other| other.controller().is_some_and(|owner| owner.uid == parent.uid));
    for sibling in siblings {
        for pod in cx.children_of::<Pod, _>(&sibling).await? {
            if let Some(node) = Member::read(&pod, &Default::default())?.and_then(|pod| pod.node) {
                *by_node.entry(node).or_default() += 1;
            }
        }
    }
    Ok(by_node)
}

/// Not an apply, which would leave the counts that another manager wrote before a takeover.
async fn write_status(set: &ReplicaSet, status: &ReplicaSetStatus, cx: &Context) -> Result<(), Error> {
    if set.status.as_ref() == Some(status) {
        return Ok(());
    }
    // Every field is named, because a merge patch keeps what it leaves out.
    let patch = json!({"status": {
        "replicas": status.replicas,
        "fullyLabeledReplicas": status.fully_labeled_replicas,
        "readyReplicas": status.ready_replicas,
        "availableReplicas": status.available_replicas,
        "observedGeneration": status.observed_generation,
        "conditions": status.conditions,
    }});
    cx.patch(set, Patch::Merge(patch)).subresource("status").await.map(drop)
}
