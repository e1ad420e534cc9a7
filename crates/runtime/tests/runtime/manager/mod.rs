//! What a manager does around its controllers, on a real server.

mod admin;
mod browser;
mod conversion;
mod election;
mod inspector;
mod shards;
mod webhooks;

use std::time::Duration;

use kube_lookout::Manager;
use kube_lookout::election::Election;
use kube_lookout::manager::{Builder, RunError};
use kube_lookout_testkit::proxy::Request;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::PATIENCE;
use crate::rig::Rig;

/// A manager that is running, with an admin address.
struct Replica {
    url: String,
    stop: CancellationToken,
    task: AbortOnDropHandle<Result<(), RunError>>,
}

impl Replica {
    async fn start(builder: Builder, add: impl FnOnce(&Manager)) -> Self {
        let (manager, stop) = (builder.admin_address("127.0.0.1:0").build().await.unwrap(), CancellationToken::new());
        add(&manager);
        let url = format!("http://{}", manager.admin().address().unwrap());
        Self {
            url,
            task: AbortOnDropHandle::new(tokio::spawn(manager.run_until(stop.clone().cancelled_owned()))),
            stop,
        }
    }

    fn get(&self, path: &str) -> (u16, String) {
        answer(http().get(format!("{}{path}", self.url)).call())
    }

    /// The sum of the series that begin with this text.
    fn metric(&self, start: &str) -> f64 {
        let text = self.get("/metrics").1;
        let values: Vec<f64> = text
            .lines()
            .filter(|line| line.starts_with(start))
            .map(|line| line.rsplit(' ').next().unwrap().parse().unwrap())
            .collect();
        if values.is_empty() { f64::NAN } else { values.iter().sum() }
    }

    async fn outcome(self) -> Result<(), String> {
        let outcome = tokio::time::timeout(PATIENCE, self.task).await.expect("the manager still runs").unwrap();
        outcome.map_err(|error| kube_lookout::report(&error))
    }
}

fn http() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(Some(PATIENCE)).build().into()
}

fn answer(response: Result<http::Response<ureq::Body>, ureq::Error>) -> (u16, String) {
    let mut response = response.unwrap();
    (response.status().as_u16(), response.body_mut().read_to_string().unwrap())
}

/// No test outlasts its Lease, so only a release can hand it over.
fn lasting_election(rig: &Rig) -> Election {
    let election = Election::default().namespace(rig.kubectl.namespace()).retry_period(Duration::from_millis(400));
    election.lease_duration(Duration::from_secs(3600)).renew_deadline(Duration::from_secs(3000))
}

const BRIEF_DEADLINE: Duration = Duration::from_secs(6);

fn brief_election(rig: &Rig) -> Election {
    lasting_election(rig).lease_duration(Duration::from_secs(7)).renew_deadline(BRIEF_DEADLINE)
}

fn is_renewal(request: &Request) -> bool {
    request.method() == "PUT" && request.path().contains("/leases/")
}
