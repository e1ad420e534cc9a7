//! Fills in what a new instance leaves unset, once, from the presets that select it.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::ResourceExt;
use kube_lookout::context::Patch;
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Context, Controller, Manager, Object, Query};
use serde_json::{Value, json};

use super::{GROUP, RESYNC, VirtualMachineInstance as Instance, VirtualMachineInstancePreset as Preset, definitions};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "vmi-preset",
    group: "kubevirt",
    summary: "Applies presets to each new VirtualMachineInstance",
    permissions: &[
        may(&["get", "list", "watch", "patch"], GROUP, "virtualmachineinstances"),
        may(&["list"], GROUP, "virtualmachineinstancepresets"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[RESYNC.setting], OF_A_QUEUE],
    definitions: || vec![definitions::preset(), definitions::instance()],
    ..Registration::of(add_to)
};

const DONE: &str = "presets.virtualmachines.kubevirt.io/presets-applied";
const EXCLUDE: &str = "virtualmachineinstancepresets.admission.kubevirt.io/exclude";
const VERSION: &str = "kubevirt.io/v1";
const LONGEST_KEY_NAME: usize = 63;
/// Each is taken whole, or not at all.
const SECTIONS: [&str; 7] =
    ["/resources/requests", "/cpu", "/firmware", "/clock", "/features", "/devices/watchdog", "/ioThreadsPolicy"];

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    super::add(Controller::new(REGISTRATION.name, reconcile).sharded(), manager, settings)
}

pub(super) fn is_done_with(instance: &Instance) -> bool {
    instance.annotations().contains_key(DONE)
        || instance.annotations().get(EXCLUDE).is_some_and(|value| value == "true")
}

async fn reconcile(instance: Arc<Instance>, cx: Context<Instance>) -> anyhow::Result<Action> {
    if is_done_with(&instance) || !matches!(instance.phase(), "" | "Pending") {
        return Ok(Action::done());
    }
    // There is one chance, and a preset that was made just before its instance may not be in a cache yet.
    let mut presets = Vec::new();
    for preset in cx.live().list::<Preset>(&Query::namespace(cx.object().namespace())).await? {
        match domain_for(&instance, &preset) {
            Ok(domain) => presets.extend(domain.map(|domain| (preset.name().to_owned(), domain))),
            Err(error) => cx.recorder().record(&preset, Event::warning("Invalid", error.to_string())),
        }
    }
    for (name, domain) in &presets {
        if let Some(field) = unused(domain, "") {
            cx.record(Event::warning("Unsupported", format!("the preset {name} sets {field}, which presets cannot")));
        }
    }
    let mut patch = json!({"metadata": {"annotations": {DONE: VERSION}}});
    match merge(&json!(instance.spec.domain), &presets) {
        Ok((additions, applied)) => {
            patch["spec"] = json!({"domain": additions});
            for name in applied.into_iter().filter(|name| name.len() <= LONGEST_KEY_NAME) {
                patch["metadata"]["annotations"][format!("virtualmachinepreset.kubevirt.io/{name}")] = json!(VERSION);
            }
        }
        Err(conflict) => {
            let mut status = instance.status.clone().unwrap_or_default();
            status.enter("Failed");
            status.reason = Some("PresetConflict".into());
            patch["status"] = json!(status);
            cx.record(Event::warning("PresetConflict", conflict));
        }
    }
    cx.patch(&instance, Patch::Merge(patch)).if_unchanged().await?;
    Ok(Action::done())
}

/// `None` if it does not select the instance.
fn domain_for(instance: &Instance, preset: &Object<Preset>) -> anyhow::Result<Option<Value>> {
    let spec = &preset.decode()?.spec;
    let selector = spec.selector.as_ref().map(LabelSelector::try_from).transpose()?;
    Ok(selector.is_some_and(|it| it.matches(instance.labels())).then(|| json!(spec.domain)))
}

/// Gives what to add to the domain, and the presets that it then agrees with.
fn merge<'a>(own: &Value, presets: &'a [(String, Value)]) -> Result<(Value, Vec<&'a str>), String> {
    let (mut additions, mut applied, mut setters) = (json!({}), Vec::new(), BTreeMap::new());
    for ((name, domain), path) in presets.iter().flat_map(|preset| SECTIONS.map(|path| (preset, path))) {
        let Some(offered) = domain.pointer(path).filter(|it| is_set(it)) else { continue };
        if let Some((other, _)) = setters.insert(path, (name, offered)).filter(|(_, earlier)| *earlier != offered) {
            return Err(format!("the presets {other} and {name} differ in spec.domain{}", path.replace('/', ".")));
        }
        if own.pointer(path).filter(|it| is_set(it)).is_none_or(|own| own == offered) {
            *path.split('/').skip(1).fold(&mut additions, |within, field| &mut within[field]) = offered.clone();
            applied.push(name.as_str());
        }
    }
    Ok((additions, applied))
}

fn is_set(value: &Value) -> bool {
    !value.is_null() && value.as_object().is_none_or(|members| !members.is_empty())
}

/// The first thing that a preset sets outside the sections.
fn unused(value: &Value, path: &str) -> Option<String> {
    match value.as_object() {
        _ if SECTIONS.contains(&path) || !is_set(value) => None,
        Some(members) => members.iter().find_map(|(name, member)| unused(member, &format!("{path}/{name}"))),
        None => Some(format!("spec.domain{}", path.replace('/', "."))),
    }
}
