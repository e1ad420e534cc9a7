//! What the replicas of one run share, and what must be true of it at every moment.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use kube::client::Body;
use kube_lookout_testkit::server::ApiServer;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::lease_term::LeaseTerm;

pub(super) struct World {
    server: kube::Client,
    /// The `holderIdentity` of each Lease that the server has, by name.
    pub(super) holders: Mutex<BTreeMap<String, String>>,
    random: Mutex<Rng>,
    start: Instant,
    renew_deadline: Duration,
    /// When each Lease was last written, by name.
    written: Mutex<BTreeMap<String, Instant>>,
    /// Those under which a replica may still act.
    terms: Mutex<Vec<Holding>>,
    /// A panic would end only the task that found it.
    first_violation: Mutex<Option<String>>,
}

pub(super) struct Holding {
    pub(super) lease: String,
    pub(super) holder: String,
    pub(super) term: Arc<LeaseTerm>,
}

impl World {
    pub(super) fn new(random: Rng, renew_deadline: Duration) -> Arc<Self> {
        Arc::new(Self {
            server: ApiServer::default().client("operator"),
            holders: Mutex::default(),
            random: Mutex::new(random),
            start: Instant::now(),
            renew_deadline,
            written: Mutex::default(),
            terms: Mutex::default(),
            first_violation: Mutex::default(),
        })
    }

    pub(super) fn fork_random(&self) -> Rng {
        self.random.lock().fork()
    }

    pub(super) async fn handle(self: &Arc<Self>, request: http::Request<Body>) -> http::Response<Body> {
        let method = request.method().clone();
        let response = self.server.send(request).await.unwrap();
        if method == Method::GET || !response.status().is_success() {
            return response;
        }
        let (head, body) = response.into_parts();
        let body = body.collect_bytes().await.unwrap();
        let reply: Value = serde_json::from_slice(&body).unwrap();
        if method == Method::DELETE {
            self.holders.lock().remove(reply["details"]["name"].as_str().unwrap());
        } else {
            let lease = reply["metadata"]["name"].as_str().unwrap();
            self.holders
                .lock()
                .insert(lease.into(), reply["spec"]["holderIdentity"].as_str().unwrap_or_default().into());
            self.written.lock().insert(lease.into(), Instant::now());
            let world = self.clone();
            tokio::spawn(async move {
                sleep(world.renew_deadline).await;
                world.check();
            });
        }
        self.check();
        http::Response::from_parts(head, body.into())
    }

    /// Gives whether the term is new.
    pub(super) fn record(&self, holding: Holding) -> bool {
        let mut terms = self.terms.lock();
        let is_new = holding.term.is_sure() && !terms.iter().any(|known| Arc::ptr_eq(&known.term, &holding.term));
        terms.extend(is_new.then_some(holding));
        drop(terms);
        self.check();
        is_new
    }

    /// The replica that may begin work under a Lease.
    pub(super) fn acting(&self, lease: &str) -> Option<String> {
        let terms = self.terms.lock();
        terms.iter().find(|it| it.lease == lease && it.term.is_open()).map(|term| term.holder.clone())
    }

    pub(super) fn report(&self, violation: &str) {
        self.first_violation.lock().get_or_insert_with(|| format!("at {:?}, {violation}", self.start.elapsed()));
    }

    #[track_caller]
    pub(super) fn assert_no_violation(&self) {
        if let Some(violation) = &*self.first_violation.lock() {
            panic!("{violation}");
        }
    }

    /// Only a write, a new term or a renew deadline can make these false, and each calls this.
    fn check(&self) {
        let holders = self.holders.lock();
        let mut terms = self.terms.lock();
        terms.retain(|holding| holding.term.is_sure());
        for (place, Holding { lease, holder, .. }) in terms.iter().enumerate() {
            if let Some(other) = terms[..place].iter().find(|other| other.lease == *lease) {
                self.report(&format!("both {} and {holder} may act under {lease}", other.holder));
            }
            let named = holders.get(lease);
            if named != Some(holder) {
                self.report(&format!("{holder} may act under {lease}, which names {named:?}"));
            }
            // What is left of the lease duration is the margin for clocks that run at other rates.
            if self.written.lock().get(lease).is_some_and(|written| written.elapsed() >= self.renew_deadline) {
                self.report(&format!("{holder} may act under {lease} after the renew deadline"));
            }
        }
    }
}
