//! Makes the requests that the plan asks for, and feeds their objects to the sink.

use std::sync::Arc;
use std::time::Duration;

use futures::{FutureExt, StreamExt};
use kube_lookout_wire::{EventType, Frame, RawObject, WatchDecoder};
use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::intake::Intake;
use super::pages::{ANSWER_DEADLINE, read_list, read_page, within};
use super::plan::{CATCH_UP_WATCH, Plan, SHORTEST_WATCH, Task};
use super::{Failure, Sink, history};
use crate::selector::LabelSelector;
use crate::source::{Request, Source, SourceError, Verb};
use crate::{ResourceType, Scope};

/// With no watch open, a cache is stale once it has waited this long for an answer.
const SLOW_ANSWER: Duration = Duration::from_secs(5);
/// For each next object of a streaming list. Some servers never send the bookmark that ends it.
const STREAM_DEADLINE: Duration = Duration::from_secs(15);
/// Nor may a trickle of new objects keep such a list going. This is about 30 KB/s.
const TIME_EARNED_BY_A_BYTE: Duration = Duration::from_micros(32);
/// How long after its time-out the server may take to end a watch.
const WATCH_GRACE: Duration = Duration::from_secs(10);

type Result<T> = std::result::Result<T, SourceError>;

pub(crate) struct Reflector<S> {
    source: Arc<dyn Source>,
    /// Each request is this one with another verb and encoding.
    request: Request,
    intake: Intake,
    plan: Plan,
    sink: S,
    /// Whether the sink holds a list.
    is_filled: bool,
    list_began: Instant,
}

