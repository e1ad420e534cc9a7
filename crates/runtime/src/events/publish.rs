//! Writes Events to the server, one at a time.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior, interval, sleep};

use super::Losses;
use super::correlator::{Correlator, Occurrence, Series};
use crate::ResourceType;
use crate::cluster::{Address, Outcome, Patch, Precondition, Result, Server, Verb, Write};

const TICK: Duration = Duration::from_secs(1);
const RETRIES: [Duration; 3] = [Duration::from_secs(1), Duration::from_secs(5), Duration::from_secs(15)];
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(60);
/// The server's limits, in bytes.
const LONGEST_NOTE: usize = 1024;
const LONGEST_WORD: usize = 128;

pub(super) enum Message {
    Record(Box<Occurrence>),
    Flush(oneshot::Sender<()>),
}

/// Ends with the last recorder.
pub(super) async fn run(server: Server, mut messages: mpsc::Receiver<Message>, losses: Arc<Losses>) {
    let (mut correlator, mut ticks) = (Correlator::default(), interval(TICK));
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let mut has_series = false;
    loop {
        let (due, flushed) = tokio::select! {
            biased;
            _ = ticks.tick(), if has_series => {
                let due = correlator.take_due(Some(Instant::now()));
                has_series = correlator.has_series();
                (due, None)
            }
            message = messages.recv() => match message {
                None => return,
                Some(Message::Flush(done)) => (correlator.take_due(None), Some(done)),
                Some(Message::Record(occurrence)) => {
                    has_series = true;
                    let new = correlator.observe(*occurrence, Instant::now());
                    losses.spam.fetch_add(new.is_err().into(), Ordering::Relaxed);
                    (Vec::from_iter(new.ok().flatten()), None)
                }
            },
        };
        for series in due {
            // Only ever more rarely, since a missing right would fail every one.
            if let Err(error) = write_with_retries(&server, &series).await
                && !error.is_namespace_terminating()
                && (losses.failed.fetch_add(1, Ordering::Relaxed) + 1).is_power_of_two()
            {
                tracing::warn!(lost = losses.failed.load(Ordering::Relaxed), "{error}");
            }
        }
        flushed.map(|done| done.send(()));
    }
}

async fn write_with_retries(server: &Server, series: &Series) -> Result<()> {
    for delay in RETRIES {
        match write(server, series).await {
            Err(error) if error.is_transient() => sleep(delay.max(error.retry_after().min(LONGEST_RETRY_AFTER))).await,
            outcome => return outcome,
        }
    }
    write(server, series).await
}

async fn write(server: &Server, series: &Series) -> Result<()> {
    let (address, body) = manifest(series);
    let term = &series.first.term;
    let send = async |verb: Verb| {
        let write = Write { is_strict: false, ..Write::new(address.clone(), verb, Precondition::None) };
        // One that was recorded before a shard was handed over still tells of what happened.
        let was_handed_over = !term.is_sure() && !term.is_lost();
        if was_handed_over { server.write_without_lease(&write).await } else { server.write(&write, term).await }
    };
    if series.count > 1 {
        match send(Verb::Patch(Patch::Merge(json!({"series": body["series"]})))).await {
            // Events expire.
            Outcome::Gone(_) => {}
            outcome => return outcome.into_result().map(drop),
        }
    }
    match send(Verb::Create(body)).await {
        // An earlier attempt took effect after all.
        Outcome::Conflict(_) => Ok(()),
        outcome => outcome.into_result().map(drop),
    }
}

fn manifest(
    Series { first: Occurrence { controller, regarding, event, time, .. }, id, count, last_time, .. }: &Series,
) -> (Address, Value) {
    let cut = |text: &str, limit| text[..text.floor_char_boundary(limit)].to_owned();
    let micro_time = |time: &Timestamp| format!("{time:.6}");
    let [namespace, object] = ["namespace", "name"].map(|member| regarding[member].as_str().unwrap_or_default());
    // Some kinds allow names that an Event cannot have.
    let stem: String =
        object.chars().take(200).filter(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-')).collect();
    let name = format!("{}.{id:016x}", stem.trim_matches('-')).trim_start_matches('.').to_owned();
    let namespace = if namespace.is_empty() { "default" } else { namespace };
    let instance =
        format!("{controller}-{}", std::env::var("HOSTNAME").unwrap_or_else(|_| std::process::id().to_string()));
    let body = json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": {"name": name},
        "type": if event.is_warning { "Warning" } else { "Normal" },
        "reason": cut(&event.reason, LONGEST_WORD),
        "action": cut(&event.action, LONGEST_WORD),
        "note": cut(&event.note, LONGEST_NOTE),
        "regarding": regarding,
        "related": event.related,
        "eventTime": micro_time(time),
        "series": (*count > 1).then(|| json!({"count": count, "lastObservedTime": micro_time(last_time)})),
        "reportingController": &**controller,
        "reportingInstance": cut(&instance, LONGEST_WORD),
    });
    (Address::new(ResourceType::namespaced("events.k8s.io/v1", "Event", "events"), namespace, &name), body)
}
