//! Requests for the Leases of one namespace.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use kube_lookout_wire::MAX_OBJECT_BYTES;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::seat::{Candidate, Seat};
use crate::client::{Vital, path, transport};
use crate::source::SourceError;
use crate::{ResourceType, clock};

const JSON: &str = "application/json";

pub(super) type Result<T> = std::result::Result<T, SourceError>;

#[derive(Clone)]
pub(super) struct Leases {
    client: kube::Client,
    namespace: Arc<str>,
    timeout: Duration,
    went_unanswered: Arc<AtomicBool>,
}

impl Leases {
    pub(super) fn new(client: kube::Client, namespace: &str, timeout: Duration) -> Self {
        Self { client, namespace: namespace.into(), timeout, went_unanswered: Arc::default() }
    }

    pub(super) fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    pub(super) async fn list(&self) -> Result<Vec<Value>> {
        let items = self.send(Method::GET, None, &Value::Null).await?.get_mut("items").map(Value::take);
        Ok(if let Some(Value::Array(leases)) = items { leases } else { Vec::new() })
    }

    pub(super) async fn refresh(&self, seat: &mut Seat) -> Result<()> {
        let lease = match self.send(Method::GET, Some(&seat.name), &Value::Null).await {
            Err(error) if error.code() == Some(404) => None,
            found => Some(found?),
        };
        seat.observe(lease, Instant::now());
        Ok(())
    }

    /// Takes or renews it, unless it has changed since it was seen.
    pub(super) async fn claim(&self, seat: &mut Seat, me: &Candidate) -> Result<()> {
        let (method, name) = if seat.exists() { (Method::PUT, Some(&*seat.name)) } else { (Method::POST, None) };
        let lease = self.send(method, name, &seat.claim(me, clock::now())).await?;
        seat.observe(Some(lease), Instant::now());
        Ok(())
    }

    pub(super) async fn vacate(&self, seat: &Seat) -> Result<()> {
        self.send(Method::PUT, Some(&seat.name), &seat.vacancy(clock::now())).await.map(drop)
    }

    pub(super) async fn delete(&self, seat: &Seat) -> Result<()> {
        let options = json!({"preconditions": {"resourceVersion": seat.version()}});
        self.send(Method::DELETE, Some(&seat.name), &options).await.map(drop)
    }

    async fn send(&self, method: Method, name: Option<&str>, body: &Value) -> Result<Value> {
        let resource = ResourceType::namespaced("coordination.k8s.io/v1", "Lease", "leases");
        let uri = path(&resource, Some(&self.namespace), name.as_slice())?;
        let vital = Vital { needs_new_connection: self.went_unanswered.swap(false, Ordering::Relaxed) };
        let request = transport::get(&uri, JSON).method(method).header(CONTENT_TYPE, JSON).extension(vital);
        let exchange = async {
            let body = if body.is_null() { Vec::new() } else { body.to_string().into() };
            transport::read_body(transport::send(&self.client, request, body).await?, MAX_OBJECT_BYTES).await
        };
        let Ok(reply) = timeout(self.timeout, exchange).await else {
            self.went_unanswered.store(true, Ordering::Relaxed);
            return Err(SourceError::Connection(format!("no answer for {:?}", self.timeout)));
        };
        // With this shape, no member that a claim sets can be out of reach.
        let is_sound = |reply: &Value| {
            let parts = [&reply["spec"], &reply["metadata"]["annotations"]];
            reply["metadata"].is_object() && parts.iter().all(|part| part.is_object() || part.is_null())
        };
        let reply = serde_json::from_slice::<Value>(&reply?).ok();
        let reply =
            reply.filter(|reply| is_sound(reply) && reply["items"].as_array().into_iter().flatten().all(is_sound));
        reply.ok_or_else(|| SourceError::Protocol("the reply is not a Lease".into()))
    }
}

/// Whether a write failed only because the Lease had changed, gone, or come to exist.
pub(super) fn is_race(error: &SourceError) -> bool {
    let SourceError::Status(status) = error else { return false };
    let lacks_namespace = status.details.as_ref().is_some_and(|details| details.kind == "namespaces");
    status.code == 409 || status.code == 404 && !lacks_namespace
}
