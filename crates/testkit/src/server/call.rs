//! One request, from its authorisation to the handler of its verb.

use std::sync::Arc;

use http::Response;
use http::request::Parts;
use jiff::Timestamp;

use super::access::Access;
use super::catalog::{is_unmodelled, is_unmodelled_subresource};
use super::failure::{Failure, Result, qualified};
use super::read::render;
use super::reply::Reply;
use super::request::{RequestInfo, Verb, wants_metadata_only};
use super::resource::Resource;
use super::selection::selected_name;
use super::store::{ObjectId, Stored};
use super::{ApiServer, discovery};

const BODY_LIMIT: usize = 3 << 20;

pub(super) struct Call<'a> {
    pub(super) server: &'a ApiServer,
    pub(super) user: &'a str,
    pub(super) head: &'a Parts,
    pub(super) body: &'a [u8],
    pub(super) info: &'a RequestInfo,
    pub(super) resource: Arc<Resource>,
    pub(super) now: Timestamp,
    pub(super) is_metadata_only: bool,
    pub(super) is_dry_run: bool,
    /// Whether the object had no labels before it was given its defaults.
    pub(super) came_without_labels: bool,
    pub(super) warnings: &'a mut Vec<String>,
}

pub(super) async fn answer(
    server: &ApiServer,
    user: &str,
    head: &Parts,
    info: Option<&RequestInfo>,
    body: &[u8],
    warnings: &mut Vec<String>,
) -> Result<Response<Reply>> {
    let Some(info) = info else {
        let catalog = server.state().catalog.clone();
        return discovery::answer(&catalog, head);
    };
    authorize(server, user, info, info.verb)?;
    let resource = find_resource(server, info, body)?;
    info.refuse_unknown_parameters()?;
    if head.headers.contains_key("impersonate-user") {
        return Err(Failure::unmodelled("impersonation; ask the server for a client of that user"));
    }
    if body.len() > BODY_LIMIT {
        let message = format!("Request entity too large: limit is {BODY_LIMIT}");
        return Err(Failure::new(413, "RequestEntityTooLarge", message));
    }
    let mut call = Call {
        server,
        user,
        head,
        body,
        info,
        resource,
        now: kube_lookout::clock::now(),
        is_metadata_only: wants_metadata_only(head, info.verb)?,
        is_dry_run: !info.parameter("dryRun").is_empty(),
        came_without_labels: false,
        warnings,
    };
    call.dispatch().await
}

pub(super) fn authorize(server: &ApiServer, user: &str, info: &RequestInfo, verb: Verb) -> Result<()> {
    let name = match verb {
        Verb::List | Verb::Watch => selected_name(info).unwrap_or_default(),
        _ => info.name.clone(),
    };
    let is_namespace = info.group.is_empty() && info.plural == "namespaces";
    let access = Access {
        verb: if verb == Verb::Apply { Verb::Patch } else { verb }.to_string(),
        group: info.group.clone(),
        resource: format!("{}/{}", info.plural, info.subresource).trim_end_matches('/').into(),
        // A Namespace counts as being in itself.
        namespace: if is_namespace { &info.name } else { &info.namespace }.clone(),
    };
    server.state().authorizer.authorize(user, access, &name)
}

fn find_resource(server: &ApiServer, info: &RequestInfo, body: &[u8]) -> Result<Arc<Resource>> {
    let RequestInfo { group, version, plural, .. } = info;
    let state = server.state();
    let resource = match state.catalog.find(group, version, plural) {
        Some(resource) => resource.clone(),
        None if state.is_fixture => Arc::new(state.undeclared_resource(info, body)),
        None if is_unmodelled(group, version, plural) => {
            return Err(Failure::unmodelled(format_args!("{} at {version}", qualified(plural, group))));
        }
        None => return Err(Failure::no_such_path()),
    };
    let fits_scope = match (resource.is_namespaced, info.namespace.is_empty()) {
        (true, true) => info.name.is_empty(),
        (is_namespaced, has_none) => is_namespaced || has_none,
    };
    if fits_scope { Ok(resource) } else { Err(Failure::no_such_path()) }
}

impl Call<'_> {
    async fn dispatch(&mut self) -> Result<Response<Reply>> {
        let info = self.info;
        let resource = self.resource.clone();
        let is_served = match info.subresource.as_str() {
            "" => true,
            "status" => resource.has_status,
            "scale" => resource.scale.is_some(),
            "binding" | "eviction" => resource.is("", "pods"),
            "finalize" => resource.is("", "namespaces"),
            _ => false,
        };
        if is_unmodelled_subresource(&resource, &info.subresource) {
            return Err(Failure::unmodelled(format_args!("the subresource {resource}/{}", info.subresource)));
        } else if !is_served {
            return Err(if resource.is_built_in() { Failure::no_such_path() } else { resource.not_found(&info.name) });
        } else if info.verb.is_write() && resource.is_namespaced && info.namespace.is_empty() {
            return Err(Failure::method_not_allowed());
        }
        let (code, object) = match (info.subresource.as_str(), info.verb) {
            ("", Verb::List) => return self.list().await,
            ("", Verb::Watch) => return self.watch(),
            ("", Verb::Delete) => return self.delete().await,
            ("", Verb::DeleteCollection) if !resource.is("", "namespaces") => return self.delete_collection().await,
            ("binding", Verb::Create) => return self.bind().await,
            ("eviction", Verb::Create) => return self.evict().await,
            ("" | "status", Verb::Get) => (200, self.get().await?),
            ("", Verb::Create) if info.name.is_empty() => (201, self.create().await?),
            _ if info.name.is_empty() => return Err(Failure::method_not_allowed()),
            ("" | "status", Verb::Update | Verb::Patch | Verb::Apply) | ("finalize", Verb::Update) => {
                self.update().await?
            }
            ("scale", Verb::Get) => (200, self.get_scale().await?),
            ("scale", Verb::Update | Verb::Patch | Verb::Apply) => (200, self.update_scale().await?),
            _ => return Err(Failure::method_not_allowed()),
        };
        Ok(self.object_reply(code, &object))
    }

    pub(super) fn object_reply(&self, code: u16, object: &Stored) -> Response<Reply> {
        Reply::Whole(render(object, self.is_metadata_only)).with_code(code)
    }

    pub(super) fn id(&self) -> ObjectId {
        self.resource.id(&self.info.namespace, &self.info.name)
    }

    pub(super) fn collection(&self) -> ObjectId {
        self.resource.id(&self.info.namespace, "")
    }

    pub(super) async fn present(&self, stored: Arc<Stored>) -> Result<Arc<Stored>> {
        self.server.present(&self.resource, stored).await
    }

    /// The newest state of an object, at the version of the request.
    pub(super) async fn load(&self, id: &ObjectId) -> Result<Option<Arc<Stored>>> {
        let stored = self.server.state().store.get(id).cloned();
        match stored {
            Some(stored) => self.present(stored).await.map(Some),
            None => Ok(None),
        }
    }

    pub(super) fn warn(&mut self, text: String) {
        if !self.warnings.contains(&text) {
            self.warnings.push(text);
        }
    }
}
