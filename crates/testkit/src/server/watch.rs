//! Watches, with bookmarks and streaming lists.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, stream};
use http::Response;
use serde_json::json;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep_until};

use super::ApiServer;
use super::call::Call;
use super::checks::Errors;
use super::failure::{Failure, Result};
use super::read::render;
use super::reply::Reply;
use super::resource::Resource;
use super::selection::Selection;
use super::store::{Record, Stored};

const DEFAULT_TIMEOUT_SECONDS: u32 = 1800;
const BOOKMARK_INTERVAL: Duration = Duration::from_secs(60);
/// How long before the timeout the last bookmark is sent.
const LAST_BOOKMARK_LEAD: Duration = Duration::from_secs(2);

struct Watch {
    server: ApiServer,
    resource: Arc<Resource>,
    selection: Selection,
    is_metadata_only: bool,
    /// What comes before the live changes.
    backlog: VecDeque<Item>,
    changes: mpsc::Receiver<Arc<Record>>,
    /// Changes up to this revision are not sent.
    start: u64,
    next_bookmark: Option<Instant>,
    deadline: Instant,
}

enum Item {
    Initial(Arc<Stored>),
    EndOfInitialEvents,
    Change(Arc<Record>),
    Bookmark(u64),
}

impl Call<'_> {
    pub(super) fn watch(&self) -> Result<Response<Reply>> {
        self.check_watch_options()?;
        let selection = Selection::parse(self.info, &self.resource)?;
        let asked = self.info.number::<u64>("resourceVersion")?.filter(|asked| *asked > 0);
        let seconds = self.info.number::<u32>("timeoutSeconds")?.filter(|seconds| *seconds > 0);
        let has_bookmarks = self.info.flag("allowWatchBookmarks") == Some(true);
        let initial_events = self.info.flag("sendInitialEvents");

        let store = &mut self.server.state().store;
        let collection = self.collection();
        let mut backlog = VecDeque::new();
        let start = match asked.filter(|_| initial_events != Some(true)) {
            Some(asked) if asked < store.oldest_revision() => {
                let message = format!("too old resource version: {asked} ({})", store.oldest_revision());
                let lines = stream::iter([error_line(&Failure::expired(message))]);
                return Ok(Reply::Events(lines.boxed()).with_code(200));
            }
            Some(asked) => asked,
            None => self.revision_to_read(store)?,
        };
        if initial_events.unwrap_or(asked.is_none()) {
            backlog.extend(store.snapshot(&collection, start).into_values().map(Item::Initial));
            backlog.extend((initial_events.is_some() && has_bookmarks).then_some(Item::EndOfInitialEvents));
        }
        backlog.extend(store.changes_after(&collection, start).cloned().map(Item::Change));

        let mut watch = Watch {
            server: self.server.clone(),
            resource: self.resource.clone(),
            selection,
            is_metadata_only: self.is_metadata_only,
            backlog,
            changes: store.follow(collection),
            start,
            next_bookmark: None,
            deadline: Instant::now() + Duration::from_secs(seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).into()),
        };
        if has_bookmarks {
            watch.schedule_bookmark();
        }
        let lines = stream::unfold(Some(watch), async |watch| {
            let mut watch = watch?;
            Some(match watch.next_line().await? {
                Ok(line) => (line, Some(watch)),
                Err(failure) => (error_line(&failure), None),
            })
        });
        Ok(Reply::Events(lines.fuse().boxed()).with_code(200))
    }

    fn check_watch_options(&self) -> Result<()> {
        const MATCH: &str = "resourceVersionMatch";
        let mut errors = Errors::default();
        match (self.info.flag("sendInitialEvents"), self.info.parameter(MATCH)) {
            (Some(_), "NotOlderThan") | (None, "") => {}
            (Some(_), _) => {
                errors.forbidden(MATCH, "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan");
            }
            (None, _) => {
                errors.forbidden(
                    MATCH,
                    "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
                );
            }
        }
        errors.of_options("ListOptions")
    }
}

impl Watch {
    async fn next_line(&mut self) -> Option<Result<Bytes>> {
        loop {
            let item = self.next_item().await?;
            if let Some(line) = self.line_for(item).await.transpose() {
                return Some(line);
            }
        }
    }

    async fn next_item(&mut self) -> Option<Item> {
        if let Some(item) = self.backlog.pop_front() {
            return Some(item);
        }
        if Instant::now() >= self.deadline {
            return None;
        }
        tokio::select! {
            biased;
            record = self.changes.recv() => return record.map(Item::Change),
            () = sleep_until(self.next_bookmark.unwrap_or(self.deadline)) => {}
        }
        self.next_bookmark?;
        // Every change up to this revision is in the queue by now, so a bookmark is true if the queue is empty.
        let revision = self.server.revision();
        if let Ok(record) = self.changes.try_recv() {
            return Some(Item::Change(record));
        }
        self.schedule_bookmark();
        Some(Item::Bookmark(revision))
    }

    fn schedule_bookmark(&mut self) {
        let now = Instant::now();
        let last = self.deadline.checked_sub(LAST_BOOKMARK_LEAD).filter(|last| *last > now);
        self.next_bookmark = last.map(|last| last.min(now + BOOKMARK_INTERVAL));
    }

    async fn line_for(&self, item: Item) -> Result<Option<Bytes>> {
        let (event, object) = match item {
            Item::Initial(stored) => ("ADDED", self.selected(Some(&stored)).await?),
            Item::EndOfInitialEvents => ("BOOKMARK", Some(self.bookmark(self.start, true))),
            Item::Bookmark(revision) => ("BOOKMARK", (revision >= self.start).then(|| self.bookmark(revision, false))),
            Item::Change(record) if record.revision <= self.start => return Ok(None),
            Item::Change(record) => {
                match (self.selected(record.before.as_ref()).await?, self.selected(record.after.as_ref()).await?) {
                    (None, after) => ("ADDED", after),
                    (Some(_), Some(after)) => ("MODIFIED", Some(after)),
                    (Some(last), None) => {
                        ("DELETED", Some(Stored::at_revision((*last.value).clone(), record.revision)))
                    }
                }
            }
        };
        Ok(object.map(|object| line(event, &render(&object, self.is_metadata_only))))
    }

    /// The object at the version of the watch, if the selectors match it.
    async fn selected(&self, stored: Option<&Arc<Stored>>) -> Result<Option<Arc<Stored>>> {
        let Some(stored) = stored.filter(|stored| self.selection.may_match(&stored.value)) else { return Ok(None) };
        let object = self.server.present(&self.resource, stored.clone()).await?;
        Ok(self.selection.matches(&object.value).then_some(object))
    }

    fn bookmark(&self, revision: u64, ends_initial_events: bool) -> Arc<Stored> {
        let mut object = json!({"kind": self.resource.kind, "apiVersion": self.resource.api_version, "metadata": {}});
        if ends_initial_events {
            object["metadata"]["annotations"] = json!({"k8s.io/initial-events-end": "true"});
        }
        Stored::at_revision(object, revision)
    }
}

fn line(event: &str, object: &[u8]) -> Bytes {
    [br#"{"type":""#, event.as_bytes(), br#"","object":"#, object, b"}\n"].concat().into()
}

fn error_line(failure: &Failure) -> Bytes {
    line("ERROR", failure.to_status().to_string().as_bytes())
}
