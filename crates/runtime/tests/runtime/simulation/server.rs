//! A collection with a history, served as JSON, that fails at random.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::channel::mpsc::{UnboundedSender, unbounded};
use futures::future::{BoxFuture, pending, ready};
use futures::{FutureExt, StreamExt, stream};
use kube_lookout::ObjectKey;
use kube_lookout::source::{Encoding, Request, Response, Source, SourceError, Verb};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::mirror::{Contents, key_of};

const PAGE: usize = 2;

type Chunk = Result<Bytes, SourceError>;

#[derive(Clone)]
pub(super) struct Server(pub(super) Arc<Mutex<State>>);

pub(super) struct State {
    pub(super) random: fastrand::Rng,
    /// The first event has version 2.
    pub(super) history: Vec<(&'static str, Value)>,
    /// Versions before this are forgotten.
    pub(super) compacted: usize,
    /// Out of a hundred requests.
    pub(super) fault_rate: u8,
    pub(super) is_down: bool,
    can_stream: bool,
    watches: Vec<Watch>,
    /// Counts restores, which void continue tokens.
    era: u32,
}

struct Watch {
    namespace: Option<String>,
    /// The server stays silent about a version that it has not reached.
    after: usize,
    sender: UnboundedSender<Chunk>,
}

impl Server {
    pub(super) fn new(mut random: fastrand::Rng) -> Self {
        let (fault_rate, can_stream) = (random.u8(..50), random.bool());
        let (history, watches) = Default::default();
        Self(Arc::new(Mutex::new(State {
            random,
            history,
            compacted: 0,
            fault_rate,
            is_down: false,
            can_stream,
            watches,
            era: 0,
        })))
    }
}

impl State {
    pub(super) fn version(&self) -> usize {
        self.history.len() + 1
    }

    pub(super) fn contents_at(&self, version: usize) -> Contents {
        let mut objects = BTreeMap::new();
        for (event_type, object) in &self.history[..version - 1] {
            if *event_type == "DELETED" {
                objects.remove(&key_of(object))
            } else {
                objects.insert(key_of(object), object.clone())
            };
        }
        objects
    }

    pub(super) fn write(&mut self, key: &ObjectKey, deletes: bool) {
        let existing = self.contents_at(self.version()).remove(key);
        let event_type = existing.as_ref().map_or("ADDED", |_| if deletes { "DELETED" } else { "MODIFIED" });
        let uid =
            existing.map_or_else(|| json!(self.random.u64(..).to_string()), |object| object["metadata"]["uid"].clone());
        let version = self.version() + 1;
        let metadata = json!({
            "namespace": key.namespace(), "name": key.name(), "generateName": "sibling-", "uid": uid,
            "resourceVersion": version.to_string(), "labels": {"colour": self.random.u8(..2).to_string()},
        });
        let object =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {"n": self.random.u64(..)}});
        self.watches.iter().filter(|watch| watch.after < version).for_each(|watch| watch.send(event_type, &object));
        self.history.push((event_type, object));
    }

    /// Does something to one open watch.
    pub(super) fn disturb(&mut self) {
        let Some(position) = self.random.choice(0..self.watches.len()) else { return };
        let version = self.version();
        match self.random.u8(..5) {
            0 if self.watches[position].after <= version => self.watches[position].bookmark(version, false),
            1 => self.watches.swap_remove(position).cut(),
            2 => self.watches.swap_remove(position).error(410),
            3 => _ = self.watches.swap_remove(position).sender.unbounded_send(Ok("{\"type\":\"ADDED\",\"obj".into())),
            _ => self.watches.swap_remove(position).freeze(),
        }
    }

    pub(super) fn restore(&mut self, version: usize) {
        self.history.truncate(version - 1);
        (self.compacted, self.era) = (self.compacted.min(version), self.era + 1);
        self.watches.drain(..).for_each(Watch::cut);
    }

    fn list(&self, namespace: Option<&str>, limit: Option<u32>, token: Option<&str>) -> Result<Value, SourceError> {
        let (era, version, skip) =
            token.map_or((self.era, self.version(), 0), |token| serde_json::from_str(token).unwrap());
        if era != self.era || version < self.compacted {
            return Err(SourceError::status(410, "the token has expired"));
        }
        let mut items = self.items_at(version, namespace).split_off(skip);
        let rest = items.split_off(limit.map_or(usize::MAX, |limit| PAGE.min(limit as usize)).min(items.len()));
        let token = (!rest.is_empty()).then(|| json!([era, version, skip + items.len()]).to_string());
        Ok(json!({"metadata": {"resourceVersion": version.to_string(), "continue": token}, "items": items}))
    }

    fn items_at(&self, version: usize, namespace: Option<&str>) -> Vec<Value> {
        let objects = self.contents_at(version).into_iter();
        objects
            .filter(|(key, _)| namespace.is_none_or(|wanted| wanted == key.namespace()))
            .map(|(_, item)| item)
            .collect()
    }

    /// `after` is `None` for a streaming list.
    fn watch(
        &mut self,
        namespace: Option<String>,
        after: Option<usize>,
        timeout: Duration,
        is_cut_short: bool,
    ) -> Response {
        let (sender, chunks) = unbounded();
        let watch = Watch { namespace, after: after.unwrap_or(self.version()), sender };
        let body = chunks.take_until(tokio::time::sleep(timeout)).then(|chunk: Chunk| async {
            if chunk.as_ref().is_ok_and(Bytes::is_empty) { pending().await } else { chunk }
        });
        let response = Response::new(Encoding::Json, body);
        match after {
            None if !self.can_stream => watch.error(500),
            Some(after) if after < self.compacted => watch.error(410),
            Some(after) => {
                self.history.iter().skip(after - 1).for_each(|(event_type, object)| watch.send(event_type, object));
                self.watches.push(watch);
            }
            None => {
                let mut items = self.items_at(self.version(), watch.namespace.as_deref());
                self.random.shuffle(&mut items);
                items.iter().skip(is_cut_short.into()).for_each(|item| watch.send("ADDED", item));
                if !is_cut_short {
                    watch.bookmark(self.version(), true);
                }
                self.watches.push(watch);
            }
        }
        response
    }
}

