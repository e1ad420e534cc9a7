//! The order in which a manager's parts start and stop.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::{Manager, RunError, stop_signal};
use crate::Informer;
use crate::admin::Phase;
use crate::cluster::{Cache, Cluster};
use crate::context::Names;
use crate::controller::Runnable;
use crate::election::{Campaign, ElectionError, Standing};
use crate::webhook::WebhookServer;

/// Together, these are within the 30 s that a pod is given to stop.
const PASSES_GRACE: Duration = Duration::from_secs(25);
const EVENTS_GRACE: Duration = Duration::from_secs(2);
const PARTING_GRACE: Duration = Duration::from_secs(2);

/// What has been added to a manager.
#[derive(Default)]
pub(super) struct Work {
    pub(super) runnables: Vec<Runnable>,
    pub(super) webhooks: Vec<WebhookServer>,
    /// The caches whose informers the user has asked for.
    pub(super) handed_out: Arc<Mutex<Vec<Arc<Cache>>>>,
    pub(super) followed: Vec<Informer<()>>,
    pub(super) needs_lead: bool,
    pub(super) needs_shards: bool,
    pub(super) is_inspected: bool,
}

/// A campaign in a task of its own, so that nothing which the manager's future does can delay it.
struct Candidacy {
    standing: Arc<Standing>,
    first_round: CancellationToken,
    resign: CancellationToken,
    campaign: AbortOnDropHandle<Result<(), ElectionError>>,
}

impl Manager {
    /// [Runs until](Self::run_until) the process gets SIGINT or SIGTERM.
    pub async fn run(self) -> Result<(), RunError> {
        self.run_until(stop_signal().map_err(RunError::Signals)?).await
    }

    /// Runs until `stop` completes, a controller or task cannot go on, or the lead is lost.
    ///
    /// It then begins no more passes, gives those in flight 25 seconds, and only then releases its Leases. If they
    /// take longer, or the future is dropped, they are cancelled and the Leases are left to expire.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<(), RunError> {
        let Self { cluster, recorder, standing, admin, listener, controllers, work } = self;
        let Work { runnables, webhooks, handed_out, followed, needs_lead, needs_shards, is_inspected } =
            work.into_inner();
        let subject = admin.subject();
        check_names(&controllers.lock())?;
        if is_inspected || listener.is_some() {
            subject.keep_journals();
        }
        let (mut servers, parting) = (JoinSet::new(), CancellationToken::new());
        for server in webhooks {
            servers.spawn(server.run_until(parting.clone().cancelled_owned()));
        }
        if let Some(listener) = listener {
            tracing::info!(address = %listener.address(), "serving metrics, health and the inspector");
            servers.spawn(listener.serve(admin.site(), None, parting.clone().cancelled_owned()));
        }

        let stopping = CancellationToken::new();
        let standing = standing.filter(|_| needs_lead || needs_shards);
        let candidacy = standing.map(|standing| Candidacy::begin(standing, &cluster, &stopping));
        let working = async {
            // A replica that wins at once then lists only once.
            if let Some(candidacy) = &candidacy {
                stopping.run_until_cancelled(candidacy.first_round.cancelled()).await?;
            }
            handed_out.lock().iter().for_each(|cache| cache.start(&subject.name));
            followed.iter().for_each(Informer::start);
            let running = start(runnables, &stopping);
            subject.advance_to(Phase::Running);
            let overdue = async {
                stopping.cancelled().await;
                sleep(PASSES_GRACE).await;
                tracing::warn!("cancelling the passes that are still in flight");
                cluster.server.halted.cancel();
                // A write that was cut off may yet land.
                candidacy.iter().for_each(|it| it.standing.abandon("is left to expire, as work did not stop"));
            };
            running.take_until(overdue).collect::<Vec<_>>().await.into_iter().find_map(Result::err)
        };
        let waiting = async {
            let lead = async { Some(candidacy.as_ref().filter(|_| needs_lead)?.defeat().await) };
            let defeat = tokio::select! {
                biased;
                Some(defeat) = lead => Some(defeat),
                () = stop => None,
                () = stopping.cancelled() => None,
            };
            stopping.cancel();
            subject.advance_to(Phase::Stopping);
            defeat
        };
        let (failure, defeat) = tokio::join!(working, waiting);

        _ = timeout(EVENTS_GRACE, recorder.flush()).await;
        parting.cancel();
        let resignation = async { candidacy?.resign().await };
        let (refusal, _) = tokio::join!(resignation, timeout(PARTING_GRACE, servers.join_all()));
        refusal.or(defeat).map(RunError::Election).or(failure).map_or(Ok(()), Err)
    }
}

fn check_names(controllers: &[Names]) -> Result<(), RunError> {
    for (place, names) in controllers.iter().enumerate() {
        let earlier = &controllers[..place];
        if earlier.iter().any(|other| other.name == names.name) {
            return Err(RunError::DuplicateName(names.name.clone()));
        }
        let mut taken =
            Vec::from_iter(earlier.iter().filter(|it| it.has_same_kind(names)).flat_map(|it| &it.finalizers));
        for (finalizer, resource) in names.finalizers.iter().zip(names.reconciled.iter().cycle()) {
            if taken.contains(&finalizer) {
                return Err(RunError::DuplicateFinalizer { finalizer: finalizer.clone(), resource: resource.clone() });
            }
            taken.push(finalizer);
        }
    }
    Ok(())
}

/// Starts their caches. The first to end stops the others.
fn start(
    runnables: Vec<Runnable>,
    stopping: &CancellationToken,
) -> FuturesUnordered<impl Future<Output = Result<(), RunError>> + use<>> {
    let start_one = |runnable: Runnable| {
        let (running, stops_the_others) = (runnable(stopping.clone()), stopping.clone().drop_guard());
        async move {
            let _guard = stops_the_others;
            running.await
        }
    };
    runnables.into_iter().map(start_one).collect()
}

impl Candidacy {
    fn begin(standing: Arc<Standing>, cluster: &Arc<Cluster>, stopping: &CancellationToken) -> Self {
        let (first_round, resign) = (CancellationToken::new(), CancellationToken::new());
        let campaign = Campaign::new(standing.clone(), cluster.clone());
        let campaign = tokio::spawn(campaign.run(first_round.clone(), stopping.clone(), resign.clone()));
        Self { standing, first_round, resign, campaign: AbortOnDropHandle::new(campaign) }
    }

    /// Completes once the lead has been held, and is in doubt.
    async fn defeat(&self) -> ElectionError {
        let term = self.standing.lead.first_held().await;
        term.ended().await;
        ElectionError::Lost(term.doubt())
    }

    /// Releases its Leases, and gives the error by which the campaign had ended, if it had.
    async fn resign(self) -> Option<ElectionError> {
        self.resign.cancel();
        let outcome = timeout(PARTING_GRACE, self.campaign).await;
        outcome
            .inspect_err(|_| tracing::warn!("stopping without releasing any Lease that is still held"))
            .ok()?
            .ok()?
            .err()
    }
}
