//! Finds an operator's crash and race bugs by deterministic simulation.
//!
//! The operator's own [`Manager`] runs against the [in-memory API server](crate::server), on one thread and a simulated
//! clock. A scenario is played first undisturbed, and then many times with [faults](Fault) that a seed chooses. Every
//! run must pass the [checks](Check), which need no specification. A failure is reduced to the faults that matter, and
//! is told as a story with the seed that replays it.
//!
//! ```
//! # use std::sync::Arc;
//! # use k8s_openapi::api::core::v1::{ConfigMap, Secret};
//! # use kube_lookout::{Action, Context, Controller, Manager};
//! use kube_lookout_testkit::simulation::Simulation;
//!
//! async fn reconcile(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, kube_lookout::context::Error> {
//!     let mut secret = Secret { string_data: map.data.clone(), ..Secret::default() };
//!     secret.metadata.name = map.metadata.name.clone();
//!     cx.apply_child(secret).await?;
//!     Ok(Action::done())
//! }
//!
//! async fn operator(client: kube::Client) -> Result<Manager, kube_lookout::manager::BuildError> {
//!     let manager = Manager::builder("copier").client(client).build().await?;
//!     manager.add(Controller::new("copies", reconcile));
//!     Ok(manager)
//! }
//!
//! Simulation::new(operator).runs(10).explore(async |cluster| {
//!     cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}, data: {colour: blue}}").await?;
//!     cluster.settle().await?;
//!     assert!(cluster.get::<Secret>("settings").await?.is_some());
//!     Ok(())
//! });
//! ```

mod checks;
mod cluster;
mod collector;
mod copies;
mod disturb;
mod explorer;
mod fault;
mod history;
mod manifests;
mod network;
mod normalise;
mod outside;
mod panics;
mod pattern;
mod plan;
mod process;
mod report;
mod rights;
mod run;
mod settle;
mod state;
mod story;
mod tally;
mod user;
mod world;

use std::collections::BTreeSet;
use std::marker::PhantomData;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use kube::Client;
use kube_lookout::Manager;
use kube_lookout::webhook::Webhooks;
use parking_lot::Mutex;
use serde::Serialize;

pub use self::checks::Check;
pub use self::cluster::Cluster;
pub use self::fault::Fault;
use self::outside::Model;
pub use self::outside::{Outside, Unavailable};
use self::process::Process;
pub use self::report::{Failure, Report};
pub use self::state::State;

/// What a scenario and its steps return. `?` works on any error.
pub type Result<T = ()> = std::result::Result<T, BoxError>;
type BoxError = Box<dyn std::error::Error + Send + Sync>;

type Start = Box<dyn Fn(Arc<Process>) -> LocalBoxFuture<'static, Result<Manager>> + Send + Sync>;
type Invariant = Box<dyn Fn(&history::Objects, &dyn Model) -> bool + Send + Sync>;
type TraceReader = Box<dyn Fn(u64, &str) + Send + Sync>;

/// Longer than the runtime's longest back-off of 1000 s.
const QUIET_PERIOD: Duration = Duration::from_secs(20 * 60);
const WRITE_LIMIT: usize = 2000;

/// An operator, the cluster around it, and how to disturb it. `S` is the state of an [outside system](Outside).
#[must_use]
pub struct Simulation<S = ()> {
    setup: Setup,
    outside: PhantomData<fn() -> S>,
}

/// What every run of one simulation has in common.
struct Setup {
    operator: Start,
    controllers: Option<Start>,
    webhooks: Option<Box<dyn Fn(Client) -> Webhooks + Send + Sync>>,
    outside: Box<dyn Fn() -> Box<dyn Model> + Send + Sync>,
    /// As YAML or JSON.
    installed: Vec<String>,
    roles: Vec<String>,
    invariants: Vec<(String, Invariant)>,
    ignored_fields: Vec<String>,
    ignored_kinds: Vec<String>,
    disabled: BTreeSet<Fault>,
    nodes: usize,
    has_heartbeats: bool,
    replicas: usize,
    runs: Option<u64>,
    seed: Option<u64>,
    quiet_period: Duration,
    write_limit: usize,
    needs_determinism: bool,
    keeps_outside_entries: bool,
    ignores_cel_rules: bool,
    trace_reader: Option<TraceReader>,
    current_run: Mutex<Weak<world::World>>,
}

