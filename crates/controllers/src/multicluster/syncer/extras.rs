//! The kinds that are synced only if a setting asks, since each needs more rights.

use k8s_openapi::api::rbac::v1::PolicyRule;

use super::chosen::{Choices, Chosen};
use super::{ALL, READ, REGISTRATION};
use crate::Config;
use crate::config::Settings;
use crate::registry::rule;
use crate::setting::{FromConfig, Key};

pub(super) const INGRESSES: Key<bool> = Key::new("ingresses", "false", "Whether Ingresses go down");
pub(super) const PRIORITY_CLASSES: Key<bool> =
    Key::new("priorityClasses", "false", "Whether public PriorityClasses come up, and pods may use them");
pub(super) const CUSTOM_RESOURCES: Key<Choices> =
    Key::optional("customResources", "The custom resources that go down, such as widgets.example.com/v1");

pub(super) struct Extras {
    pub(super) ingresses: bool,
    pub(super) priority_classes: bool,
    pub(super) custom: Vec<Chosen>,
}

impl Extras {
    pub(super) fn of(settings: Settings<'_>) -> anyhow::Result<Self> {
        let Choices(custom) = settings.given(&CUSTOM_RESOURCES).unwrap_or_default();
        Ok(Self { ingresses: settings.get(&INGRESSES)?, priority_classes: settings.get(&PRIORITY_CLASSES)?, custom })
    }
}

pub(super) fn rules(config: &Config) -> Vec<PolicyRule> {
    let mut rules = Vec::new();
    if given(config, &INGRESSES) == Some(true) {
        rules.push(rule(ALL, "networking.k8s.io", "ingresses"));
    }
    if given(config, &PRIORITY_CLASSES) == Some(true) {
        rules.push(rule(READ, "scheduling.k8s.io", "priorityclasses"));
    }
    if let Some(Choices(custom)) = given(config, &CUSTOM_RESOURCES) {
        rules.push(rule(READ, "apiextensions.k8s.io", "customresourcedefinitions"));
        rules.extend(custom.iter().map(|chosen| rule(ALL, &chosen.group, &chosen.plural)));
    }
    rules
}

fn given<T: FromConfig>(config: &Config, key: &Key<T>) -> Option<T> {
    T::read(config.get(REGISTRATION.name, key.setting.name)?)
}
