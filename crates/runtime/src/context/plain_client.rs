//! Holds a plain client to the rules of a reconcile.

use std::sync::Arc;

use http::{Method, Request};
use kube::client::Body;
use percent_encoding::percent_decode_str;
use tower::BoxError;

use super::Reconcile;
use super::reconcile::{Calls, kind_id, object_id};
use super::send::InFlight;
use crate::key::Effect;

impl Reconcile {
    pub(super) fn plain_client(&self) -> kube::Client {
        let client = self.cluster.server.client.clone();
        let namespace = client.default_namespace().to_owned();
        let (term, key, number) = (self.lease.term.clone(), self.key().clone(), self.number);
        let calls = Arc::downgrade(&self.calls);
        let is_dry_run = self.is_dry_run();
        let send = move |request: Request<Body>| {
            if let Some(calls) = calls.upgrade() {
                note_request(&mut calls.lock(), &request);
            }
            let (client, term, key) = (client.clone(), term.clone(), key.clone());
            async move {
                // `exec` begins as a GET.
                if request.method() == Method::GET && !request.headers().contains_key(http::header::UPGRADE) {
                    return Ok(client.send(request).await?);
                }
                if is_dry_run {
                    return Err(BoxError::from("a plain client cannot write in a dry run"));
                }
                let in_flight = InFlight::begin(&key, number)?;
                // A task, so that a cleanup waits for the request even if its caller is cancelled.
                let exchange = tokio::spawn(async move {
                    let _in_flight = in_flight;
                    let response =
                        term.while_sure(tokio::time::timeout(crate::cluster::DEADLINE, client.send(request))).await;
                    key.state().writes.done(None, &Effect::Unattributed);
                    Ok(response.ok_or_else(|| term.doubt())???)
                });
                exchange.await?
            }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }
}

/// Notes the object that a request names, or the kind that it lists.
fn note_request(calls: &mut Calls, request: &Request<Body>) {
    let segments = Vec::from_iter(request.uri().path().split('/').skip(1));
    let (["api", _, rest @ ..] | ["apis", _, _, rest @ ..]) = &segments[..] else { return };
    let (namespace, plural, name) = match rest {
        ["namespaces", name, "status" | "finalize"] => ("", &"namespaces", Some(name)),
        ["namespaces", namespace, plural, rest @ ..] => (*namespace, plural, rest.first()),
        [plural, rest @ ..] => ("", plural, rest.first()),
        [] => return,
    };
    match name {
        Some(name) => calls.name(object_id(plural, namespace, &percent_decode_str(name).decode_utf8_lossy())),
        None => calls.listed_kinds.extend((request.method() == Method::GET).then(|| kind_id(plural))),
    }
}
