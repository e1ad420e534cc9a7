//! Sends a sequence to one server, and keeps all that the server says.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use futures::StreamExt;
use serde_json::{Value, json};

use crate::server::{Http, JSON, text};

const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Sequence {
    /// A namespace of its own, which is also the start of its objects' names.
    pub(super) scope: String,
    pub(super) collection: String,
    /// The query of each watch of the collection.
    pub(super) watches: Vec<String>,
    pub(super) requests: Vec<Request>,
    /// An object that every watch selects. It is created after the requests, so its event ends the watches.
    pub(super) last: Value,
}

pub(super) struct Request {
    pub(super) method: &'static str,
    pub(super) path: String,
    pub(super) content_type: &'static str,
    pub(super) body: Body,
    /// The object whose earlier replies the body refers to.
    pub(super) name: String,
}

pub(super) enum Body {
    /// `<uid>`, `<resourceVersion>` and `<first resourceVersion>` stand for what this server has said.
    Literal(Value),
    /// The object of the last reply, changed by a merge patch.
    LastSeenWith(Value),
}

impl Request {
    pub(super) fn new(method: &'static str, path: String) -> Self {
        Self { method, path, content_type: JSON, body: Body::Literal(Value::Null), name: String::new() }
    }

    pub(super) fn with(self, content_type: &'static str, body: Body) -> Self {
        Self { content_type, body, ..self }
    }

    fn body_given(&self, seen: &[Value]) -> Value {
        let of = |object: Option<&Value>, key: &str| {
            object.and_then(|it| it["metadata"][key].as_str()).unwrap_or("1").to_owned()
        };
        match &self.body {
            Body::Literal(body) => {
                let body = body.to_string().replace("<uid>", &of(seen.last(), "uid"));
                let body = body.replace("<resourceVersion>", &of(seen.last(), "resourceVersion"));
                body.replace("<first resourceVersion>", &of(seen.first(), "resourceVersion")).parse().unwrap()
            }
            Body::LastSeenWith(patch) => {
                let mut object = seen.last().cloned().unwrap_or_else(|| json!({"metadata": {"name": self.name}}));
                json_patch::merge(&mut object, patch);
                object
            }
        }
    }
}

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.method, self.path)?;
        match &self.body {
            Body::Literal(Value::Null) => Ok(()),
            Body::Literal(body) => write!(f, " {} {body}", self.content_type),
            Body::LastSeenWith(patch) => write!(f, " the last reply with {patch}"),
        }
    }
}

/// Gives the reply to each request, and then the events of each watch.
pub(super) async fn play(server: &Http, sequence: &Sequence) -> Vec<Value> {
    let Sequence { scope, collection, .. } = sequence;
    let start = server.create_namespace(scope).await["metadata"]["resourceVersion"].clone();
    let mut watches = Vec::new();
    for query in &sequence.watches {
        watches.push(
            server.watch(&format!("{collection}?watch=true&resourceVersion={}&{query}", text(&start)), JSON).await,
        );
    }

    let mut seen = BTreeMap::<&str, Vec<Value>>::new();
    let mut transcript = Vec::new();
    for request in &sequence.requests {
        let seen = seen.entry(&request.name).or_default();
        let answer = server.send(request.method, &request.path, request.content_type, &request.body_given(seen)).await;
        let is_dry_run = request.path.contains("dryRun");
        // The real server would refuse the placeholders that its dry run has given a Service.
        let has_placeholders = is_dry_run && answer.body["kind"] == "Service";
        if !has_placeholders
            && answer.body["kind"] == sequence.last["kind"]
            && answer.body["metadata"]["name"] == request.name
        {
            seen.push(answer.body.clone());
        }

        transcript
            .push(json!({"dryRun": is_dry_run, "code": answer.code, "warnings": answer.warnings, "body": answer.body}));
    }

    if !watches.is_empty() {
        server.create(collection, &sequence.last).await;
    }
    for mut watch in watches {
        let mut events = Vec::new();
        while let Some(event) = tokio::time::timeout(PATIENCE, watch.next()).await.expect("a watch went silent") {
            if event["object"]["metadata"]["name"] == sequence.last["metadata"]["name"] {
                break;
            }
            events.push(event);
        }
        transcript.push(json!({"events": events}));
    }
    transcript
}
