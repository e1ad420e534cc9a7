//! The runtime through its public API: on a real server, on the in-memory one, and on a script for what no server
//! sends.

mod cache;
mod client;
mod connect;
mod controller;
mod every_resource;
mod faults;
mod fleet;
mod live;
mod manager;
mod mirror;
mod queue;
mod reflector;
mod rig;
mod scopes;
mod scripted;
mod served;
mod simulation;
mod subscribers;
mod waiting;
mod write_path;

use std::sync::LazyLock;
use std::time::Duration;

use kube_lookout::Event;
use kube_lookout::informer::Subscription;
use kube_lookout_testkit::{ControlPlane, Kubectl};

static CLUSTER: LazyLock<ControlPlane> = LazyLock::new(|| ControlPlane::builder().start().unwrap());

const PATIENCE: Duration = Duration::from_secs(120);

/// Runs kubectl with the words of a line.
fn run(kubectl: &Kubectl, line: &str) -> String {
    kubectl.run(line.split(' ')).unwrap()
}

/// An event in a few characters: `+added`, `~updated`, `=resynced`, `-deleted`, or `?deleted` unseen.
fn brief<T>(event: &Event<T>) -> String {
    match event {
        Event::Added(object) => format!("+{}", object.name()),
        Event::Updated { new, .. } => format!("~{}", new.name()),
        Event::Deleted { object, final_state_unknown: false, .. } => format!("-{}", object.name()),
        Event::Deleted { object, final_state_unknown: true, .. } => format!("?{}", object.name()),
        Event::Resynced(object) => format!("={}", object.name()),
        Event::Stale(_) => "Stale".into(),
        other => format!("{other:?}"),
    }
}

/// Takes as many events as `expected` has words, and compares them with it.
async fn expect<T>(events: &mut Subscription<T>, expected: &str) -> Vec<Event<T>> {
    let mut taken = Vec::new();
    for _ in expected.split(' ') {
        taken.extend(tokio::time::timeout(PATIENCE, events.next()).await.ok().flatten());
    }
    assert_eq!(taken.iter().map(brief).collect::<Vec<_>>().join(" "), expected);
    taken
}
