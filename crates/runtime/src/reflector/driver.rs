//! Makes the requests that the plan asks for, and feeds their objects to the sink.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use kube_lookout_wire::{EventType, Frame, Kind, ListDecoder, ManagedFields, RawObject, WatchDecoder};
use serde::Deserialize;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::plan::{Plan, SHORTEST_WATCH};
use super::{Failure, Received, Sink};
use crate::source::{Encoding, Request, Response, Source, SourceError, Verb};
use crate::{ResourceType, Scope};

/// For headers, and for each next piece of a list. The server gives up on a list after a minute itself.
const ANSWER_DEADLINE: Duration = Duration::from_secs(70);
/// For each next object of a streaming list. Some servers never send the bookmark that ends it.
const STREAM_DEADLINE: Duration = Duration::from_secs(15);
/// How long after its time-out the server may take to end a watch.
const WATCH_GRACE: Duration = Duration::from_secs(30);

type Result<T> = std::result::Result<T, SourceError>;

pub(crate) struct Reflector<S> {
    source: Arc<dyn Source>,
    /// Each request is this one with another verb and encoding.
    request: Request,
    kind: Kind,
    plan: Plan,
    sink: S,
}

/// How far an open watch has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Listing,
    /// Resumed, but the server may yet answer that it cannot.
    Unproven,
    Live,
}

impl<S: Sink> Reflector<S> {
    pub(crate) fn new(
        source: Arc<dyn Source>,
        resource: ResourceType,
        namespace: Option<String>,
        scope: &Scope,
        sink: S,
    ) -> Self {
        let kind = resource.wire_kind();
        let mut plan = Plan::new(kind.best_encoding(), fastrand::Rng::new(), Instant::now());
        let (verb, encoding) = plan.begin(Instant::now());
        let (labels, fields) = (scope.labels.clone(), scope.fields.clone());
        Self { source, request: Request { resource, namespace, labels, fields, encoding, verb }, kind, plan, sink }
    }

    pub(crate) async fn run(mut self) {
        loop {
            (self.request.verb, self.request.encoding) = self.plan.begin(Instant::now());
            let outcome = match self.request.verb {
                Verb::List { limit, .. } => match self.list(limit).await {
                    Ok(()) => continue,
                    failed => failed,
                },
                Verb::StreamList { timeout } => self.watch(Phase::Listing, timeout).await,
                Verb::Watch { timeout, .. } => self.watch(Phase::Unproven, timeout).await,
            };
            let Request { resource, namespace, verb, .. } = self.request.clone();
            tracing::debug!(%resource, ?verb, ?outcome, "request ended");
            self.sink.flush();
            self.sink.discard_list();
            let verdict = self.plan.ended(outcome.err(), Instant::now());
            if let Some((verb, cause)) = verdict.failure {
                self.sink.failed(Failure { verb, resource, namespace, cause });
            }
            sleep(verdict.delay).await;
        }
    }

    async fn open(&mut self) -> Result<Response> {
        let opened = answer(self.source.open(self.request.clone())).await.flatten();
        opened.inspect_err(|_| self.plan.never_opened(Instant::now()))
    }

    async fn list(&mut self, limit: Option<u32>) -> Result<()> {
        loop {
            let mut response = self.open().await?;
            let mut decoder = ListDecoder::new(&self.kind, response.encoding);
            while let Some(chunk) = answer(response.body.next()).await? {
                decoder.push(&chunk?);
                while let Some(item) = decoder.next_item()? {
                    self.sink.listed(&receive(&self.kind, item)?);
                }
            }
            let end = decoder.finish()?;
            if end.continue_token.is_empty() {
                return self.commit_list(&end.resource_version);
            }
            let next = Verb::List { limit, continue_token: Some(end.continue_token) };
            if std::mem::replace(&mut self.request.verb, next) == self.request.verb {
                return Err(SourceError::Protocol("the server sent the same continue token again".into()));
            }
        }
    }

