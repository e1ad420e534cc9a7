//! Starts and stops each VirtualMachine's instance.

mod plan;

use std::sync::Arc;
use std::time::Duration;

use kube::ResourceExt;
use kube::api::ObjectMeta;
use kube_lookout::context::Error;
use kube_lookout::controller::Cleanup;
use kube_lookout::events::Event;
use kube_lookout::{Action, Controller, Manager, clock};

use self::plan::{Delays, Plan, Step};
use super::{Condition, GROUP, RESYNC, VirtualMachine, VirtualMachineInstance as Instance, definitions};
use crate::config::Settings;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "vm",
    group: "kubevirt",
    summary: "Starts and stops each VirtualMachine, by its run strategy",
    permissions: &[
        may(&["get", "list", "watch", "patch"], GROUP, "virtualmachines"),
        may(&["patch"], GROUP, "virtualmachines/status"),
        may(&["update"], GROUP, "virtualmachines/finalizers"),
        may(&["get", "list", "watch", "create", "patch", "delete"], GROUP, "virtualmachineinstances"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[FIRST_DELAY.setting, LONGEST_DELAY.setting, RESYNC.setting], OF_A_QUEUE],
    definitions: || vec![definitions::machine(), definitions::instance()],
    ..Registration::of(add_to)
};

const FIRST_DELAY: Key<Duration> =
    Key::new("startFailureDelay", "10s", "The wait after a failure to start; after n in a row, n² times that");
const LONGEST_DELAY: Key<Duration> = Key::new("longestStartFailureDelay", "5m", "The longest such wait");
/// On an instance, it makes sure that its machine sees how it ended.
const FINALIZER: &str = "kubevirt.io/virtualMachineControllerFinalize";
const RECHECK: Duration = Duration::from_secs(60);

type Context = kube_lookout::Context<VirtualMachine, Delays>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let delays = Delays { first: settings.get(&FIRST_DELAY)?, longest: settings.get(&LONGEST_DELAY)? };
    let machines = Controller::with_state(REGISTRATION.name, delays, reconcile).finalizer(FINALIZER, clean_up);
    super::add(machines.sharded().reads::<Instance>(), manager, settings)?;
    super::add(Controller::new("vm-orphans", release_orphan).including_deleting().sharded(), manager, settings)
}

async fn reconcile(machine: Arc<VirtualMachine>, cx: Context) -> anyhow::Result<Action> {
    let mut instance = cx.get::<Instance>(&machine.name_any()).await?;
    if let Some(found) = instance.take_if(|found| !is_child(found, &machine)) {
        let is_orphan = found.owner_references().iter().all(|owner| owner.controller != Some(true));
        if !(is_orphan && cx.adopt(&found).await?) {
            // A predecessor's instance goes by itself.
            let note = "an instance of this name belongs to another, or is being deleted";
            let mut status = machine.status.clone().unwrap_or_default();
            Condition::set(&mut status.conditions, "Failure", Some(Condition::new("Failure", true, "NameTaken", note)));
            cx.set_status(&status).await?;
            return Ok(Action::done());
        }
        instance = cx.get(&machine.name_any()).await?;
    }
    let Plan { mut status, step, refusal } = plan::plan(&machine, instance.as_deref(), cx.state(), clock::now());
    let mut failure = refusal.map(|(reason, note)| (reason, note, None));
    if step == Step::Create && status.state_change_requests.is_some() {
        // The request must be stamped first, or after a crash the instance would not be known for its answer.
        cx.set_status(&status).await?;
    }
    if let Step::Create = step
        && let Err(error) = start(&machine, &cx).await
    {
        failure = Some(("FailedCreate", error.message(), Some(error)));
    }
    let condition = failure.as_ref().map(|(reason, note, _)| Condition::new("Failure", true, reason, note));
    Condition::set(&mut status.conditions, "Failure", condition);
    // This comes before a deletion, which would take away what the status has to remember.
    cx.set_status(&status).await?;

    if let Some(instance) = instance {
        if let Step::Delete = step {
            cx.delete(&instance).await?;
            cx.record(Event::normal("SuccessfulDelete", "stopped its instance"));
        } else if instance.metadata.deletion_timestamp.is_some() {
            drop_finalizer(&instance, &cx).await?;
        } else if !is_held(&instance) {
            cx.update(&instance, |it| it.finalizers_mut().push(FINALIZER.into())).await?;
        }
    }
    if let Some((reason, note, error)) = failure {
        cx.record(Event::warning(reason, note));
        error.map_or(Ok(()), Err)?;
    }
    Ok(Action::soonest([if let Step::Wait(delay) = step { Some(delay) } else { None }]))
}

