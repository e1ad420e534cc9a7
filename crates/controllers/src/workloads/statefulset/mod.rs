//! Keeps a StatefulSet's numbered pods, their claims and their revisions.

mod claims;
mod plan;
mod pod;
mod retention;

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet};
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube_lookout::context::slow_start;
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Manager, clock};

use self::plan::{Goal, Numbered, Pods, Steps};
use self::retention::Place;
use super::member::Phase;
use super::revisions::{Known, Revisions};
use super::support::{is_among, is_supported};
use super::{create_pod, delete_pod};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "statefulset",
    group: "workloads",
    on_by_default: true,
    summary: "Keeps each StatefulSet's numbered pods and their claims, and updates them in order",
    upstream: &["statefulset-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "apps", "statefulsets"),
        may(&["patch"], "apps", "statefulsets/status"),
        may(&["update"], "apps", "statefulsets/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "apps", "controllerrevisions"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "pods"),
        may(&["update"], "", "pods/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "", "persistentvolumeclaims"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

const HONOURED: &str = "minReadySeconds ordinals persistentVolumeClaimRetentionPolicy podManagementPolicy replicas \
    revisionHistoryLimit selector serviceName template updateStrategy volumeClaimTemplates";
type Context = kube_lookout::Context<StatefulSet>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::new(REGISTRATION.name, reconcile).including_deleting().sharded();
    manager
        .add(settings.tune(controller.reads::<Pod>().reads::<ControllerRevision>().reads::<PersistentVolumeClaim>())?);
    Ok(())
}

async fn reconcile(set: Arc<StatefulSet>, cx: Context) -> anyhow::Result<Action> {
    let strategy = set.spec.update_strategy.as_ref().and_then(|strategy| strategy.type_.as_deref());
    if !is_supported(HONOURED, &cx)? || !is_among(&["RollingUpdate", "OnDelete"], "updateStrategy.type", strategy, &cx)
    {
        return Ok(Action::done());
    }
    let (selector, name) = (LabelSelector::try_from(&set.spec.selector)?, set.name_any());
    let stored = set.status.clone().unwrap_or_default();
    let known = Known {
        hash_label: "controller.kubernetes.io/hash",
        current: stored.current_revision.as_deref(),
        unchanged: stored.update_revision.as_deref().filter(|_| stored.observed_generation == set.metadata.generation),
        collisions: stored.collision_count.unwrap_or(0),
    };
    let Some(revisions) = Revisions::settle(&selector, known, &cx).await? else { return Ok(Action::done()) };
    let goal = Goal::of(&set, &revisions.update.name)?;
    let pods = pod::by_ordinal(&name, &cx.claim(&selector, |pod| pod::ordinal(&name, pod.name()).is_some()).await?)?;

    let is_deleting = set.metadata.deletion_timestamp.is_some();
    let steps = plan::steps(&goal, &pods, clock::now());
    // Before any deletion, or a departing pod's claims would outlive it.
    let settled = if is_deleting { Ok(true) } else { retention::settle(&set, &goal, &pods, &steps.delete, &cx).await };
    let has_settled_claims = matches!(settled, Ok(true));
    let outcome = match settled {
        Ok(false) => return Ok(Action::done()),
        Ok(true) if is_deleting => Ok(()),
        Ok(true) => carry_out(&set, &goal, &pods, steps, &revisions, &cx).await,
        Err(error) => Err(error.into()),
    };
    let pods = pod::by_ordinal(&name, &cx.children().await?)?;
    let now = clock::now();
    let mut status = plan::status(&set, &goal, &pods, &revisions.current.name, revisions.collisions, now);
    if !has_settled_claims {
        // The retention of claims relies on what was done at each observed generation.
        status.observed_generation = stored.observed_generation;
    }
    cx.set_status(&status).await?;
    outcome?;
    let used = pods.values().map(|pod| &*pod.revision).collect();
    revisions.trim_history(set.spec.revision_history_limit, &used, &cx).await?;
    let waits = |pod: &Numbered| [pod.member.available_in(goal.min_ready, now), pod.member.replaced_in(now)];
    Ok(Action::soonest(pods.values().flat_map(waits)))
}

async fn carry_out(
    set: &StatefulSet,
    goal: &Goal,
    pods: &Pods,
    Steps { create, delete }: Steps,
    revisions: &Revisions,
    cx: &Context,
) -> anyhow::Result<()> {
    for (&ordinal, pod) in pods {
        let stays = goal.ordinals.contains(&ordinal) && !delete.contains(&ordinal);
        if pod.member.phase == Phase::Pending && pod.member.is_active() && stays {
            claims::create_missing(set, ordinal, Place::Filled, cx).await?;
        }
        pod::mend_labels(ordinal, pod, cx).await?;
    }

    let create_one = async |ordinal: i64| {
        if claims::create_missing(set, ordinal, Place::Vacant, cx).await? {
            let revision = if ordinal < goal.updated_from { &revisions.current } else { &revisions.update };
            match create_pod(pod::manifest(set, ordinal, revision), cx).await {
                Err(error) if !error.is_namespace_terminating() => return Err(error.into()),
                _ => {}
            }
        }
        anyhow::Ok(())
    };
    let warn = |reason: &str, error: &dyn std::fmt::Display| cx.record(Event::warning(reason, error.to_string()));
    let created = slow_start(create.into_iter().map(create_one)).await.inspect_err(|error| warn("FailedCreate", error));
    let deleting = slow_start(delete.iter().map(|ordinal| delete_pod(&pods[ordinal].member, cx)));
    deleting.await.inspect_err(|error| warn("FailedDelete", error))?;
    created.map(drop)
}
