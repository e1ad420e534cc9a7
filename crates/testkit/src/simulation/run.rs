//! One run: a new server and runtime, the operator, the scenario, and the checks wherever the cluster settles.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::future::pending;
use std::panic::AssertUnwindSafe;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use jiff::Timestamp;
use kube_lookout::{Informers, clock};
use serde_json::json;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{Instant, sleep_until};

use super::checks::{Check, Checkpoint, Expectation, Stage, Violation, check_alone, check_undisturbed};
use super::fault::Recreation;
use super::history::{Actor, finalizers, is_custom, is_protection, metadata, owner_references};
use super::manifests::parse;
use super::panics::Capture;
use super::plan::Plan;
use super::process::{Process, Replicas};
use super::user::User;
use super::world::World;
use super::{Result, Setup};
use crate::SimulatedNodes;
use crate::server::ApiServer;

/// 2030-01-01. Each run begins up to a day later.
const EPOCH: Timestamp = Timestamp::constant(1_893_456_000, 0);
/// A scenario that has not moved on for this many quiet periods never will.
const LONGEST_WAIT: u32 = 6;
const SHORTEST_LIMIT: Duration = Duration::from_secs(2 * 3600);

pub(super) type Scenario<'a> = dyn Fn(Rc<Run>) -> LocalBoxFuture<'a, Result> + Sync + 'a;

/// What distinguishes one run from another.
#[derive(Clone, Default)]
pub(super) struct Parameters {
    pub(super) seed: u64,
    /// `None` for an undisturbed run, as is the expectation.
    pub(super) plan: Option<Plan>,
    /// The longest pause of the first undisturbed run. `None` in that run.
    pub(super) longest_pause: Option<Duration>,
    pub(super) expectation: Option<Rc<Expectation>>,
    /// What to expect once the plan's delete and re-create has happened.
    pub(super) expectation_after_recreation: Option<Rc<Expectation>>,
    /// A delete and re-create for an undisturbed run, which settles before and after each half.
    pub(super) recreation: Option<Recreation>,
}

pub(super) struct Run {
    pub(super) user: User,
    parameters: Parameters,
    settles: Cell<usize>,
    checkpoints: RefCell<Vec<Checkpoint>>,
}

pub(super) struct Outcome {
    pub(super) world: Arc<World>,
    pub(super) violation: Option<Violation>,
    /// Kept only in an undisturbed run.
    pub(super) checkpoints: Vec<Checkpoint>,
    pub(super) duration: Duration,
}

/// Gives a server that has what the simulation installs, for each run to copy.
pub(super) fn prepare(setup: &Arc<Setup>) -> Result<ApiServer> {
    on_simulated_clock(0, EPOCH, async {
        let server = ApiServer::new(0);
        if setup.ignores_cel_rules {
            server.ignore_cel_rules();
        }
        let world = World::new(setup.clone(), server.clone(), None);
        // This is no run, so nothing is recorded or checked.
        world.failed.cancel();
        let user = User::new(&world);
        for manifests in &setup.installed {
            for manifest in parse(manifests)? {
                user.apply(user.parse(manifest)?).await?;
            }
        }
        super::rights::enforce(&server, &setup.roles)?;
        Ok(server)
    })
}

