//! `/readyz` and `/healthz`, which take `verbose` and `exclude=NAME` as the API server's do.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Query, State};
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, TryFutureExt};
use http::StatusCode;
use parking_lot::Mutex;
use tokio::time::timeout;

use super::{Admin, Phase, Subject};
use crate::cluster::Cache;
use crate::controller::ReconcileError;
use crate::informer::State as Health;
use crate::report::{clipped, report, report_panic};

const CHECK_TIMEOUT: Duration = Duration::from_secs(5);

type Check = Arc<dyn Fn() -> BoxFuture<'static, Result<(), String>> + Send + Sync>;
type Parameters = Vec<(String, String)>;
/// The name of a check, and all that it found wrong.
type Finding = (String, Vec<String>);

/// The user's own.
#[derive(Default)]
pub(super) struct Checks(Mutex<Vec<(String, Check)>>);

impl Checks {
    pub(super) fn add<F, E: ReconcileError>(&self, name: &str, check: impl Fn() -> F + Send + Sync + 'static)
    where
        F: Future<Output = Result<(), E>> + Send + 'static,
    {
        self.0.lock().push((name.into(), Arc::new(move || check().map_err(|error| report(&*error.into())).boxed())));
    }

    async fn answer(&self, built_in: [(&str, Vec<String>); 2], parameters: &Parameters) -> (StatusCode, String) {
        let is_wanted = |name: &str| !parameters.iter().any(|(key, value)| key == "exclude" && value == name);
        let own = self.0.lock().clone().into_iter().filter(|(name, _)| is_wanted(name)).map(run);
        let built_in =
            built_in.into_iter().filter(|(name, _)| is_wanted(name)).map(|(name, faults)| (name.into(), faults));
        let mut findings: Vec<Finding> = built_in.collect();
        findings.extend(join_all(own.collect::<Vec<_>>()).await);

        let mut lines = Vec::new();
        for (name, faults) in &findings {
            lines.extend(faults.is_empty().then(|| format!("[+]{name} ok")));
            lines.extend(faults.iter().map(|fault| format!("[-]{name} failed: {}", clipped(fault.clone()))));
        }
        let text: String = lines.iter().map(|line| line.replace(char::is_control, " ") + "\n").collect();
        if findings.iter().any(|(_, faults)| !faults.is_empty()) {
            (StatusCode::SERVICE_UNAVAILABLE, text)
        } else if parameters.iter().any(|(key, _)| key == "verbose") {
            (StatusCode::OK, text)
        } else {
            (StatusCode::OK, "ok".into())
        }
    }
}

async fn run((name, check): (String, Check)) -> Finding {
    let fault = match timeout(CHECK_TIMEOUT, AssertUnwindSafe(async { check().await }).catch_unwind()).await {
        Ok(Ok(outcome)) => outcome.err(),
        Ok(Err(panic)) => Some(report_panic(&*panic)),
        Err(_) => Some(format!("no answer within {CHECK_TIMEOUT:?}")),
    };
    (name, fault.into_iter().collect())
}

pub(super) async fn readiness(
    State(admin): State<Admin>,
    Query(parameters): Query<Parameters>,
) -> (StatusCode, String) {
    let manager = match admin.subject().phase() {
        Phase::Starting => vec!["it has not started".into()],
        Phase::Running => vec![],
        Phase::Stopping => vec!["it is stopping".into()],
    };
    let caches = faults_of_caches(admin.subject(), why_unready);
    admin.0.readiness.answer([("manager", manager), ("caches", caches)], &parameters).await
}

/// An unreachable server, a refusal and a failing reconciler are all retried, so a restart would only add load.
pub(super) async fn liveness(State(admin): State<Admin>, Query(parameters): Query<Parameters>) -> (StatusCode, String) {
    let stuck = admin.subject().monitors().into_iter().filter_map(|monitor| {
        let (key, time) = monitor.stuck()?;
        Some(format!("the {} controller has blocked its thread for {}s over {key}", monitor.name, time.as_secs()))
    });
    let is_stopped = |cache: &Cache| matches!(cache.informer.state(), Health::Stopped).then(|| "has stopped".into());
    let built_in = [("workers", stuck.collect()), ("caches", faults_of_caches(admin.subject(), is_stopped))];
    admin.0.liveness.answer(built_in, &parameters).await
}

fn faults_of_caches(subject: &Subject, fault: impl Fn(&Cache) -> Option<String>) -> Vec<String> {
    let caches = subject.cluster.upgrade().map(|cluster| cluster.needed_caches()).unwrap_or_default();
    let describe = |cache: &Arc<Cache>| Some(format!("the cache of {} {}", cache.informer.resource(), fault(cache)?));
    let mut faults: Vec<_> = caches.iter().filter_map(describe).collect();
    faults.sort();
    faults.dedup();
    faults
}

fn why_unready(cache: &Cache) -> Option<String> {
    let state = cache.informer.state();
    why_not_live(&state).filter(|_| !(cache.is_optional && matches!(state, Health::Absent(_))))
}

pub(crate) fn why_not_live(state: &Health) -> Option<String> {
    Some(match state {
        Health::Live => return None,
        Health::Syncing { failure: None } => "has not synced".into(),
        Health::Syncing { failure: Some(failure) } => format!("has not synced: {failure}"),
        Health::Stale { since, failure } => format!("has been stale for {}s: {failure}", since.elapsed().as_secs()),
        Health::Forbidden(failure) | Health::Absent(failure) => format!("cannot be filled: {failure}"),
        Health::Stopped => "has stopped".into(),
    })
}
