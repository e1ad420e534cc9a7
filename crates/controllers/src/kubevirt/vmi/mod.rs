//! Gives each instance its launcher pod, and follows that. From `Scheduled` to `Running` is the node agent's part.

mod launcher;

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Node, Pod, PodCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::controller::Cleanup;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, Query, clock};
use serde::Deserialize;
use serde_json::json;

use self::launcher::{CREATED_BY, Launcher};
use super::{
    Condition, GROUP, RESYNC, VirtualMachineInstance as Instance, VirtualMachineInstanceStatus as Status, definitions,
    preset,
};
use crate::config::Settings;
use crate::deletion::awaits_only_finalizers;
use crate::number::time_left;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "vmi",
    group: "kubevirt",
    summary: "Gives each VirtualMachineInstance its launcher pod, and fails it if that is lost",
    permissions: &[
        may(&["get", "list", "watch", "patch"], GROUP, "virtualmachineinstances"),
        may(&["update"], GROUP, "virtualmachineinstances/finalizers"),
        may(&["get", "list", "watch", "create", "delete"], "", "pods"),
        may(&["get", "list", "watch"], "", "nodes"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[launcher::SETTINGS, &[NODE_GRACE.setting, WAITS.setting, RESYNC.setting], OF_A_QUEUE],
    definitions: || vec![definitions::instance()],
    ..Registration::of(add_to)
};

const NODE_GRACE: Key<Duration> =
    Key::new("nodeGracePeriod", "5m", "How long a node may be not ready before its instances fail");
const WAITS: Key<bool> =
    Key::optional("waitForPresets", "Whether a pod waits for vmi-preset; by default, if that runs here too");
/// It holds an instance until its pod has gone, so that a successor never shares its disks.
const FINALIZER: &str = "kubevirt.io/foregroundDeleteVirtualMachine";
const RECHECK: Duration = Duration::from_secs(10);

struct State {
    launcher: Launcher,
    node_grace: Duration,
    waits_for_presets: bool,
}

type Context = kube_lookout::Context<Instance, State>;

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct Health {
    status: HealthStatus,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default)]
struct HealthStatus {
    conditions: Vec<NodeCondition>,
}

#[derive(Deserialize, PartialEq, Default)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(PartialEq)]
enum Host {
    Fine,
    /// It will be lost after this long.
    Failing(Duration),
    Lost,
    Deleted,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let waits_for_presets = settings.given(&WAITS).unwrap_or(settings.runs(preset::REGISTRATION.name));
    let state = State { launcher: Launcher::new(settings)?, node_grace: settings.get(&NODE_GRACE)?, waits_for_presets };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile).finalizer(FINALIZER, clean_up);
    super::add(controller.sharded().reads::<Pod>().reads::<Node>(), manager, settings)
}

async fn reconcile(instance: Arc<Instance>, cx: Context) -> anyhow::Result<Action> {
    let mut status = instance.status.clone().unwrap_or_default();
    let is_new = matches!(instance.phase(), "" | "Pending");
    let pod = launcher_pod(!is_new, &cx).await?;
    let (mut outcome, mut wait) = (Ok(()), None);
    status.enter(if is_new { "Pending" } else { instance.phase() });
    match &pod {
        // One that has ended is kept for its logs.
        Some(pod) if instance.is_finished() && !matches!(phase_of(pod), "Succeeded" | "Failed") => {
            stop(pod, &cx).await?
        }
        _ if instance.is_finished() => {}
        None if !is_new => fail(&mut status, "PodDeleted", "its pod has gone", &cx),
        None if cx.state().waits_for_presets && !preset::is_done_with(&instance) => {}
        None => {
            outcome = launch(&instance, &cx).await;
            let failure = outcome
                .as_ref()
                .err()
                .map(|error| Condition::new("Synchronized", false, "FailedCreate", &error.to_string()));
            Condition::set(&mut status.conditions, "Synchronized", failure);
            status.enter(if outcome.is_ok() { "Scheduling" } else { "Pending" });
        }
        Some(pod) => wait = follow(pod, &mut status, &cx).await?,
    }
    let ready = match status.phase.as_deref() {
        Some("Running") if pod.as_deref().is_some_and(is_ready) => Condition::new("Ready", true, "", ""),
        Some("Running") => Condition::new("Ready", false, "PodNotReady", "its pod is not ready"),
        _ => Condition::new("Ready", false, "GuestNotRunning", "the guest is not running"),
    };
    Condition::set(&mut status.conditions, "Ready", Some(ready));
    if instance.status.as_ref() != Some(&status) {
        let mut patch = json!({"status": status});
        // The node agent finds its instances by this.
        status
            .node_name
            .filter(|node| node.len() <= 63)
            .inspect(|node| patch["metadata"] = json!({"labels": {"kubevirt.io/nodeName": node}}));
        cx.patch(&instance, Patch::Merge(patch)).if_unchanged().await?;
    }
    // No event tells of a pod that the cache lacks.
    let is_unwatched = pod.is_some() && cx.children::<Pod>().await?.is_empty();
    outcome.map(|()| Action::soonest([wait, is_unwatched.then_some(RECHECK)]))
}