/// How far an open watch has come.
#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Listing,
    /// Resumed, but the server may yet answer that it cannot.
    Unproven,
    CatchingUp,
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
        let Scope { labels, fields, metadata_only, transform, .. } = scope;
        let intake = Intake::new(resource.wire_kind(*metadata_only), transform.clone());
        let request = Request {
            resource,
            namespace,
            labels: labels.clone(),
            fields: fields.clone(),
            metadata_only: *metadata_only,
            encoding: intake.kind.best_encoding(),
            verb: Verb::List { limit: Some(1), continue_token: None },
        };
        let plan = Plan::new(request.encoding, fastrand::Rng::new(), Instant::now());
        Self { source, request, intake, plan, sink, is_filled: false, list_began: Instant::now() }
    }

    pub(crate) async fn run(mut self) {
        loop {
            if self.is_at_barrier() && self.plan.relist() {
                self.sink.relisting();
            }
            let task;
            (task, self.request.encoding) = self.plan.begin(Instant::now());
            if matches!(task, Task::StreamList { .. } | Task::List { .. }) {
                self.list_began = Instant::now();
            }
            let outcome = match task.clone() {
                Task::StreamList { timeout } => self.watch(Verb::StreamList { timeout }, Phase::Listing, timeout).await,
                Task::List { limit } => self.list(limit).await,
                Task::Check { version } => self.check(&version).await,
                Task::Watch { after, timeout } => {
                    self.watch(Verb::Watch { after, timeout }, Phase::Unproven, timeout).await
                }
                Task::CatchUp { after } => {
                    self.watch(Verb::Watch { after, timeout: CATCH_UP_WATCH }, Phase::CatchingUp, CATCH_UP_WATCH).await
                }
            };
            tracing::debug!(resource = %self.request.resource, ?task, ?outcome, "request ended");
            let is_watching = self.plan.is_watching();
            if outcome.is_ok()
                && (matches!(task, Task::List { .. } | Task::Check { .. }) || is_watching && self.is_at_barrier())
            {
                continue;
            }
            self.sink.flush();
            self.sink.discard_list();
            let verdict = self.plan.ended(outcome.err(), Instant::now());
            if let Some((verb, cause)) = verdict.failure {
                let is_absent = matches!(task, Task::List { .. }) && cause.code() == Some(404);
                self.report(verb, cause);
                if is_absent {
                    self.empty_if_uninstalled().await;
                }
            }
            sleep(verdict.delay).await;
        }
    }

    fn is_at_barrier(&self) -> bool {
        // Tokio's budget could otherwise make a future that is ready look pending.
        tokio::task::unconstrained(self.sink.barrier_after(self.list_began)).now_or_never().is_some()
    }

    fn report(&mut self, verb: &'static str, cause: SourceError) {
        let Request { resource, namespace, .. } = self.request.clone();
        self.sink.failed(Failure { verb, resource, namespace, cause });
    }

    async fn empty_if_uninstalled(&mut self) {
        if self.is_filled
            && timeout(ANSWER_DEADLINE, self.source.is_uninstalled(&self.request.resource)).await == Ok(true)
        {
            self.sink.clear();
            self.is_filled = false;
        }
    }

    /// Waits for an answer that should be quick, and meanwhile tells the sink if it is not.
    async fn promptly<T>(&mut self, verb: &'static str, answer: impl Future<Output = Result<T>>) -> Result<T> {
        let mut answer = std::pin::pin!(within(ANSWER_DEADLINE, answer));
        match timeout(SLOW_ANSWER, &mut answer).await {
            Ok(answered) => return answered?,
            Err(_) if self.sink.is_read() => self.report(verb, SourceError::Timeout(SLOW_ANSWER)),
            Err(_) => {}
        }
        answer.await?
    }

    async fn list(&mut self, limit: Option<u32>) -> Result<()> {
        let take = |item: RawObject<'_>| self.intake.receive(item).map(|item| self.sink.listed(&item));
        let version = read_list(&*self.source, &self.request, limit, take).await?;
        self.commit_list(&version)
    }

    fn commit_list(&mut self, version: &str) -> Result<()> {
        self.sink.commit_list(version, self.list_began);
        self.is_filled = true;
        self.plan.listed(watchable(version)?, Instant::now());
        Ok(())
    }

    /// Lists the metadata of one object. With selectors, an older server would read the whole collection to find it.
    async fn check(&mut self, version: &str) -> Result<()> {
        let scoped = Request { metadata_only: true, ..self.request.clone() };
        let unscoped =
            Request { labels: LabelSelector::default(), fields: scoped.fields.name_terms(), ..scoped.clone() };
        let is_unscoped = unscoped.labels == scoped.labels && unscoped.fields == scoped.fields;
        match self.check_with(unscoped, version, is_unscoped).await {
            // An authorizer may insist on the selectors, as the one for nodes does.
            Err(error) if error.code() == Some(403) && !is_unscoped => self.check_with(scoped, version, true).await,
            outcome => outcome,
        }?;
        self.plan.checked(Instant::now());
        Ok(())
    }

    async fn check_with(&mut self, request: Request, version: &str, is_in_scope: bool) -> Result<()> {
        let (source, kind) = (self.source.clone(), request.resource.wire_kind(true));
        let response = self.promptly("list", source.open(request)).await?;
        let check = |item: RawObject<'_>| history::check_object(&kind.scan(item)?, version, is_in_scope, &self.sink);
        history::check_version(&read_page(response, &kind, check).await?.resource_version, version)
    }

    async fn watch(&mut self, verb: Verb, mut phase: Phase, server_timeout: Duration) -> Result<()> {
        let (source, request) = (self.source.clone(), Request { verb, ..self.request.clone() });
        let opened = self.promptly("watch", source.open(request)).await;
        self.plan.answered(opened.as_ref().is_ok_and(|response| response.is_pinged), Instant::now());
        let (mut response, opened) = (opened?, Instant::now());
        let mut decoder = WatchDecoder::new(&self.intake.kind, response.encoding);
        let mut list_wanted = std::pin::pin!(self.sink.list_wanted_since(self.list_began));
        let mut barrier = self.sink.barrier_after(self.list_began);
        let (mut last_progress, mut batching) = (opened, response.read_in_batches());
        loop {
            batching.take_if(|_| phase != Phase::Listing);
            let (since, patience) = match phase {
                Phase::Listing => (last_progress, STREAM_DEADLINE),
                Phase::Unproven => (opened, SHORTEST_WATCH),
                Phase::CatchingUp => (opened, server_timeout),
                Phase::Live => (opened, server_timeout + WATCH_GRACE),
            };
            let next = tokio::select! {
                biased;
                () = &mut barrier, if phase != Phase::Listing => return Ok(()),
                next = timeout_at(since + patience, response.body.next()) => next,
                () = &mut list_wanted, if phase == Phase::Live => {
                    return Err(SourceError::Protocol("a write has not come back through the watch".into()));
                }
            };
            match next {
                Ok(Some(chunk)) => {
                    let chunk = chunk?;
                    if phase == Phase::Listing {
                        let earned = TIME_EARNED_BY_A_BYTE * chunk.len().try_into().unwrap_or(u32::MAX);
                        last_progress = Instant::now().min(last_progress + earned);
                    }
                    decoder.push(&chunk);
                }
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

    fn handle(&mut self, Frame { event_type, object, .. }: Frame<'_>, phase: &mut Phase) -> Result<()> {
        match (event_type, *phase) {
            (EventType::Error, _) => return Err(SourceError::from_status_object(object)),
            (EventType::Added, Phase::Listing) => self.sink.listed(&self.intake.receive(object)?),
            (EventType::Bookmark, Phase::Listing) => {
                let bookmark = self.intake.bookmark(object)?;
                if bookmark.ends_list() {
                    self.commit_list(&bookmark.resource_version)?;
                    *phase = Phase::Unproven;
                }
            }
            (_, Phase::Listing) => {
                return Err(SourceError::Protocol("a change came before the end of the list".into()));
            }
            (EventType::Bookmark, _) => self.plan.advanced(watchable(&self.intake.bookmark(object)?.resource_version)?),
            (EventType::Added | EventType::Modified | EventType::Deleted, _) => {
                let item = self.intake.receive(object)?;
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

/// A watch from no version would begin afresh, and miss the deletions in between.
fn watchable(version: &str) -> Result<&str> {
    match version {
        "" => Err(SourceError::Protocol("the server sent no resourceVersion to watch from".into())),
        _ => Ok(version),
    }
}
