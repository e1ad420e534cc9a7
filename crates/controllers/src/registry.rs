use std::fmt;
use std::str::FromStr;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all};
use kube_lookout::Informers;
use kube_lookout::informer::SyncError;
use tokio_util::sync::CancellationToken;

use crate::cluster::service_account;
use crate::workloads::{replicaset, scheduler};
use crate::write::with_deadline;

/// Every controller.
pub const CONTROLLERS: &[Registration] = &[
    Registration {
        name: "replicaset",
        group: "workloads",
        on_by_default: true,
        summary: "Keeps the right number of pods for each ReplicaSet",
        run: |environment| replicaset::run(environment).boxed(),
    },
    Registration {
        name: "scheduler",
        group: "workloads",
        on_by_default: false,
        summary: "Binds pods to nodes that have room for them",
        run: |environment| scheduler::run(environment).boxed(),
    },
    Registration {
        name: "serviceaccount",
        group: "cluster",
        on_by_default: true,
        summary: "Gives each namespace its default ServiceAccount",
        run: |environment| service_account::run(environment).boxed(),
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
    run: fn(Environment) -> BoxFuture<'static, Result<(), SyncError>>,
}

/// What every controller is given.
#[derive(Clone)]
pub(crate) struct Environment {
    pub(crate) client: kube::Client,
    pub(crate) informers: Informers,
    pub(crate) stop: CancellationToken,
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

/// A controller that could not start.
#[derive(Debug, thiserror::Error)]
#[error("the {controller} controller cannot start")]
pub struct RunError {
    controller: &'static str,
    source: SyncError,
}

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

    /// Runs them until `stop` completes or one fails, then waits for their work in flight.
    ///
    /// They read through `informers`, so they share watches with each other and with the caller.
    pub async fn run(
        &self,
        client: kube::Client,
        informers: Informers,
        stop: impl Future<Output = ()>,
    ) -> Result<(), RunError> {
        let environment = Environment { client: with_deadline(client), informers, stop: CancellationToken::new() };
        let run = async |controller: &Registration| {
            let _stops_the_others = environment.stop.clone().drop_guard();
            (controller.run)(environment.clone())
                .await
                .map_err(|source| RunError { controller: controller.name, source })
        };
        let relay_stop = async {
            environment.stop.run_until_cancelled(stop).await;
            environment.stop.cancel();
        };
        let (outcomes, ()) = futures::join!(join_all(self.controllers().map(run).collect::<Vec<_>>()), relay_stop);
        outcomes.into_iter().collect()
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
