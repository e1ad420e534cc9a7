//! The way of a request from a process's `kube::Client` to the server, and of a watch's events back.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt};
use http::{Request, Response};
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, sleep_until};

use super::checks::{Check, Violation};
use super::fault::Site;
use super::history::{Actor, Entry, is_bookkeeping, key};
use super::process::Process;
use super::world::{SENDER, World};
use super::{BoxError, Result};
use crate::server::{Reply, RequestInfo, StaleAt, Verb, call_router, status_reply};

const EXPIRED: &[u8] = br#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","message":"too old resource version","reason":"Expired","code":410}}
"#;

/// Shows a request as `apply of deployments default/web`.
pub(super) struct Described<'a>(pub(super) Option<&'a RequestInfo>);

impl Process {
    pub(super) fn client(self: &Arc<Self>) -> kube::Client {
        let process = self.clone();
        let send = move |request: Request<kube::client::Body>| {
            let process = process.clone();
            async move {
                let (head, body) = request.into_parts();
                let request = Request::from_parts(head, body.collect().await?.to_bytes());
                Ok::<_, BoxError>(process.send(request).await?.map(Reply::into_body))
            }
        };
        kube::Client::new(tower::service_fn(send), "default")
    }

    pub(super) async fn send(self: &Arc<Self>, request: Request<Bytes>) -> Result<Response<Reply>> {
        let world = self.world().await;
        let (mut head, body) = request.into_parts();
        let info = RequestInfo::parse(&head);
        let described = Described(info.as_ref());
        // Events are allowed to be lost, so no fault is spent on them.
        let site = info.as_ref().filter(|info| info.plural != "events").map(|info| Site::Request {
            verb: info.verb,
            plural: info.plural.clone(),
            subresource: info.subresource.clone(),
        });
        let disturbance = self.transmit(&world, site, &described).await;
        if let Some((code, reason)) = disturbance.refusal.map(|refusal| refusal.status()) {
            return Ok(status_reply(code, reason, "the simulation injected this failure"));
        }
        {
            let (link, now) = (self.link.lock(), Instant::now());
            let is_for_lease = info.as_ref().is_some_and(|info| info.plural == "leases");
            if is_for_lease && link.no_leases_until.is_some_and(|until| now < until) {
                return Err("the server cannot be reached".into());
            }
            if let Some((revision, _)) = link.stale.filter(|(_, until)| now < *until) {
                head.extensions.insert(StaleAt(revision));
            }
        }

        let handling = world.clone().handle(self.actor, Request::from_parts(head, body), info.clone());
        let handling = SENDER.scope((self.actor, disturbance.lateness.is_some()), handling);
        let response = match disturbance.lateness {
            None => Some(handling.await),
            Some(delay) => {
                // No successor can know of it, so there is no right way to handle one that lands after its sender's end.
                tokio::spawn(self.dead.clone().run_until_cancelled_owned(sleep(delay)).then(|_| handling));
                None
            }
        };
        let has_reply = self.deliver(&world, &disturbance, &described).await;
        let response = response.filter(|_| has_reply).ok_or("the connection was cut")?;
        Ok(response.map(|reply| match (reply, info) {
            (Reply::Events(events), Some(info)) => Reply::Events(self.clone().relay(info.plural, events)),
            (reply, _) => reply,
        }))
    }

    fn relay(self: Arc<Self>, plural: String, events: BoxStream<'static, Bytes>) -> BoxStream<'static, Bytes> {
        let opened = Instant::now();
        let relayed = stream::unfold(Some((self, plural, events)), move |open| async move {
            let (process, plural, mut events) = open?;
            let event = events.next().await?;
            let jitter = process.world().await.schedule.lock().jitter();
            // Events that are ready together mostly arrive together, or a long list would take seconds.
            if !jitter.is_zero() && fastrand::bool() {
                sleep(jitter).await;
            }
            let hold = process.link.lock().holds.get(&plural).copied();
            if let Some(hold) = hold.filter(|hold| opened <= hold.since && Instant::now() < hold.until) {
                sleep_until(hold.until).await;
                process.world().await;
                if hold.expires {
                    return Some((Bytes::from_static(EXPIRED), None));
                }
            }
            Some((event, Some((process, plural, events))))
        });
        relayed.boxed()
    }
}

impl World {
    async fn handle(
        self: Arc<Self>,
        actor: Actor,
        request: Request<Bytes>,
        info: Option<RequestInfo>,
    ) -> Response<Reply> {
        let revision = self.server.revision();
        let (head, body) = request.into_parts();
        let response = self.server.handle_parsed(actor.user(), &head, info.as_ref(), &body).await;
        let code = response.status().as_u16();
        let refusal = match response.body() {
            Reply::Whole(body) if code >= 400 => Some(body.clone()),
            _ => None,
        };
        let message = || refusal.as_deref().map(status_message).unwrap_or_default();
        let violation = match code {
            501 => Some(Violation::new(Check::Unsupported, message())),
            403 if actor.is_operator() && message().contains("\" cannot ") => {
                Some(Violation::new(Check::Rights, format!("the operator's roles forbid a request: {}", message())))
            }
            _ => None,
        };
        if let Some(request) = info {
            // A write that changes nothing is still a write.
            let is_idle_write = request.verb.is_write() && code < 300 && revision == self.server.revision();
            let counts =
                actor.is_operator() && request.verb != Verb::Watch && !is_bookkeeping(&request.group, &request.plural);
            self.record(Entry::Request { actor, request, code, refusal });
            if counts && is_idle_write {
                self.note_write();
            } else if counts {
                self.note_request();
            }
        }
        violation.into_iter().for_each(|violation| self.fail(violation));
        response
    }

    /// Leads the server's calls of webhooks to the first process that runs.
    pub(super) fn route_webhooks(self: &Arc<Self>) {
        let world = Arc::downgrade(self);
        self.server.route_webhooks(move |path, review| {
            let running = world.upgrade().map(|world| world.replicas.running()).unwrap_or_default();
            match running.iter().find_map(|process| process.webhooks.lock().clone()) {
                Some(router) => call_router(router, path, &review),
                None => std::future::ready(Err("no process of the operator serves webhooks".into())).boxed(),
            }
        });
    }
}

pub(super) fn status_message(body: &[u8]) -> String {
    let status: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
    status["message"].as_str().unwrap_or_default().into()
}

impl fmt::Display for Described<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(RequestInfo { verb, plural, namespace, name, subresource, .. }) = self.0 else {
            return f.write_str("request");
        };
        write!(f, "{verb} of {}", key(plural, subresource).trim_end_matches('/'))?;
        match name.is_empty() {
            true if namespace.is_empty() => Ok(()),
            true => write!(f, " in {namespace}"),
            false => write!(f, " {}", key(namespace, name)),
        }
    }
}