pub(super) fn play(
    setup: &Arc<Setup>,
    template: &ApiServer,
    scenario: &Scenario<'_>,
    parameters: Parameters,
) -> Outcome {
    let start = EPOCH + Duration::from_secs(60 + fastrand::Rng::with_seed(parameters.seed).u64(..86_400));
    let (outcome, _capture) = on_simulated_clock(parameters.seed, start, async {
        let world = World::new(setup.clone(), template.fork(parameters.seed), parameters.plan.clone());
        let capture = Capture::begin(&world);
        *setup.current_run.lock() = Arc::downgrade(&world);
        world.route_webhooks();
        let run = Run { user: User::new(&world), parameters, settles: Cell::new(0), checkpoints: RefCell::default() };
        let run = Rc::new(run);
        let whole = async {
            start_cluster(&world).await?;
            world.replicas.add(setup.replicas);
            spawn_local(Replicas::supervise(world.clone()));
            scenario(run.clone()).await?;
            run.checkpoint(Stage::End).await?;
            run.tear_down().await
        };
        tokio::select! {
            biased;
            () = world.failed.cancelled() => {}
            violation = overdue(&world) => world.fail(violation),
            ended = AssertUnwindSafe(whole).catch_unwind() => match ended {
                Ok(Ok(())) => {}
                Ok(Err(error)) => {
                    let message = format!("the scenario fails: {}", kube_lookout::report(&*error));
                    world.fail(Violation::new(Check::Scenario, message));
                }
                // The panic has been recorded, and turns out to be an assertion of the scenario.
                Err(_) => world.violation.lock().iter_mut().for_each(|violation| violation.check = Check::Scenario),
            },
        }
        // The history ends here, before the tasks are dropped.
        world.failed.cancel();
        let duration = world.history.lock().elapsed();
        let violation = world.violation.lock().take();
        (Outcome { world, violation, checkpoints: run.checkpoints.take(), duration }, capture)
    });
    outcome
}

fn on_simulated_clock<T>(seed: u64, time: Timestamp, work: impl Future<Output = T>) -> T {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    // A thread for blocking work must hash as this one does.
    let builder = builder.enable_time().start_paused(true).on_thread_start(move || clock::simulate(time));
    let runtime = builder.build().expect("a runtime without I/O needs nothing of the system");
    let _inside = runtime.enter();
    clock::simulate(time);
    fastrand::seed(seed);
    LocalSet::new().block_on(&runtime, work)
}

async fn start_cluster(world: &Arc<World>) -> Result {
    let keep = |what: &'static str, running: LocalBoxFuture<'static, Result>| {
        let world = world.clone();
        spawn_local(running.map(move |ended| {
            let cause = ended.err().map(|error| format!(": {}", kube_lookout::report(&*error))).unwrap_or_default();
            world.fail(Violation::new(Check::Exit, format!("the cluster's {what} have stopped{cause}")));
        }));
    };
    let (process, setup) = (Process::new(world, Actor::Cluster), world.setup.clone());
    if setup.nodes > 0 {
        let client = process.client();
        let nodes = SimulatedNodes::new(client.clone(), &Informers::new(client));
        let nodes = if setup.has_heartbeats { nodes.with_heartbeats() } else { nodes };
        keep("nodes", nodes.clone().run(pending()).map(|ended| Ok(ended?)).boxed_local());
        nodes.add((1..=setup.nodes).map(|number| format!("node-{number}"))).await?;
    }
    let world = world.clone();
    let controllers = async move {
        match &setup.controllers {
            Some(start) => process.run(start).await,
            None => world.collector.run(User { world: world.clone(), process }).await,
        }
    };
    keep("controllers", controllers.boxed_local());
    Ok(())
}

async fn overdue(world: &World) -> Violation {
    let limit = (world.setup.quiet_period * LONGEST_WAIT).max(SHORTEST_LIMIT);
    let started = Instant::now();
    let deadline = || world.progress.last_moved().unwrap_or(started) + limit;
    while Instant::now() < deadline() {
        sleep_until(deadline()).await;
    }
    let minutes = limit.as_secs() / 60;
    if world.activity.lock().is_quiet_for(world.setup.quiet_period) {
        Violation::new(Check::Scenario, format!("the scenario has waited for {minutes} simulated minutes"))
    } else {
        Violation::new(Check::Settles, format!("the cluster has not settled after {minutes} simulated minutes"))
    }
}

impl Run {
    /// Waits until the next step is due, and begins it.
    pub(super) async fn step(&self) -> impl Drop + use<> {
        self.recreate_if_due().await;
        self.user.wait_for_step().await;
        self.user.begin_step().await
    }