async fn start(machine: &VirtualMachine, cx: &Context) -> Result<(), Error> {
    // The cache may not show yet that it has been stopped, or deleted.
    if cx.fetch(machine).await?.is_none_or(|live| live.is_deleting() || live.generation() != cx.object().generation()) {
        return Ok(());
    }
    let template = machine.spec.template.clone().unwrap_or_default();
    let (ObjectMeta { labels, annotations, .. }, mut spec) =
        (template.metadata().unwrap_or_default(), template.spec.unwrap_or_default());
    // To the guest, every run is on the same hardware.
    let firmware = spec.domain.get_or_insert_default().firmware.get_or_insert_default();
    firmware.uuid = firmware.uuid.take().filter(|uuid| !uuid.is_empty()).or(machine.uid());
    let (name, finalizers) = (Some(machine.name_any()), Some(vec![FINALIZER.into()]));
    let metadata = ObjectMeta { name, labels, annotations, finalizers, ..ObjectMeta::default() };
    if unless_terminating(cx.create_child(Instance { metadata, spec, status: None }).await)?.is_some() {
        cx.record(Event::normal("SuccessfulCreate", "started an instance"));
    }
    Ok(())
}

async fn clean_up(machine: Arc<VirtualMachine>, cx: Context) -> anyhow::Result<Cleanup> {
    let is_orphaning = machine.finalizers().iter().any(|name| name == "orphan");
    let instance = cx.get::<Instance>(&machine.name_any()).await?.filter(|it| is_child(it, &machine) && !is_orphaning);
    let Some(instance) = instance else { return Ok(Cleanup::Done) };
    let mut status = machine.status.clone().unwrap_or_default();
    status.printable_status = Some("Terminating".into());
    cx.set_status(&status).await?;
    if instance.metadata.deletion_timestamp.is_none() {
        // It may just have been orphaned.
        cx.delete(&instance).if_unchanged().await?;
    }
    drop_finalizer(&instance, &cx).await?;
    Ok(Cleanup::NotYet(RECHECK))
}

/// No machine would remove the finalizer of an instance that has lost its own.
async fn release_orphan(instance: Arc<Instance>, cx: kube_lookout::Context<Instance>) -> anyhow::Result<Action> {
    if instance.metadata.deletion_timestamp.is_some() && is_held(&instance) {
        let machine = cx.get::<VirtualMachine>(&instance.name_any()).await?;
        if machine.is_none_or(|machine| !is_child(&instance, &machine) || machine.metadata.deletion_timestamp.is_some())
        {
            drop_finalizer(&instance, &cx).await?;
        }
    }
    Ok(Action::done())
}

async fn drop_finalizer<T, S>(instance: &Instance, cx: &kube_lookout::Context<T, S>) -> Result<(), Error> {
    match cx.update(instance, |it| it.finalizers_mut().retain(|name| name != FINALIZER)).await {
        Err(error) if !error.is_not_found() => Err(error),
        _ => Ok(()),
    }
}

fn is_held(instance: &Instance) -> bool {
    instance.finalizers().iter().any(|name| name == FINALIZER)
}

fn is_child(instance: &Instance, machine: &VirtualMachine) -> bool {
    instance
        .owner_references()
        .iter()
        .any(|owner| owner.controller == Some(true) && Some(&owner.uid) == machine.metadata.uid.as_ref())
}
