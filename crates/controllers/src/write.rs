//! What all the controllers' writes have in common.

use std::time::Duration;

use kube::Client;
use kube::api::{PatchParams, PostParams};
use tower::ServiceBuilder;

const FIELD_MANAGER: &str = "lookout";

/// The same client, but a request that gets no answer fails. A stop waits for work in flight, and must end within the
/// 30 s that a pod is given.
pub(crate) fn with_deadline(client: Client) -> Client {
    const DEADLINE: Duration = Duration::from_secs(20);
    let namespace = client.default_namespace().to_owned();
    let send = move |request| {
        let client = client.clone();
        async move { client.send(request).await }
    };
    Client::new(ServiceBuilder::new().timeout(DEADLINE).service_fn(send), namespace)
}

pub(crate) fn post_params() -> PostParams {
    PostParams { field_manager: Some(FIELD_MANAGER.into()), ..PostParams::default() }
}

pub(crate) fn patch_params() -> PatchParams {
    PatchParams { field_manager: Some(FIELD_MANAGER.into()), ..PatchParams::default() }
}

/// Passes over a write that lost a race: its target has changed, gone, or come to exist. It needs no retry, because the
/// winning change is on its way to the cache and brings another pass.
pub(crate) fn unless_outdated<T>(written: kube::Result<T>) -> kube::Result<()> {
    match written {
        Err(error) if is_outdated(&error) => Ok(()),
        _ => written.map(drop),
    }
}

pub(crate) fn is_outdated(error: &kube::Error) -> bool {
    matches!(error, kube::Error::Api(status) if matches!(status.code, 404 | 409))
}

pub(crate) fn is_namespace_terminating(error: &kube::Error) -> bool {
    let kube::Error::Api(status) = error else { return false };
    status.details.iter().flat_map(|details| &details.causes).any(|cause| cause.reason == "NamespaceTerminating")
}

/// The server's own words, for a condition's message.
pub(crate) fn message(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        _ => kube_lookout::report(error),
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_request_that_gets_no_answer_fails() {
        let silence = |_| std::future::pending::<kube::Result<http::Response<kube::client::Body>>>();
        let pods = kube::Api::default_namespaced(with_deadline(Client::new(tower::service_fn(silence), "default")));
        let (params, pod) = (post_params(), Pod::default());
        let answer = tokio::time::timeout(Duration::from_secs(29), pods.create(&params, &pod)).await;
        assert!(message(&answer.unwrap().unwrap_err()).contains("timed out"));
    }
}