impl Simulation {
    /// `operator` builds the manager on the client that it is given, as `main` would. It is called for each start of the
    /// process, so it must keep nothing from one call to the next.
    pub fn new<E: Into<BoxError>>(
        operator: impl AsyncFn(Client) -> std::result::Result<Manager, E> + Send + Sync + 'static,
    ) -> Self {
        Self::from_parts(start_with_client(operator), || ())
    }
}

impl<S: Serialize + Send + 'static> Simulation<S> {
    /// Like [`new`](Simulation::new), for an operator that also acts on a system outside the cluster. `initial` gives
    /// that system's state at the start of a run. The state survives every kill, and is compared as an object is.
    pub fn with_outside<E: Into<BoxError>>(
        initial: impl Fn() -> S + Send + Sync + 'static,
        operator: impl AsyncFn(Client, Outside<S>) -> std::result::Result<Manager, E> + Send + Sync + 'static,
    ) -> Self {
        Self::from_parts(start(async move |process| operator(process.client(), Outside::new(process)).await), initial)
    }

    fn from_parts(operator: Start, initial: impl Fn() -> S + Send + Sync + 'static) -> Self {
        let setup = Setup {
            operator,
            controllers: None,
            webhooks: None,
            outside: Box::new(move || Box::new(initial())),
            installed: Vec::new(),
            roles: Vec::new(),
            invariants: Vec::new(),
            ignored_fields: Vec::new(),
            ignored_kinds: Vec::new(),
            disabled: BTreeSet::new(),
            nodes: 0,
            has_heartbeats: false,
            replicas: 1,
            runs: None,
            seed: None,
            quiet_period: QUIET_PERIOD,
            write_limit: WRITE_LIMIT,
            needs_determinism: true,
            keeps_outside_entries: false,
            ignores_cel_rules: false,
            trace_reader: None,
            current_run: Mutex::default(),
        };
        Self { setup, outside: PhantomData }
    }

    /// Installs a CustomResourceDefinition, such as `Website::crd()`.
    ///
    /// # Panics
    /// If it cannot be written as JSON.
    pub fn crd(self, definition: impl Serialize) -> Self {
        self.install(serde_json::to_string(&definition).expect("a definition can be written as JSON"))
    }

    /// Applies YAML or JSON manifests before the operator starts, such as its CRDs and webhook configurations.
    pub fn install(mut self, manifests: impl Into<String>) -> Self {
        self.setup.installed.push(manifests.into());
        self
    }

    /// Gives the operator only the rights of the Roles and ClusterRoles in these manifests. A request that they forbid
    /// fails the run.
    pub fn roles(mut self, manifests: impl Into<String>) -> Self {
        self.setup.roles.push(manifests.into());
        self
    }

    /// Has each process of the operator serve these webhooks. The server calls those that an [installed](Self::install)
    /// configuration or CRD names by path, and the call fails while no process runs.
    pub fn webhooks(mut self, webhooks: impl Fn(Client) -> Webhooks + Send + Sync + 'static) -> Self {
        self.setup.webhooks = Some(Box::new(webhooks));
        self
    }

    /// Runs the cluster's own controllers beside the operator, such as `kube_lookout_controllers::cluster_controllers`.
    /// They are never disturbed.
    ///
    /// Without them, dependents are collected and namespaces and claims finish deleting, but nothing else happens: a
    /// Deployment gets no pods.
    pub fn controllers<E: Into<BoxError>>(
        mut self,
        controllers: impl AsyncFn(Client) -> std::result::Result<Manager, E> + Send + Sync + 'static,
    ) -> Self {
        self.setup.controllers = Some(start_with_client(controllers));
        self
    }

    /// Adds [simulated nodes](crate::SimulatedNodes), named `node-1` and so on.
    pub fn nodes(mut self, count: usize) -> Self {
        self.setup.nodes = count;
        self
    }

    /// Has the nodes renew their Leases, which the `nodelifecycle` controller needs in order to tell a failed one.
    pub fn node_heartbeats(mut self) -> Self {
        self.setup.has_heartbeats = true;
        self
    }

    /// How many replicas of the operator run from the start. The default is one, and faults add a second to an operator
    /// that elects a leader.
    pub fn replicas(mut self, count: usize) -> Self {
        self.setup.replicas = count;
        self
    }

    /// Adds a rule that must hold after every write, by anyone, and after every change of the outside system.
    pub fn invariant(mut self, name: &str, holds: impl Fn(&State<'_, S>) -> bool + Send + Sync + 'static) -> Self {
        let holds: Invariant = Box::new(move |objects, outside| holds(&State::new(objects, outside)));
        self.setup.invariants.push((name.into(), holds));
        self
    }

    /// Leaves a field out of the comparison with the undisturbed run, such as a count of attempts. `path` is the end of
    /// the field's path as a failure prints it: `attempts` or `status.attempts`.
    pub fn ignoring(mut self, path: &str) -> Self {
        self.setup.ignored_fields.push(path.into());
        self
    }

    /// Leaves the objects of a kind, such as `ControllerRevision`, out of the comparison with the undisturbed run.
    pub fn ignoring_kind(mut self, kind: &str) -> Self {
        self.setup.ignored_kinds.push(kind.into());
        self
    }

    /// Allows what the operator has added to the outside system to stay after its finalizers have gone, as a backup would.
    pub fn keeping_outside_entries(mut self) -> Self {
        self.setup.keeps_outside_entries = true;
        self
    }

    /// Never injects this fault.
    pub fn without(mut self, fault: Fault) -> Self {
        self.setup.disabled.insert(fault);
        self
    }

    /// Makes this many disturbed runs, with the seeds from 0. The default is enough for every fault at every write, and
    /// half as many again with several faults. With 0, there are only the undisturbed runs. The environment variable `LOOKOUT_SEEDS` overrides both.
    pub fn runs(mut self, count: u64) -> Self {
        self.setup.runs = Some(count);
        self
    }

    /// Makes only the run of this seed, as the environment variable `LOOKOUT_SEED` does.
    pub fn seed(mut self, seed: u64) -> Self {
        self.setup.seed = Some(seed);
        self
    }

    /// How long nothing must be written for the cluster to count as settled. The default is 20 simulated minutes. For an
    /// operator that is meant to write periodically, give less than its period.
    pub fn quiet_period(mut self, period: Duration) -> Self {
        self.setup.quiet_period = period;
        self
    }

    /// How many writes after one step of the scenario count as a loop. The default is 2,000. Ten times as many of
    /// the operator's other requests do too.
    pub fn write_limit(mut self, writes: usize) -> Self {
        self.setup.write_limit = writes;
        self
    }

    /// Goes on although two runs of one seed differ. A failure may then not replay, and says so.
    pub fn allowing_nondeterminism(mut self) -> Self {
        self.setup.needs_determinism = false;
        self
    }

    /// Accepts CRDs with CEL rules, which the server cannot evaluate, and enforces none of those rules.
    pub fn ignoring_cel_rules(mut self) -> Self {
        self.setup.ignores_cel_rules = true;
        self
    }

    /// Passes the seed and the whole trace of each disturbed run to `reader`: every request, change and fault.
    pub fn on_trace(mut self, reader: impl Fn(u64, &str) + Send + Sync + 'static) -> Self {
        self.setup.trace_reader = Some(Box::new(reader));
        self
    }

    /// Plays the scenario undisturbed, and then once for each seed. It blocks, needs no async runtime, and prints its report.
    ///
    /// # Panics
    /// With the story of the first failure.
    #[track_caller]
    pub fn explore(self, scenario: impl AsyncFn(&Cluster<S>) -> Result + Sync) -> Report {
        match self.try_explore(scenario) {
            Ok(report) => {
                println!("{report}");
                report
            }
            Err(failure) => panic!("{failure}"),
        }
    }

    /// Like [`explore`](Self::explore), but gives the failure.
    ///
    /// # Errors
    /// If a run fails a [`Check`], or the simulation cannot be set up.
    pub fn try_explore(
        self,
        scenario: impl AsyncFn(&Cluster<S>) -> Result + Sync,
    ) -> std::result::Result<Report, Failure> {
        let scenario = &scenario;
        explorer::explore(self.setup, &|run| async move { scenario(&Cluster::new(run)).await }.boxed_local())
    }
}

fn start<E: Into<BoxError>>(
    build: impl AsyncFn(Arc<Process>) -> std::result::Result<Manager, E> + Send + Sync + 'static,
) -> Start {
    let build = Arc::new(build);
    Box::new(move |process| {
        let build = build.clone();
        async move { build(process).await.map_err(Into::into) }.boxed_local()
    })
}

fn start_with_client<E: Into<BoxError>>(
    build: impl AsyncFn(Client) -> std::result::Result<Manager, E> + Send + Sync + 'static,
) -> Start {
    start(async move |process| build(process.client()).await)
}
