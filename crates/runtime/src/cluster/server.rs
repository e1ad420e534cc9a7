//! Single requests to the API server, each with a deadline.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use http::header::CONTENT_TYPE;
use kube_lookout_wire::{MAX_OBJECT_BYTES, RawObject};
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::redact::redact;
use super::{Address, Cause, Error, Reply, Result};
use crate::cache::{Entry, EntryMaker, Origin};
use crate::client::{is_path_segment, path, transport};
use crate::reflector::{Failure, PAGE_SIZE, Received, read_list};
use crate::source::{Encoding, Request, SourceError, Verb};
use crate::tenure::Tenure;
use crate::{ResourceType, Scope};

/// A stop waits for writes in flight, and must end within the 30 s that a pod is given.
const DEADLINE: Duration = Duration::from_secs(20);
const JSON: &str = "application/json";

#[derive(Clone)]
pub(crate) struct Server {
    pub(crate) client: kube::Client,
    /// Ends every write, once a stopping manager can wait no longer.
    pub(crate) halted: CancellationToken,
}

/// A request about one object.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) verb: &'static str,
    pub(crate) address: Address,
    pub(crate) subresource: Option<String>,
    pub(crate) field_manager: Option<String>,
    pub(crate) force: bool,
    pub(crate) is_dry_run: bool,
    pub(crate) content_type: &'static str,
    pub(crate) body: Value,
}

impl Call {
    /// `verb` is `get`, `create`, `replace`, `delete`, or any word for a patch.
    pub(crate) fn new(verb: &'static str, address: Address, body: Value) -> Self {
        let (subresource, field_manager, force, is_dry_run) = Default::default();
        Self { verb, address, subresource, field_manager, force, is_dry_run, content_type: JSON, body }
    }

    /// The same request, which the server is to check and answer but not carry out.
    pub(crate) fn into_dry_run(mut self) -> Self {
        // The server ignores the query of a delete that has a body.
        if self.verb == "delete" {
            self.body["dryRun"] = json!(["All"]);
        }
        Self { is_dry_run: true, ..self }
    }

    pub(crate) fn step(&self) -> String {
        let part = self.subresource.iter().map(|name| format!("{name} of ")).collect::<String>();
        format!("{} {part}{}", self.verb, self.address)
    }

    fn request(&self) -> std::result::Result<http::request::Builder, SourceError> {
        let Address { resource, key } = &self.address;
        let method = match self.verb {
            "get" => Method::GET,
            "create" => Method::POST,
            "replace" => Method::PUT,
            "delete" => Method::DELETE,
            _ => Method::PATCH,
        };
        let name = Some(key.name()).filter(|_| method != Method::POST || self.subresource.is_some());
        let rest: Vec<_> = name.into_iter().chain(self.subresource.as_deref()).collect();
        let path = path(resource, Some(key.namespace()).filter(|_| resource.is_namespaced()), &rest)?;
        let parameters = [
            self.field_manager.as_ref().map(|manager| format!("fieldManager={}", transport::escape(manager))),
            self.force.then(|| "force=true".into()),
            self.is_dry_run.then(|| "dryRun=All".into()),
        ];
        let query = parameters.into_iter().flatten().collect::<Vec<_>>().join("&");
        let uri = if query.is_empty() { path } else { format!("{path}?{query}") };
        Ok(transport::get(&uri, JSON).method(method).header(CONTENT_TYPE, self.content_type))
    }
}

impl Server {
    pub(crate) fn new(client: kube::Client) -> Self {
        Self { client, halted: CancellationToken::new() }
    }

    pub(crate) async fn send(&self, call: &Call) -> Result<Reply> {
        let exchange = async {
            let body = if call.body.is_null() { Vec::new() } else { as_go_writes(&call.body).into() };
            let response = transport::send(&self.client, call.request()?, body).await?;
            let reply = transport::read_body(response, MAX_OBJECT_BYTES).await?;
            Reply::parse(reply).map_err(|error| SourceError::Protocol(format!("unreadable reply: {error}")))
        };
        let outcome = tokio::time::timeout(DEADLINE, exchange).await.unwrap_or(Err(SourceError::Timeout(DEADLINE)));
        outcome.map_err(|cause| Error::new(call.step(), Cause::Request(redact(cause, &call.address.resource))))
    }

    /// A request that is still waiting, for the rate limit or to be sent again, is dropped when the tenure is in doubt.
    pub(crate) async fn send_during(&self, tenure: &Tenure, call: &Call) -> Result<Reply> {
        if !tenure.is_sure() {
            return Err(Error::refused(call.step(), tenure.doubt()));
        }
        let abandoned = |why: String| Err(Error::new(call.step(), Cause::Request(SourceError::Connection(why))));
        tokio::select! {
            biased;
            () = self.halted.cancelled() => abandoned("the manager has stopped".into()),
            sent = tenure.while_sure(self.send(call)) => sent.unwrap_or_else(|| abandoned(tenure.doubt())),
        }
    }

    pub(crate) async fn get(&self, address: &Address) -> Result<Option<Reply>> {
        // Such a name often comes from a user's spec, and no object can have it.
        if !is_path_segment(address.key.name()) {
            return Ok(None);
        }
        match self.send(&Call::new("get", address.clone(), Value::Null)).await {
            Err(error) if error.is_not_found() && (names_an_object(&error) || self.is_answering().await) => Ok(None),
            found => found.map(Some),
        }
    }

    /// Tells a server that lacks a whole resource from a gateway that has lost its server.
    async fn is_answering(&self) -> bool {
        matches!(tokio::time::timeout(DEADLINE, self.client.apiserver_version()).await, Ok(Ok(_)))
    }

    /// Adds to `entries` what one list has.
    pub(crate) async fn list(
        &self,
        resource: &ResourceType,
        namespace: Option<String>,
        scope: &Scope,
        entries: &mut Vec<Arc<Entry>>,
    ) -> Result<()> {
        let Scope { labels, fields, metadata_only, .. } = scope.clone();
        let whole = Request::new(resource.clone(), Verb::List { limit: None, continue_token: None });
        let request = Request { namespace, labels, fields, metadata_only, encoding: Encoding::Json, ..whole };
        let origin = Origin::uncached(resource.clone(), metadata_only);
        let mut maker = EntryMaker::new(origin.clone());
        let take = |object: RawObject<'_>| {
            entries.push(maker.make(&Received { object, metadata: origin.kind.scan(object)? }));
            Ok(())
        };
        let listed = read_list(&self.client, &request, Some(PAGE_SIZE), take).await;
        listed.map(drop).map_err(|cause| {
            Failure { verb: "list", resource: request.resource, namespace: request.namespace, cause }.into()
        })
    }
}

fn names_an_object(error: &Error) -> bool {
    error.status().and_then(|status| status.details.as_ref()).is_some_and(|details| !details.name.is_empty())
}

/// The server keeps a raw field, such as a ControllerRevision's `data`, as it was sent, and Go compares those bytes.
fn as_go_writes(body: &Value) -> String {
    let escape = |text: String, character: char| match text.contains(character) {
        true => text.replace(character, &format!("\\u{:04x}", u32::from(character))),
        false => text,
    };
    ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(body.to_string(), escape)
}

/// A member of an object's metadata, or nothing.
pub(crate) fn text<'a>(object: &'a Value, member: &str) -> &'a str {
    object["metadata"][member].as_str().unwrap_or_default()
}
