use std::fmt;
use std::str::FromStr;

use kube_lookout::Manager;

use crate::cluster::service_account;
use crate::workloads::{replicaset, scheduler};

/// Every controller.
pub const CONTROLLERS: &[Registration] = &[
    Registration {
        name: "replicaset",
        group: "workloads",
        on_by_default: true,
        summary: "Keeps the right number of pods for each ReplicaSet",
        add_to: replicaset::add_to,
    },
    Registration {
        name: "scheduler",
        group: "workloads",
        on_by_default: false,
        summary: "Binds pods to nodes that have room for them",
        add_to: scheduler::add_to,
    },
    Registration {
        name: "serviceaccount",
        group: "cluster",
        on_by_default: true,
        summary: "Gives each namespace its default ServiceAccount",
        add_to: service_account::add_to,
    },
];

/// A controller that can be selected by name.
#[derive(Debug)]
pub struct Registration {
    /// As in `--controllers`.
    pub name: &'static str,
    /// The family that it belongs to.
    pub group: &'static str,
    /// Whether `*` includes it.
    pub on_by_default: bool,
    /// What it does, in a line.
    pub summary: &'static str,
    add_to: fn(&Manager),
}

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
pub struct SelectionError(String);

impl Selection {
    /// Whether the list had `*`.
    pub fn has_defaults(&self) -> bool {
        self.defaults
    }

    /// Makes `*` include one more controller, unless the list removes it.
    pub fn with_default(mut self, name: &str) -> Result<Self, SelectionError> {
        self.named.extend(Some(find(name)?).filter(|_| self.defaults));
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

    /// Adds them to a manager, which must cache the kinds that they watch.
    pub fn add_to(&self, manager: &Manager) {
        self.controllers().for_each(|controller| (controller.add_to)(manager));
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
    let names = || CONTROLLERS.iter().map(|controller| controller.name);
    names().find(|&known| known == name).ok_or_else(|| {
        SelectionError(format!("there is no controller {name:?}; there are {}", names().collect::<Vec<_>>().join(", ")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_add_to_and_take_from_the_defaults() {
        let selected = |list: &str| list.parse::<Selection>().unwrap().with_default("scheduler").unwrap().to_string();
        assert_eq!(selected("*"), "replicaset,scheduler,serviceaccount");
        assert_eq!(selected("-scheduler, *"), "replicaset,serviceaccount");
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
