use std::fmt;
use std::str::FromStr;

use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube_lookout::manager::{Builder, Caching};
use kube_lookout::{Manager, Scope};

use crate::config::Company;
use crate::kubevirt::POD_LABEL;
use crate::{CONTROLLERS, Config, Registration};

/// Some controllers, parsed from a list such as `*,scheduler,-replicaset`: `*` is the defaults, and `-` removes one.
#[derive(Debug, Clone)]
pub struct Selection {
    defaults: bool,
    named: Vec<&'static str>,
    removed: Vec<&'static str>,
}

/// A list of controllers that cannot be used.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct SelectionError(pub(crate) String);

/// A controller cannot be set up.
#[derive(Debug, thiserror::Error)]
#[error("the {controller} controller cannot start")]
pub struct StartError {
    controller: &'static str,
    source: Box<dyn std::error::Error + Send + Sync>,
}

impl Selection {
    /// Whether the list had `*`.
    #[doc(hidden)]
    pub fn has_defaults(&self) -> bool {
        self.defaults
    }

    /// Makes `*` include one more controller, unless the list removes it.
    #[doc(hidden)]
    pub fn with_default(mut self, name: &str) -> Result<Self, SelectionError> {
        self.named.extend(Some(find(name)?).filter(|_| self.defaults));
        Ok(self)
    }

    /// Takes one out, whether it was named or is a default.
    #[must_use]
    #[doc(hidden)]
    pub fn without(mut self, controller: &Registration) -> Self {
        self.named.retain(|name| *name != controller.name);
        self.removed.extend((self.defaults && controller.on_by_default).then_some(controller.name));
        self
    }

    /// For a manager that sees only some namespaces. It leaves out any default that needs them all, and refuses such a
    /// controller that was named.
    pub fn within_namespaces(mut self) -> Result<Self, SelectionError> {
        for Registration { name, .. } in Vec::from_iter(self.controllers().filter(|it| it.needs_every_namespace)) {
            if self.named.contains(name) {
                return Err(SelectionError(format!("the {name} controller must see every namespace")));
            }
            tracing::info!("leaving out {name}, which must see every namespace");
            self.removed.push(name);
        }
        Ok(self)
    }

    /// The controllers, in the order of [`CONTROLLERS`].
    pub fn controllers(&self) -> impl Iterator<Item = &'static Registration> {
        CONTROLLERS.iter().filter(|Registration { name, on_by_default, .. }| {
            (self.named.contains(name) || (self.defaults && *on_by_default)) && !self.removed.contains(name)
        })
    }

    /// Whether it has the controller of this name.
    pub fn includes(&self, name: &str) -> bool {
        self.controllers().any(|controller| controller.name == name)
    }

    /// The custom resources that must be installed for them, each once.
    pub fn definitions(&self) -> Vec<CustomResourceDefinition> {
        let mut definitions = Vec::from_iter(self.controllers().flat_map(Registration::definitions));
        definitions.sort_by(|one, other| one.metadata.name.cmp(&other.metadata.name));
        definitions.dedup();
        definitions
    }

    /// Gives a manager that will run only these its scope, and has it cache no more of that than they need.
    pub fn narrow(&self, builder: Builder, scope: Scope) -> Builder {
        let only_launchers = self.controllers().all(|controller| controller.group == "kubevirt");
        let launchers = scope.clone().labels(POD_LABEL).ok().filter(|_| only_launchers);
        // The instance controller asks the server for a launcher pod that has lost its label.
        let launchers = launchers.map(|scope| Caching::from(scope).selected_only());
        launchers.into_iter().fold(builder.scope(scope), Builder::cache::<Pod>)
    }

    /// Adds them to a manager, which must cache the kinds that they watch.
    pub fn add_to(&self, manager: &Manager, config: &Config) -> Result<(), StartError> {
        if self.includes("service-lb") && self.includes("ingress-ip") {
            let source = "service-lb gives addresses to the same Services, and the two would fight".into();
            return Err(StartError { controller: "ingress-ip", source });
        }
        let company = Company { selection: self, members: Default::default() };
        self.controllers().try_for_each(|controller| {
            let added = (controller.add_to)(manager, config.of(controller, &company));
            added.map_err(|cause| StartError { controller: controller.name, source: cause.into() })
        })
    }

    /// A list that parses to the same. Unlike the list of names, it keeps `*`.
    #[doc(hidden)]
    pub fn as_list(&self) -> String {
        let kept = self.defaults.then_some("*").into_iter().chain(self.named.iter().copied()).map(String::from);
        kept.chain(self.removed.iter().map(|name| format!("-{name}"))).collect::<Vec<_>>().join(",")
    }
}

impl FromStr for Selection {
    type Err = SelectionError;

    fn from_str(list: &str) -> Result<Self, SelectionError> {
        let mut selection = Self { defaults: false, named: Vec::new(), removed: Vec::new() };
        for item in list.split(',').map(str::trim) {
            match item.strip_prefix('-') {
                Some(name) => selection.removed.push(find(name)?),
                None if item == "*" => selection.defaults = true,
                None => selection.named.push(find(item)?),
            }
        }
        if selection.controllers().next().is_none() && !selection.defaults {
            return Err(SelectionError("this selects no controller; `*` stands for the defaults".into()));
        }
        Ok(selection)
    }
}

/// The names, separated by commas.
impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.controllers().map(|controller| controller.name).collect::<Vec<_>>().join(","))
    }
}

fn find(name: &str) -> Result<&'static str, SelectionError> {
    Registration::named(name).map(|controller| controller.name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_add_to_and_take_from_the_defaults() {
        let selected = |list: &str| list.parse::<Selection>().unwrap().with_default("scheduler").unwrap().to_string();
        let has = |list, name| selected(list).split(',').any(|selected| selected == name);
        assert!(has("*", "scheduler") && has("-scheduler, *", "job") && !has("-scheduler, *", "scheduler"));
        assert_eq!(selected("serviceaccount,replicaset,replicaset"), "replicaset,serviceaccount");
    }

    #[test]
    fn a_list_that_names_nothing_real_is_refused() {
        for (list, cause) in
            [("replicasets", "\"replicasets\""), ("*,-x", "\"x\""), ("", "\"\""), ("-scheduler", "selects no")]
        {
            assert!(list.parse::<Selection>().unwrap_err().to_string().contains(cause), "{list}");
        }
    }
}
