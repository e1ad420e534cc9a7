//! Keeps the right number of pods for each ReplicaSet.

mod plan;

use std::num::NonZeroUsize;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube_lookout::context::{Kind, slow_start};
use kube_lookout::events::Event;
use kube_lookout::hash::HashMap;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, Object, Query, clock};
use serde::Serialize;
use serde::de::DeserializeOwned;

use self::plan::Scaling;
use super::member::Member;
use super::support::is_supported;
use super::template::Template;
use super::{create_pod, delete_pod};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "replicaset",
    group: "workloads",
    on_by_default: true,
    summary: "Keeps the right number of pods for each ReplicaSet",
    upstream: &["replicaset-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "apps", "replicasets"),
        may(&["patch"], "apps", "replicasets/status"),
        // Some clusters ask this of whoever sets `blockOwnerDeletion`.
        may(&["update"], "apps", "replicasets/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[BURST.setting]],
    ..Registration::of(|manager, settings| add::<ReplicaSet>(REGISTRATION.name, manager, settings))
};

const HONOURED: &str = "minReadySeconds replicas selector template";
pub(super) const BURST: Key<NonZeroUsize> =
    Key::new("burstReplicas", "500", "The most pods that one pass creates or deletes");

struct Limits {
    burst: usize,
}

type Context<K> = kube_lookout::Context<K, Limits>;

/// A kind that keeps a number of pods as a ReplicaSet does.
pub(super) trait Replicating: Kind {
    type Status: Serialize + DeserializeOwned + Send + Sync;

    fn as_replica_set(self: Arc<Self>) -> serde_json::Result<Arc<ReplicaSet>>;
    fn own_status(status: ReplicaSetStatus) -> serde_json::Result<Self::Status>;
}

impl Replicating for ReplicaSet {
    type Status = ReplicaSetStatus;

    fn as_replica_set(self: Arc<Self>) -> serde_json::Result<Arc<Self>> {
        Ok(self)
    }

    fn own_status(status: ReplicaSetStatus) -> serde_json::Result<ReplicaSetStatus> {
        Ok(status)
    }
}

pub(super) fn add<K: Replicating>(name: &str, manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::with_state(name, Limits { burst: settings.get(&BURST)?.get() }, reconcile::<K>);
    manager.add(settings.tune(controller.including_deleting().sharded().reads::<Pod>())?);
    Ok(())
}

async fn reconcile<K: Replicating>(owner: Arc<K>, cx: Context<K>) -> anyhow::Result<Action> {
    if !is_supported(HONOURED, &cx)? {
        return Ok(Action::done());
    }
    let set = owner.as_replica_set()?;
    let selector = LabelSelector::try_from(&set.spec.selector)?;
    let is_claimed = |pod: &Object<Pod>| pod.controller().is_some() && selector.matches(&pod.labels());
    // A pod that cannot be read stays in, so that it fails the pass rather than be replaced.
    let is_eligible = |pod: &Object<Pod>| is_claimed(pod) || Member::read(pod).map_or(true, |pod| pod.is_active());
    let mut pods = cx.claim::<Pod>(&selector, is_eligible).await?;
    let mut members = Member::read_all(&pods)?;

    let active: Vec<_> = members.iter().filter(|pod| pod.is_active()).collect();
    let backoff = plan::backoff(&members, clock::now()).filter(|_| active.len() < plan::wanted(&set));
    let scaling = match set.metadata.deletion_timestamp {
        Some(_) => Scaling::NotTried,
        None if active.len() == plan::wanted(&set) => Scaling::Worked,
        None if backoff.is_some() => Scaling::NotTried,
        None => {
            let scaling = scale(&set, active, &cx).await?;
            let earlier = std::mem::replace(&mut pods, cx.children().await?);
            members = Member::read_again(&pods, earlier.iter().zip(members))?;
            scaling
        }
    };
    let labels = set.spec.template.as_ref().and_then(|template| template.metadata.as_ref()?.labels.as_ref());
    let has_labels =
        |pod: &Object<Pod>| labels.into_iter().flatten().all(|(key, value)| pod.labels().get(key) == Some(value));
    let fully_labeled = pods.iter().zip(&members).filter(|(pod, member)| member.is_active() && has_labels(pod)).count();
    let (status, available_in) = plan::status(&set, &members, fully_labeled, &scaling, clock::now());
    cx.set_status(&K::own_status(status)?).await?;
    if let Scaling::Failed { reason, message } = scaling {
        cx.record(Event::warning(reason, &message));
        anyhow::bail!(message);
    }
    Ok(Action::soonest([available_in, backoff]))
}

async fn scale<K: Kind>(set: &ReplicaSet, mut active: Vec<&Member>, cx: &Context<K>) -> anyhow::Result<Scaling> {
    let wanted = plan::wanted(set);
    let count = cx.state().burst.min(active.len().abs_diff(wanted));
    let (reason, outcome) = if active.len() > wanted {
        plan::sort_for_deletion(&mut active, &crowding(set, &cx.untracked()).await?, clock::now());
        ("FailedDelete", slow_start(active[..count].iter().map(|pod| delete_pod(pod, cx))).await)
    } else {
        let pod = Template::of(&cx.object())?.pod(&format!("{}-", set.name_any()));
        ("FailedCreate", slow_start((0..count).map(|_| create_pod(pod.clone(), cx))).await)
    };
    Ok(match outcome {
        Ok(_) => Scaling::Worked,
        Err(error) if error.is_namespace_terminating() => Scaling::NotTried,
        Err(error) => Scaling::Failed { reason, message: error.message() },
    })
}

/// Counts by node the active pods of all the sets that have the same controller as this one.
async fn crowding<K: Kind>(set: &ReplicaSet, cx: &Context<K>) -> anyhow::Result<HashMap<String, usize>> {
    let mut by_node = HashMap::default();
    let Some(parent) = set.owner_references().iter().find(|owner| owner.controller == Some(true)) else {
        return Ok(by_node);
    };
    let mut siblings = cx.list::<K>(&Query::namespace(set.namespace().unwrap_or_default())).await?;
    siblings.retain(|other| other.controller().is_some_and(|owner| owner.uid == parent.uid));
    for sibling in siblings {
        for pod in cx.children_of::<Pod, _>(&sibling).await? {
            if let Some(node) = Some(Member::read(&pod)?).filter(Member::is_active).and_then(|pod| pod.node) {
                *by_node.entry(node).or_default() += 1;
            }
        }
    }
    Ok(by_node)
}