impl Watch {
    fn send(&self, event_type: &str, object: &Value) {
        let namespace = object["metadata"]["namespace"].as_str();
        if namespace.is_none() || self.namespace.as_deref().is_none_or(|watched| Some(watched) == namespace) {
            let mut frame = Bytes::from(json!({"type": event_type, "object": object}).to_string());
            _ = self.sender.unbounded_send(Ok(frame.split_to(frame.len() / 2)));
            _ = self.sender.unbounded_send(Ok(frame));
        }
    }

    fn bookmark(&self, version: usize, ends_list: bool) {
        let annotations = json!({"k8s.io/initial-events-end": ends_list.to_string()});
        self.send(
            "BOOKMARK",
            &json!({"metadata": {"resourceVersion": version.to_string(), "annotations": annotations}}),
        );
    }

    fn error(self, code: u16) {
        self.send("ERROR", &json!({"kind": "Status", "code": code}));
    }

    fn cut(self) {
        _ = self.sender.unbounded_send(Err(SourceError::Connection("cut".into())));
    }

    /// An empty chunk stops the body for good.
    fn freeze(self) {
        _ = self.sender.unbounded_send(Ok(Bytes::new()));
    }
}

impl Source for Server {
    fn open(&self, Request { namespace, verb, .. }: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        let mut state = self.0.lock();
        let fault = (state.random.u8(..100) < state.fault_rate).then(|| state.random.usize(..10));
        let response = match (fault, verb) {
            _ if state.is_down => Err(SourceError::Connection("refused".into())),
            (Some(0), _) => return pending().boxed(),
            (Some(code @ 1..8), _) => {
                Err(SourceError::status([403, 404, 410, 429, 500, 503, 504][code - 1], "injected"))
            }
            (_, Verb::List { limit, continue_token }) => {
                state.list(namespace.as_deref(), limit, continue_token.as_deref()).map(|list| {
                    let mut body = Bytes::from(list.to_string());
                    body.truncate(fault.map_or(usize::MAX, |_| state.random.usize(..body.len())));
                    Response::new(Encoding::Json, stream::iter([Ok(body)]))
                })
            }
            (_, Verb::StreamList { timeout }) => Ok(state.watch(namespace, None, timeout, fault.is_some())),
            (_, Verb::Watch { after, timeout }) => Ok(state.watch(namespace, after.parse().ok(), timeout, false)),
        };
        ready(response).boxed()
    }
}
