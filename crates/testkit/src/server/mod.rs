//! A Kubernetes API server in memory, behind an ordinary [`kube::Client`].
//!
//! A differential test holds it to the real kube-apiserver. What it does not model, it refuses with a 501 that names
//! the thing. `docs/api-server.md` lists both.

mod access;
mod admission;
mod call;
mod catalog;
mod checks;
mod conversion;
mod definition_checks;
mod definitions;
mod delete;
mod discovery;
mod edit;
mod failure;
mod json;
mod kinds;
mod pod_actions;
mod read;
mod reply;
mod request;
mod resource;
mod scale;
mod schema;
mod seeding;
mod selection;
mod state;
mod store;
#[cfg(test)]
mod tests;
mod watch;
mod write;

use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use http::request::Parts;
use http_body_util::BodyExt;
use kube_lookout::ResourceType;
use kube_lookout::webhook::Webhooks;
use parking_lot::{Mutex, MutexGuard};
use serde_json::Value;
use tower::ServiceExt;

pub use self::access::{Access, Permissions};
pub(crate) use self::edit::yaml_options;
pub(crate) use self::json::{Json, is_terminating};
pub(crate) use self::reply::{Reply, status_reply};
pub(crate) use self::request::{RequestInfo, StaleAt, Verb};
pub(crate) use self::schema::Schema;
use self::state::State;
pub(crate) use self::store::{Change, ObjectId};
use crate::Error;
use crate::error::Step;

/// An API server that needs no process, socket or file. Clones are the same server.
///
/// It runs no controllers: nothing collects garbage, empties a terminating namespace or starts a pod.
///
/// ```
/// use k8s_openapi::api::core::v1::ConfigMap;
/// use kube::Api;
/// use kube_lookout_testkit::server::ApiServer;
///
/// # #[tokio::main] async fn main() -> Result<(), kube::Error> {
/// let server = ApiServer::default();
/// let maps = Api::<ConfigMap>::default_namespaced(server.client("alice"));
/// let mut map = ConfigMap::default();
/// map.metadata.generate_name = Some("settings-".into());
/// assert!(maps.create(&Default::default(), &map).await?.metadata.uid.is_some());
///
/// let accesses = Vec::from_iter(server.accesses("alice").iter().map(ToString::to_string));
/// assert_eq!(accesses, ["create configmaps in default"]);
/// # Ok(()) }
/// ```
#[derive(Clone)]
pub struct ApiServer {
    state: Arc<Mutex<State>>,
}

impl Default for ApiServer {
    fn default() -> Self {
        Self::new(0)
    }
}

impl ApiServer {
    /// A server with the namespaces of a new cluster. The seed chooses UIDs, generated names, cluster IPs, node ports
    /// and the first resourceVersion.
    pub fn new(seed: u64) -> Self {
        Self::of(State::new_cluster(seed))
    }

    /// A separate server with the same objects, webhooks and Roles, and with no history, watches or recorded accesses.
    /// It is cheap, so many tests can begin from one prepared server.
    #[must_use]
    pub fn fork(&self, seed: u64) -> Self {
        Self::of(self.state().fork(seed))
    }

    /// A client whose requests come from `user`, and whose default namespace is `default`.
    ///
    /// # Panics
    /// Outside a Tokio runtime.
    pub fn client(&self, user: &str) -> kube::Client {
        let server = self.clone();
        let user = Arc::<str>::from(user);
        client_of(move |request| {
            let server = server.clone();
            let user = user.clone();
            async move { server.handle(&user, request).await }
        })
    }

    /// Forgets the history, as etcd's compaction does. Older resourceVersions and continue tokens now get 410.
    pub fn compact(&self) {
        self.state().store.compact();
    }

    /// Sends admission and conversion reviews to these handlers, by the path in each webhook's `clientConfig`.
    ///
    /// The webhook configurations and CustomResourceDefinitions that name them are created like any other object.
    pub fn serve_webhooks(&self, webhooks: Webhooks) -> Result<(), Error> {
        let router = webhooks.into_router().step("serve the webhooks")?;
        self.route_webhooks(move |path, review| call_router(router.clone(), path, &review));
        Ok(())
    }

    /// Accepts CustomResourceDefinitions that have CEL rules (`x-kubernetes-validations`), and does not enforce those
    /// rules. Without this call, such a definition is refused.
    pub fn ignore_cel_rules(&self) {
        self.state().ignores_cel_rules = true;
    }

