//! `--upstream-controllers`

use anyhow::Context;
use kube_lookout_controllers::{CONTROLLERS, Registration, Selection};
use kube_lookout_testkit::{ControlPlane, Upstream};

const ALL: &str = "*";
const SCHEDULER: &str = "scheduler";
/// Its own limit of 20 requests a second would make it look slow beside the others.
const UNHURRIED: [&str; 2] = ["--kube-api-qps=500", "--kube-api-burst=500"];

/// A controller by Lookout's name, or by kube-controller-manager's.
#[derive(Clone)]
pub(super) enum Named {
    Ours(&'static Registration),
    Theirs(String),
}

impl Named {
    pub(super) fn parse(name: &str) -> Result<Self, String> {
        let name = name.trim();
        match CONTROLLERS.iter().find(|controller| controller.name == name || controller.upstream.contains(&name)) {
            Some(ours) if !has_counterpart(ours) => Err("Kubernetes has no such controller".into()),
            Some(ours) => Ok(Self::Ours(ours)),
            None if name == ALL => Ok(Self::Theirs(ALL.into())),
            None => Ok(Self::Theirs(crate::usage::label(name)?)),
        }
    }

    /// Whether it is the controller that Lookout calls, or would call, by this name.
    pub(super) fn is(&self, name: &str) -> bool {
        match self {
            Self::Ours(ours) => ours.name == name,
            Self::Theirs(theirs) => theirs.strip_suffix("-controller").unwrap_or(theirs) == name,
        }
    }
}

fn has_counterpart(controller: &Registration) -> bool {
    !controller.upstream.is_empty() || controller.name == SCHEDULER
}

/// Replaces `*` with each chosen controller that Kubernetes has too.
pub(super) fn expand(named: &[Named], chosen: &Selection) -> Vec<Named> {
    let expanded = named.iter().flat_map(|named| match named {
        Named::Theirs(name) if name == ALL => {
            chosen.controllers().filter(|it| has_counterpart(it)).map(Named::Ours).collect()
        }
        named => vec![named.clone()],
    });
    expanded.collect()
}

/// They take their Leases, so that `lookout run` can tell that they are there.
pub(super) fn start(plane: &ControlPlane, named: &[Named]) -> anyhow::Result<Vec<Upstream>> {
    let names = named.iter().flat_map(|named| match named {
        Named::Ours(ours) => ours.upstream.to_vec(),
        Named::Theirs(theirs) => vec![&**theirs],
    });
    let (names, mut started) = (names.collect::<Vec<_>>().join(","), Vec::new());
    if !named.is_empty() {
        // Those of the last run in this folder would have to expire first.
        let leases =
            ["delete", "lease", "-n=kube-system", "--ignore-not-found", "kube-controller-manager", "kube-scheduler"];
        plane.kubectl().run(leases).context("cannot clear the Leases of an earlier run")?;
    }
    if !names.is_empty() {
        started
            .push(plane.start_controller_manager(UNHURRIED.into_iter().chain([&*format!("--controllers={names}")]))?);
    }
    if named.iter().any(|named| named.is(SCHEDULER)) {
        started.push(plane.start_scheduler(UNHURRIED)?);
    }
    Ok(started)
}