    fn commit_list(&mut self, version: &str) -> Result<()> {
        self.sink.commit_list();
        self.plan.listed(watchable(version)?, Instant::now());
        Ok(())
    }

    async fn watch(&mut self, mut phase: Phase, server_timeout: Duration) -> Result<()> {
        let mut response = self.open().await?;
        let mut decoder = WatchDecoder::new(&self.kind, response.encoding);
        let opened = Instant::now();
        loop {
            let (since, patience) = match phase {
                Phase::Listing => (Instant::now(), STREAM_DEADLINE),
                Phase::Unproven => (opened, SHORTEST_WATCH),
                Phase::Live => (opened, server_timeout + WATCH_GRACE),
            };
            match timeout_at(since + patience, response.body.next()).await {
                Ok(Some(chunk)) => decoder.push(&chunk?),
                Ok(None) => return decoder.finish().map_err(|cut| SourceError::Connection(cut.to_string())),
                Err(_) if phase == Phase::Unproven => self.prove(&mut phase),
                Err(_) => return Err(SourceError::Timeout(patience)),
            }
            while let Some(frame) = decoder.next_frame()? {
                self.handle(frame, &mut phase)?;
            }
            self.sink.flush();
        }
    }

    fn handle(&mut self, Frame { event_type, object }: Frame<'_>, phase: &mut Phase) -> Result<()> {
        match (event_type, *phase) {
            (EventType::Error, _) => return Err(SourceError::from_status_object(object)),
            (EventType::Added, Phase::Listing) => self.sink.listed(&receive(&self.kind, object)?),
            (EventType::Bookmark, Phase::Listing) => {
                let bookmark = Bookmark::read(&self.kind, object)?;
                if bookmark.annotations.get("k8s.io/initial-events-end").is_some_and(|value| value == "true") {
                    self.commit_list(&bookmark.resource_version)?;
                    *phase = Phase::Live;
                }
            }
            (_, Phase::Listing) => {
                return Err(SourceError::Protocol("a change came before the end of the list".into()));
            }
            (EventType::Bookmark, _) => {
                self.plan.advanced(watchable(&Bookmark::read(&self.kind, object)?.resource_version)?)
            }
            (EventType::Added | EventType::Modified | EventType::Deleted, _) => {
                let item = receive(&self.kind, object)?;
                self.plan.advanced(watchable(&item.metadata.resource_version)?);
                if event_type == EventType::Deleted { self.sink.deleted(&item) } else { self.sink.changed(&item) }
            }
        }
        self.prove(phase);
        Ok(())
    }

    fn prove(&mut self, phase: &mut Phase) {
        if *phase == Phase::Unproven {
            *phase = Phase::Live;
            self.sink.live();
        }
    }
}

async fn answer<T>(future: impl Future<Output = T>) -> Result<T> {
    timeout(ANSWER_DEADLINE, future).await.map_err(|_| SourceError::Timeout(ANSWER_DEADLINE))
}

fn receive<'a>(kind: &Kind, object: RawObject<'a>) -> Result<Received<'a>> {
    let metadata = kind.scan(object).inspect_err(|error| {
        if object.encoding == Encoding::Protobuf && error.needs_json() {
            tracing::info!(%kind, %error, "switching to JSON, so that no field is lost");
        }
    })?;
    if metadata.name.is_empty() {
        return Err(SourceError::Protocol("the server sent an object with no name".into()));
    }
    Ok(Received { object, metadata })
}

/// A watch from no version would begin afresh, and miss the deletions in between.
fn watchable(version: &str) -> Result<&str> {
    match version {
        "" => Err(SourceError::Protocol("the server sent no resourceVersion to watch from".into())),
        _ => Ok(version),
    }
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Bookmark {
    resource_version: String,
    annotations: BTreeMap<String, String>,
}

impl Bookmark {
    fn read(kind: &Kind, object: RawObject<'_>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Marked {
            metadata: Bookmark,
        }
        Ok(kind.decode::<Marked>(object, ManagedFields::Skip)?.metadata)
    }
}
