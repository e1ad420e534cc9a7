//! Holds a plain client to the rules of a pass.

use std::sync::Arc;

use http::{Method, Request};
use kube::client::Body;
use tower::BoxError;

use super::Pass;

impl Pass {
    pub(super) fn plain_client(&self) -> kube::Client {
        let (client, is_dry_run) = (self.host.cluster.server.client.clone(), self.is_dry_run);
        if self.tenure.is_sure() && self.tenure.since.is_none() && !is_dry_run {
            return client;
        }
        let (namespace, shared) = (client.default_namespace().to_owned(), Arc::new((client, self.tenure.clone())));
        let send = move |request: Request<Body>| {
            let shared = shared.clone();
            async move {
                let (client, tenure) = &*shared;
                // `exec` begins as a GET.
                if request.method() == Method::GET && !request.headers().contains_key(http::header::UPGRADE) {
                    return Ok(client.send(request).await?);
                }
                if is_dry_run {
                    return Err(BoxError::from("a plain client cannot write in a dry run"));
                }
                Ok(tenure.while_sure(client.send(request)).await.ok_or_else(|| tenure.doubt())??)
            }
        };
        kube::Client::new(tower::service_fn(send), namespace)
    }
}
