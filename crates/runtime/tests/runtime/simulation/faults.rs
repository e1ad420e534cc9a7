//! The way from an informer to the in-memory API server, which fails at random.

use std::collections::BTreeSet;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, pending};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use kube_lookout::source::{Encoding, Request, Response, Source, SourceError, Verb};
use parking_lot::Mutex;
use serde_json::json;
use tokio::sync::oneshot;

use crate::served::Server;

const PAGE: u32 = 2;

type Chunks = BoxStream<'static, Result<Bytes, SourceError>>;

#[derive(Clone)]
pub(super) struct Faults(pub(super) Arc<Mutex<State>>);

pub(super) struct State {
    pub(super) server: Server,
    /// Out of a hundred requests.
    pub(super) fault_rate: u8,
    pub(super) is_down: bool,
    random: fastrand::Rng,
    can_stream: bool,
    /// Each gives an open watch the chunks that take the place of the rest of it.
    watches: Vec<oneshot::Sender<Chunks>>,
    /// The namespaces whose lists began on this server. A restore voids the continue tokens of the others.
    lists: BTreeSet<Option<String>>,
}

impl Faults {
    pub(super) fn new(server: Server, mut random: fastrand::Rng) -> Self {
        Self(Arc::new(Mutex::new(State {
            server,
            fault_rate: random.u8(..50),
            is_down: false,
            can_stream: random.bool(),
            random,
            watches: Vec::new(),
            lists: BTreeSet::new(),
        })))
    }

    async fn answer(&self, mut request: Request) -> Result<Chunks, SourceError> {
        let (server, mut random, can_stream, fault) = {
            let mut state = self.0.lock();
            if state.is_down {
                return Err(SourceError::Connection("refused".into()));
            }
            let fault = (state.random.u8(..100) < state.fault_rate).then(|| state.random.usize(..10));
            (state.server.clone(), state.random.fork(), state.can_stream, fault)
        };
        match fault {
            Some(0) => return pending().await,
            Some(code @ 1..8) => {
                return Err(SourceError::status([403, 404, 410, 429, 500, 503, 504][code - 1], "injected"));
            }
            _ => {}
        }
        let is_cut_short = fault.is_some();
        let lines = match &mut request.verb {
            Verb::List { limit, continue_token } => {
                *limit = limit.map(|limit| limit.min(PAGE));
                let is_continued = continue_token.is_some();
                if self.0.lock().lists.insert(request.namespace.clone()) && is_continued {
                    return Err(SourceError::status(410, "the token has expired"));
                }
                let mut body = server.open(request).await?.try_collect::<Vec<_>>().await?.concat();
                body.truncate(if is_cut_short { random.usize(..body.len()) } else { usize::MAX });
                return Ok(chunk(body));
            }
            Verb::StreamList { .. } if !can_stream => return Ok(error_event(500)),
            Verb::StreamList { .. } => shuffle_initial_events(server.open(request).await?, is_cut_short, random).await,
            Verb::Watch { .. } => server.open(request).await?.boxed(),
        };
        let halves = lines.map_ok(|mut line| stream::iter([line.split_to(line.len() / 2), line]).map(Ok)).try_flatten();
        Ok(self.0.lock().interruptible(halves.boxed()))
    }
}

impl State {
    /// Does something to one open watch.
    pub(super) fn disturb(&mut self) {
        self.watches.retain(|watch| !watch.is_closed());
        let Some(position) = self.random.choice(0..self.watches.len()) else { return };
        _ = self.watches.swap_remove(position).send(match self.random.u8(..4) {
            0 => cut(),
            1 => error_event(410),
            2 => chunk(r#"{"type":"ADDED","obj"#),
            _ => stream::pending().boxed(),
        });
    }

    /// Another server answers from now on, and every connection breaks.
    pub(super) fn replace_server(&mut self, server: Server) {
        self.server = server;
        self.lists.clear();
        self.watches.drain(..).for_each(|watch| _ = watch.send(cut()));
    }

    fn interruptible(&mut self, mut body: Chunks) -> Chunks {
        let (sender, interruption) = oneshot::channel();
        self.watches.push(sender);
        let mut interruption = interruption.fuse();
        let chunks = stream::poll_fn(move |context| {
            let next = body.poll_next_unpin(context);
            match next.is_pending().then(|| interruption.poll_unpin(context)) {
                Some(std::task::Poll::Ready(Ok(rest))) => body = rest,
                _ => return next,
            }
            body.poll_next_unpin(context)
        });
        chunks.boxed()
    }
}

impl Source for Faults {
    fn open(&self, request: Request) -> BoxFuture<'_, Result<Response, SourceError>> {
        self.answer(request).map(|chunks| Ok(Response::new(Encoding::Json, chunks?))).boxed()
    }
}

/// One that is cut short lacks an object, and the bookmark that would end it.
async fn shuffle_initial_events(mut response: Response, is_cut_short: bool, mut random: fastrand::Rng) -> Chunks {
    let mut lines = Vec::new();
    let end = loop {
        let line = response.next().await.unwrap();
        if !line.as_ref().is_ok_and(|line| line.starts_with(br#"{"type":"ADDED""#)) {
            break line;
        }
        lines.push(line);
    };
    random.shuffle(&mut lines);
    if is_cut_short {
        lines.pop();
    } else {
        lines.push(end);
    }
    stream::iter(lines).chain(response).boxed()
}

fn chunk(bytes: impl Into<Bytes>) -> Chunks {
    stream::iter([Ok(bytes.into())]).boxed()
}

fn error_event(code: u16) -> Chunks {
    chunk(json!({"type": "ERROR", "object": {"kind": "Status", "code": code}}).to_string())
}

fn cut() -> Chunks {
    stream::iter([Err(SourceError::Connection("cut".into()))]).boxed()
}
