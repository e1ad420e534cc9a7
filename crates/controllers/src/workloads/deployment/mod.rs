//! Rolls a Deployment's pods from one ReplicaSet to the next.

mod family;
mod sizes;
mod status;

use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet};
use k8s_openapi::api::core::v1::Pod;
use kube_lookout::context::ErrorKind;
use kube_lookout::{Action, Controller, Manager, clock};

use self::family::Family;
use self::sizes::Goal;
use self::status::Report;
use super::member::Member;
use super::support::{is_among, is_supported};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "deployment",
    group: "workloads",
    on_by_default: true,
    summary: "Rolls out each Deployment's template, through ReplicaSets",
    upstream: &["deployment-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "apps", "deployments"),
        may(&["patch"], "apps", "deployments/status"),
        may(&["update"], "apps", "deployments/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], "apps", "replicasets"),
        may(&["list", "watch"], "", "pods"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

const HONOURED: &str =
    "minReadySeconds paused progressDeadlineSeconds replicas revisionHistoryLimit selector strategy template";
type Context = kube_lookout::Context<Deployment>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let controller = Controller::new(REGISTRATION.name, reconcile).including_deleting().sharded();
    manager.add(settings.tune(controller.reads::<ReplicaSet>().reads::<Pod>())?);
    Ok(())
}

async fn reconcile(deployment: Arc<Deployment>, cx: Context) -> anyhow::Result<Action> {
    let strategy = deployment.spec.strategy.as_ref().and_then(|strategy| strategy.type_.as_deref());
    if !is_supported(HONOURED, &cx)? || !is_among(&["RollingUpdate", "Recreate"], "strategy.type", strategy, &cx) {
        return Ok(Action::done());
    }
    let goal = Goal::of(&deployment.spec)?;
    let mut family = Family::claim(&deployment, &goal, &cx).await?;
    let mut report = Report::new(&deployment, clock::now());
    let is_deleting = deployment.metadata.deletion_timestamp.is_some();
    let is_rolling = !is_deleting && !goal.is_paused && !sizes::was_rescaled(&goal, &family.sizes());
    if is_rolling {
        roll(&goal, &mut family, &mut report, &cx).await?;
    } else if !is_deleting {
        family.resize(&sizes::rescale(&goal, &family.sizes()), true).await?;
    }

    report.count(&goal, &family.sets);
    let deadline_in = is_rolling.then(|| report.judge(&goal, &family.sets)).flatten();
    cx.set_status(&report.status).await?;
    if !is_deleting && (goal.is_paused || report.is_complete(&goal)) {
        family.trim_history().await?;
    }
    Ok(Action::soonest([deadline_in]))
}

async fn roll(goal: &Goal, family: &mut Family<'_>, report: &mut Report<'_>, cx: &Context) -> anyhow::Result<()> {
    let mut sizes = family.sizes();
    let is_missing = !sizes.iter().any(|set| set.is_new);
    sizes.extend(is_missing.then(|| sizes::Set { is_new: true, ..Default::default() }));
    let may_grow = !goal.recreates || have_old_pods_ended(family, cx).await?;
    let mut wanted = if goal.recreates { sizes::recreate(goal, &sizes, may_grow) } else { sizes::roll(goal, &sizes) };

    if let Some(replicas) = is_missing.then(|| wanted.pop()).flatten().filter(|_| may_grow) {
        match family.create(replicas).await {
            Ok(()) => report.created(),
            Err(error) if error.is_namespace_terminating() => return Ok(()),
            Err(error) => {
                if error.kind() != ErrorKind::AlreadyExists {
                    report.cannot_create(&error.message());
                } else if family.is_next_name_taken().await? {
                    report.collided();
                }
                cx.set_status(&report.status).await?;
                return Err(error.into());
            }
        }
    }
    Ok(family.resize(&wanted, false).await?)
}

async fn have_old_pods_ended(family: &Family<'_>, cx: &Context) -> anyhow::Result<bool> {
    for old in family.sets.iter().filter(|set| !set.is_new) {
        let pods = Member::read_all(&cx.children_of(&old.object).await?)?;
        if !old.is_idle() || pods.iter().any(|pod| !pod.phase.is_terminal()) {
            return Ok(false);
        }
    }
    Ok(true)
}
