//! The operator's processes: starting them, killing them, and starting them again.
//!
//! All share one tokio runtime. A kill drops the manager, and with it every task of the runtime. A task that the operator
//! spawned itself goes on, but none of its calls of the server or the outside system returns.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::checks::{Check, Violation};
use super::history::Actor;
use super::world::World;
use super::{Result, Start};

/// The kubelet's first delay before it starts a container that has exited.
const RESTART_DELAY: Duration = Duration::from_secs(10);
/// This many exits with no fault between them are a crash loop.
const CRASH_LOOP: usize = 4;
/// How long the server that a process starts against stays behind.
const STALENESS: Duration = Duration::from_secs(30);

pub(super) struct Process {
    pub(super) actor: Actor,
    world: Weak<World>,
    pub(super) link: Mutex<Link>,
    pub(super) webhooks: Mutex<Option<axum::Router>>,
    pub(super) dead: CancellationToken,
    /// Stands for SIGTERM.
    stopping: CancellationToken,
    /// `None` once the replica is to end with this process.
    restart: Mutex<Option<Restart>>,
}

/// What is wrong with a process's connection to the server.
#[derive(Default)]
pub(super) struct Link {
    /// By resource.
    pub(super) holds: BTreeMap<String, Hold>,
    pub(super) no_leases_until: Option<Instant>,
    /// A revision, and until when the server is at it.
    pub(super) stale: Option<(u64, Instant)>,
}

/// It applies to the watches that were open when it began.
#[derive(Clone, Copy)]
pub(super) struct Hold {
    pub(super) since: Instant,
    pub(super) until: Instant,
    pub(super) expires: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Restart {
    pub(super) downtime: Duration,
    pub(super) stale_revision: Option<u64>,
}

#[derive(Default)]
pub(super) struct Replicas {
    running: Mutex<Vec<Arc<Process>>>,
    /// How many more are to start.
    wanted: Mutex<usize>,
    more_wanted: Notify,
}

impl Process {
    pub(super) fn new(world: &Arc<World>, actor: Actor) -> Arc<Self> {
        Arc::new(Self {
            actor,
            world: Arc::downgrade(world),
            link: Mutex::default(),
            webhooks: Mutex::default(),
            dead: CancellationToken::new(),
            stopping: CancellationToken::new(),
            restart: Mutex::new(Some(Restart { downtime: RESTART_DELAY, stale_revision: None })),
        })
    }

    /// Never completes once the process is dead.
    pub(super) async fn world(&self) -> Arc<World> {
        match self.world.upgrade().filter(|_| !self.dead.is_cancelled()) {
            Some(world) => world,
            None => pending().await,
        }
    }

    pub(super) fn kill(&self, restart: Restart) {
        self.restart.lock().iter_mut().for_each(|planned| *planned = restart);
        self.dead.cancel();
    }

    /// Asks it to stop. Its replica starts again at once, or never.
    pub(super) fn stop(&self, restarts: bool) {
        let mut restart = self.restart.lock();
        *restart = restart.filter(|_| restarts).map(|_| Restart { downtime: Duration::ZERO, stale_revision: None });
        self.stopping.cancel();
    }

    /// Marks it as one that is not to start again, and tells whether it was not marked already.
    pub(super) fn retire(&self) -> bool {
        self.restart.lock().take().is_some()
    }

    pub(super) async fn run(self: &Arc<Self>, start: &Start) -> Result {
        let manager = start(self.clone()).await?;
        if self.world().await.schedule.lock().is_undisturbed() {
            manager.suspend_for_caches();
        }
        Ok(manager.run_until(self.stopping.cancelled()).await?)
    }
}

impl Replicas {
    pub(super) fn add(&self, count: usize) {
        *self.wanted.lock() += count;
        self.more_wanted.notify_one();
    }

    pub(super) fn running(&self) -> Vec<Arc<Process>> {
        self.running.lock().iter().filter(|process| !process.dead.is_cancelled()).cloned().collect()
    }

    /// Plays the part of the operator's Deployment, for ever.
    pub(super) async fn supervise(world: Arc<World>) {
        let mut replicas = FuturesUnordered::new();
        let mut numbers = 1..;
        loop {
            let wanted = std::mem::take(&mut *world.replicas.wanted.lock());
            replicas.extend(numbers.by_ref().take(wanted).map(|number| keep_running(&world, Actor::Operator(number))));
            tokio::select! {
                biased;
                () = world.replicas.more_wanted.notified() => {}
                Some(()) = replicas.next() => {}
            }
        }
    }
}

async fn keep_running(world: &Arc<World>, actor: Actor) {
    let mut stale_revision = None;
    // How many faults there had been at each exit.
    let mut exits = Vec::new();
    loop {
        let process = Process::new(world, actor);
        process.link.lock().stale = stale_revision.map(|revision| (revision, Instant::now() + STALENESS));
        world.replicas.running.lock().push(process.clone());
        let life = async {
            if let Some(webhooks) = &world.setup.webhooks {
                *process.webhooks.lock() = Some(webhooks(process.client()).into_router()?);
            }
            process.run(&world.setup.operator).await
        };
        let exit = tokio::select! {
            biased;
            () = process.dead.cancelled() => None,
            exit = life.boxed_local() => Some(exit),
        };
        process.dead.cancel();
        process.webhooks.lock().take();
        world.replicas.running.lock().retain(|other| !Arc::ptr_eq(other, &process));
        if let Some(exit) = exit {
            let how =
                exit.map_or_else(|error| format!("exits: {}", kube_lookout::report(&*error)), |()| "stops".into());
            world.note(format!("{actor} {how}"));
            let faults = world.schedule.lock().injected().len();
            exits.push(faults);
            if faults == 0 {
                world.fail(Violation::new(Check::Exit, format!("with no fault, {actor} {how}")));
            } else if exits.ends_with(&[faults; CRASH_LOOP]) {
                world.fail(Violation::new(Check::Exit, format!("at each start, {actor} {how}")));
            }
        }

        let restart = *process.restart.lock();
        world.activity.lock().restarting_in(restart.map_or(Duration::ZERO, |restart| restart.downtime));
        let Some(restart) = restart else { return };
        sleep(restart.downtime).await;
        stale_revision = restart.stale_revision;
        let server = if stale_revision.is_some() { ", against a server whose watch cache is behind" } else { "" };
        world.note(format!("{actor} starts again{server}"));
    }
}