    pub(super) async fn settle(&self) -> Result {
        self.settles.update(|count| count + 1);
        self.checkpoint(Stage::Settle(self.settles.get())).await
    }

    /// Waits until the cluster has settled, and checks its state.
    async fn checkpoint(&self, stage: Stage) -> Result {
        let world = &self.user.world;
        self.recreate_if_due().await;
        let longest_pause = match (stage, self.parameters.longest_pause) {
            (Stage::End, _) if self.parameters.plan.as_ref().is_some_and(|plan| plan.waits_in_full) => {
                world.setup.quiet_period
            }
            (_, Some(pause)) => pause,
            // Whatever a cleanup waits for, its finalizer fails the check until then.
            (Stage::TearDown, None) => world.activity.lock().longest_pause,
            (_, None) => world.setup.quiet_period,
        };
        loop {
            world.settle(longest_pause).await;
            if world.progress.is_busy() {
                world.progress.turn().await;
                continue;
            }
            if self.check(stage).is_ok() {
                break;
            }
            if !world.next_change().await
                && let Err(violation) = self.check(stage)
            {
                world.fail(violation);
                return Err("a check has failed".into());
            }
        }
        if self.parameters.expectation.is_none() {
            self.checkpoints.borrow_mut().push(Checkpoint::new(stage, &world.history.lock(), &world.setup));
        }
        world.progress.mark_settled();
        Ok(())
    }

    fn check(&self, stage: Stage) -> std::result::Result<(), Violation> {
        let world = &self.user.world;
        let after_recreation =
            self.parameters.expectation_after_recreation.as_ref().filter(|_| world.progress.has_recreated());
        let history = world.history.lock();
        check_alone(stage, &history)?;
        let Some(plain) = &self.parameters.expectation else { return check_undisturbed(stage, &history, &world.setup) };
        let found = Checkpoint::new(stage, &history, &world.setup);
        let expectation = after_recreation.unwrap_or(plain);
        expectation.check_history(&found, &history)?;
        // The object may have gone before the operator had done anything for it.
        expectation.check_state(&found).or_else(|violation| plain.check_state(&found).map_err(|_| violation))
    }

    async fn recreate_if_due(&self) {
        let Some(manifest) = self.parameters.recreation.as_ref().and_then(|it| self.user.take_for(it)) else { return };
        let settle = || self.user.world.settle(self.parameters.longest_pause.unwrap_or_default());
        settle().await;
        self.user.recreate(manifest, settle()).await;
    }

    /// Deletes the scenario's custom resources and whatever else has a cleanup, so that every run also tests that. Its pods
    /// go too, since they would keep a claim from being deleted.
    async fn tear_down(&self) -> Result {
        let world = &self.user.world;
        let mut to_delete = world.progress.applied();
        {
            let objects = &world.history.lock().objects;
            let owners = objects.values().flat_map(|object| owner_references(object));
            let owners = BTreeSet::from_iter(owners.filter_map(|reference| reference["uid"].as_str()));
            let has_cleanup = |object: &_| {
                owners.contains(metadata(object, "uid")) || finalizers(object).any(|it| !is_protection(it))
            };
            to_delete.retain(|id, _| {
                objects.get(id).is_some_and(|it| is_custom(id) || id.plural == "pods" || has_cleanup(it))
            });
        }
        if to_delete.is_empty() {
            return self.checkpoint(Stage::TearDown).await;
        }
        world.note("the scenario has ended, and its objects are deleted".into());
        let step = self.user.begin_step().await;
        for (id, manifest) in to_delete {
            // A webhook may refuse, and then does so in every run.
            _ = self.user.delete(&manifest.resource, &id, json!("Background")).await;
        }
        drop(step);
        self.checkpoint(Stage::TearDown).await
    }
}
