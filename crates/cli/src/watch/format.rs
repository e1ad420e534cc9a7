//! Turns events into output. The JSON form is the one that scripts rely on.

use anyhow::ensure;
use kube_lookout::cache::DecodeError;
use kube_lookout::{Event, Object};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::deep::{Deep, on_large_stack};
use super::text::{Table, diff};

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub(super) enum Format {
    /// A row for each event, naming what changed
    Table,
    /// The old and new value of each changed field, with Secret values masked
    Diff,
    /// A line of JSON for each event
    Json,
    /// A YAML document for each event
    Yaml,
    /// Only SYNCED, STALE and LIVE, as JSON
    None,
}

/// An event as it is printed.
#[derive(Serialize)]
#[serde(tag = "type", rename_all = "UPPERCASE", rename_all_fields = "camelCase")]
pub(super) enum Record {
    Added { object: Value },
    Modified { object: Value, old: Value },
    Deleted { object: Value, final_state_unknown: bool },
    Synced { count: usize },
    Stale { reason: String },
    Live,
}

#[derive(Clone, Copy)]
pub(super) struct Origin<'a> {
    /// `None` if only one is watched.
    pub(super) cluster: Option<&'a str>,
    pub(super) show_kinds: bool,
}

#[derive(Serialize)]
struct Line<'a> {
    #[serde(flatten)]
    record: &'a Record,
    #[serde(skip_serializing_if = "Option::is_none")]
    cluster: Option<&'a str>,
}

pub(super) struct Printer {
    format: Format,
    show_managed_fields: bool,
    table: Table,
    unprinted: usize,
}

impl Printer {
    pub(super) fn new(format: Format, show_managed_fields: bool, show_clusters: bool) -> Self {
        Self { format, show_managed_fields, table: Table::new(show_clusters), unprinted: 0 }
    }

    /// One object that cannot be printed does not end the watch.
    pub(super) fn render(&mut self, origin: Origin<'_>, event: &Event<Value>) -> String {
        let rendered = self.try_render::<Value>(origin, event);
        rendered.or_else(|_| on_large_stack(|| self.try_render::<Deep>(origin, event))).unwrap_or_else(|error| {
            tracing::error!("an event is left out: {error}");
            self.unprinted += 1;
            String::new()
        })
    }

    pub(super) fn finish(self) -> anyhow::Result<()> {
        ensure!(self.unprinted == 0, "{} events could not be printed", self.unprinted);
        Ok(())
    }

    fn try_render<V: DeserializeOwned + Into<Value>>(
        &mut self,
        origin: Origin<'_>,
        event: &Event<Value>,
    ) -> anyhow::Result<String> {
        let subject = event.objects().last();
        if self.format == Format::None && subject.is_some() {
            return Ok(String::new());
        }
        let Some(record) = self.record::<V>(event)? else { return Ok(String::new()) };
        let line = Line { record: &record, cluster: origin.cluster };
        Ok(match self.format {
            Format::Json | Format::None => serde_json::to_string(&line)? + "\n",
            Format::Yaml => format!("---\n{}", crate::yaml::to_string(&serde_json::to_value(&line)?)),
            Format::Table => self.table.row(origin, &record, subject),
            Format::Diff => diff(origin, &record, subject),
        })
    }

    fn record<V: DeserializeOwned + Into<Value>>(&self, event: &Event<Value>) -> Result<Option<Record>, DecodeError> {
        let decode = |object: &Object<Value>| {
            if self.show_managed_fields { object.view_with_managed_fields() } else { object.view() }.map(V::into)
        };
        // The text forms show no more than the header of an object that came or went.
        let whole =
            |object| if matches!(self.format, Format::Table | Format::Diff) { Ok(Value::Null) } else { decode(object) };
        Ok(Some(match *event {
            Event::Added(ref object) => Record::Added { object: whole(object)? },
            Event::Updated { ref old, ref new } => Record::Modified { object: decode(new)?, old: decode(old)? },
            Event::Deleted { ref object, final_state_unknown, .. } => {
                Record::Deleted { object: whole(object)?, final_state_unknown }
            }
            Event::Synced { count } => Record::Synced { count },
            Event::Stale(ref failure) => Record::Stale { reason: failure.to_string() },
            Event::Live => Record::Live,
            _ => return Ok(None),
        }))
    }
}