    /// Each sort of request that `user` has made, whether or not it was allowed.
    pub fn accesses(&self, user: &str) -> BTreeSet<Access> {
        self.state().authorizer.accesses(user)
    }

    /// Limits `user` to a Role or a ClusterRole, and to those of earlier calls. Any other request gets the real
    /// server's 403. A user for whom this was never called may do anything.
    pub fn enforce(&self, user: &str, role: impl Into<Permissions>) {
        self.state().authorizer.grant(user, role.into());
    }

    pub(crate) async fn handle(&self, user: &str, request: http::Request<Bytes>) -> http::Response<Reply> {
        let (head, body) = request.into_parts();
        self.handle_parsed(user, &head, RequestInfo::parse(&head).as_ref(), &body).await
    }

    /// `info` is what [`RequestInfo::parse`] gives for `head`.
    pub(crate) async fn handle_parsed(
        &self,
        user: &str,
        head: &Parts,
        info: Option<&RequestInfo>,
        body: &[u8],
    ) -> http::Response<Reply> {
        let mut warnings = Vec::new();
        let result = call::answer(self, user, head, info, body, &mut warnings).await;
        let mut response = result.unwrap_or_else(Into::into);
        for warning in warnings.iter().filter_map(|text| format!("299 - {text:?}").try_into().ok()) {
            response.headers_mut().append(http::header::WARNING, warning);
        }
        response
    }

    pub(crate) fn revision(&self) -> u64 {
        self.state().store.revision()
    }

    /// The observer is told of each stored change, in order. It must not call the server.
    pub(crate) fn on_change(&self, observer: impl Fn(&Change) + Send + Sync + 'static) {
        self.state().store.observe(Box::new(observer));
    }

    pub(crate) fn objects(&self) -> Vec<(ObjectId, Arc<Value>)> {
        self.state().store.all().map(|(id, stored)| (id.clone(), stored.value.clone())).collect()
    }

    /// `call` is given the path of a webhook and a review, and gives the review that answers it.
    pub(crate) fn route_webhooks(
        &self,
        call: impl Fn(&str, Value) -> BoxFuture<'static, Result<Value, String>> + Send + Sync + 'static,
    ) {
        self.state().webhooks = Some(Arc::new(call));
    }

    pub(crate) fn resource_of(&self, api_version: &str, kind: &str) -> Option<ResourceType> {
        let resource = self.state().catalog.find_kind(api_version, kind)?.clone();
        let new = if resource.is_namespaced { ResourceType::namespaced } else { ResourceType::cluster_scoped };
        Some(new(api_version, kind, &resource.plural))
    }

    fn of(state: State) -> Self {
        Self { state: Arc::new(Mutex::new(state)) }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// A client whose requests, each with its whole body, are answered by `serve`.
pub(crate) fn client_of<F>(serve: impl Fn(http::Request<Bytes>) -> F + Send + Sync + 'static) -> kube::Client
where
    F: Future<Output = http::Response<Reply>> + Send + 'static,
{
    let serve = Arc::new(serve);
    let service = move |request: http::Request<kube::client::Body>| {
        let serve = serve.clone();
        async move {
            let (head, body) = request.into_parts();
            let request = http::Request::from_parts(head, body.collect().await?.to_bytes());
            Ok::<_, tower::BoxError>(serve(request).await.map(Reply::into_body))
        }
    };
    kube::Client::new(tower::service_fn(service), "default")
}

/// Posts a review to the router that [`Webhooks::into_router`] gives.
pub(crate) fn call_router(
    router: axum::Router,
    path: &str,
    review: &Value,
) -> BoxFuture<'static, Result<Value, String>> {
    let request = http::Request::post(path).body(Body::from(review.to_string()));
    let path = path.to_owned();
    async move {
        let Ok(response) = router.oneshot(request.map_err(|error| error.to_string())?).await;
        let code = response.status();
        let body = response.into_body().collect().await.map_err(|error| error.to_string())?.to_bytes();
        if !code.is_success() {
            return Err(format!("{path} answered {code} {}", String::from_utf8_lossy(&body)));
        }
        serde_json::from_slice(&body).map_err(|error| error.to_string())
    }
    .boxed()
}