/// With `must_be_sure`, only the server can say that there is none: a cache loses a pod that loses its label.
async fn launcher_pod(must_be_sure: bool, cx: &Context) -> anyhow::Result<Option<Arc<Pod>>> {
    let (instance, mut pods) = (cx.object(), cx.children::<Pod>().await?);
    if pods.is_empty() && must_be_sure {
        let made_here =
            Query::namespace(instance.namespace()).labels(format!("{CREATED_BY}={}", instance.uid()).parse()?);
        pods = cx.live().list(&made_here).await?;
        pods.retain(|pod| pod.controller().is_some_and(|owner| owner.uid == instance.uid()));
    }
    Ok(pods.first().map(crate::lenient::decode).transpose()?.map(Arc::new))
}

async fn launch(instance: &Instance, cx: &Context) -> anyhow::Result<()> {
    let created = async {
        let pod = Manifest::<Pod>::partial(cx.state().launcher.pod(instance)?);
        cx.create_child(pod).await.map_err(|error| anyhow::anyhow!(error.message()))
    };
    let pod = created.await.inspect_err(|error| cx.record(Event::warning("FailedCreate", error.to_string())))?;
    cx.record(Event::normal("SuccessfulCreate", format!("Created pod: {}", pod.name_any())));
    Ok(())
}

/// Gives when to look again, if its node is failing.
async fn follow(pod: &Pod, status: &mut Status, cx: &Context) -> Result<Option<Duration>, Error> {
    let (host, phase) = (host(pod, cx).await?, status.phase.clone().unwrap_or_default());
    match (phase_of(pod), &*phase) {
        _ if matches!(host, Host::Lost | Host::Deleted) => fail(status, "NodeUnresponsive", "its node is lost", cx),
        _ if pod.metadata.deletion_timestamp.is_some() => {
            fail(status, "PodTerminating", "its pod is being deleted", cx)
        }
        ("Succeeded", "Running") => status.enter("Succeeded"),
        ("Succeeded" | "Failed", _) => fail(status, "PodEnded", "its pod has ended", cx),
        (_, "Pending" | "Scheduling") => {
            status.enter("Scheduling");
            if is_ready(pod) {
                status.node_name = node_of(pod).map(String::from);
                status.enter("Scheduled");
            }
        }
        _ => {}
    }
    let unplaced = condition(pod, "PodScheduled").filter(|it| it.status == "False").map(|it| {
        Condition::new(
            "PodScheduled",
            false,
            it.reason.as_deref().unwrap_or_default(),
            it.message.as_deref().unwrap_or_default(),
        )
    });
    Condition::set(&mut status.conditions, "PodScheduled", unplaced);
    Condition::set(&mut status.conditions, "Synchronized", None);
    Ok(if let Host::Failing(left) = host { Some(left) } else { None })
}

fn fail(status: &mut Status, reason: &str, note: &str, cx: &Context) {
    status.enter("Failed");
    status.reason = Some(reason.into());
    cx.record(Event::warning(reason, note));
}

async fn host(pod: &Pod, cx: &Context) -> Result<Host, Error> {
    let Some(name) = node_of(pod) else { return Ok(Host::Fine) };
    let judge = |node: Option<Health>| {
        let Some(node) = node else { return Host::Deleted };
        let unready = node.status.conditions.into_iter().find(|it| it.r#type == "Ready" && it.status != "True");
        let since = unready.and_then(|it| it.last_transition_time);
        since.map_or(Host::Fine, |since| {
            time_left(cx.state().node_grace, since.0, clock::now()).map_or(Host::Lost, Host::Failing)
        })
    };
    match judge(cx.view::<Node, Health>(name).await?) {
        Host::Lost | Host::Deleted => Ok(judge(cx.live().view::<Node, Health>(name).await?)),
        cached => Ok(cached),
    }
}

async fn stop(pod: &Pod, cx: &Context) -> Result<(), Error> {
    // A node that merely does not answer may still run the guest.
    if host(pod, cx).await? == Host::Deleted && !awaits_only_finalizers(&pod.metadata) {
        cx.delete(pod).grace_period(Duration::ZERO).await?;
    } else if pod.metadata.deletion_timestamp.is_none() {
        cx.delete(pod).await?;
    }
    Ok(())
}

async fn clean_up(_: Arc<Instance>, cx: Context) -> anyhow::Result<Cleanup> {
    let Some(pod) = launcher_pod(true, &cx).await? else { return Ok(Cleanup::Done) };
    stop(&pod, &cx).await?;
    if host(&pod, &cx).await? == Host::Lost {
        let note = "its guest may still be running, so it stays until its node answers or is deleted";
        cx.record(Event::warning("WaitingForNode", note));
    }
    Ok(Cleanup::NotYet(RECHECK))
}

fn node_of(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref().filter(|name| !name.is_empty())
}

fn phase_of(pod: &Pod) -> &str {
    pod.status.as_ref().and_then(|status| status.phase.as_deref()).unwrap_or_default()
}

fn condition<'a>(pod: &'a Pod, type_: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|it| it.type_ == type_)
}

fn is_ready(pod: &Pod) -> bool {
    phase_of(pod) == "Running"
        && node_of(pod).is_some()
        && condition(pod, "Ready").is_some_and(|it| it.status == "True")
}
