//! Tells a run in words: as a short story, or as a whole trace. No I/O.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::time::Duration;

use serde_json::{Map, Value};

use super::checks::{Check, Violation};
use super::history::{Actor, Change, Entry, History, holder, is_bookkeeping, outside_id, title};
use super::network::{Described, status_message};
use super::user::EDIT_ANNOTATION;
use crate::server::is_terminating;

/// Lines about writes, beside those about the user and the faults.
const MOST_WRITES: usize = 12;
const MOST_FIELDS: usize = 3;
const LONGEST_VALUE: usize = 60;
const LONGEST_MESSAGE: usize = 200;

#[derive(PartialEq, PartialOrd, Clone, Copy)]
enum Relevance {
    Background,
    AboutTheViolation,
    Essential,
}

/// The user's steps, the faults, and the writes that bear on a violation.
pub(super) fn story(history: &History, violation: &Violation) -> Vec<String> {
    let lines = history.entries.iter().filter_map(|(time, entry)| Some((*time, line(entry, violation)?)));
    let mut lines = Vec::from_iter(lines);
    lines.dedup_by(|(_, later), (_, earlier)| later == earlier && violation.check != Check::Settles);
    // The least relevant go first, and of those the earliest.
    let mut surplus =
        lines.iter().filter(|(_, (it, _))| *it != Relevance::Essential).count().saturating_sub(MOST_WRITES);
    let remark = (surplus > 0).then(|| format!("{:>9} {surplus} other writes are left out", ""));
    for relevance in [Relevance::Background, Relevance::AboutTheViolation] {
        lines.retain(|(_, (it, _))| {
            let is_dropped = *it == relevance && surplus > 0;
            surplus -= usize::from(is_dropped);
            !is_dropped
        });
    }
    lines.into_iter().map(|(time, (_, text))| format!("{} {text}", clock(time))).chain(remark).collect()
}

fn line(entry: &Entry, violation: &Violation) -> Option<(Relevance, String)> {
    match entry {
        Entry::Note(text) => Some((Relevance::Essential, text.clone())),
        Entry::Change(change) if change.id.plural == "events" => {
            let event =
                change.after.as_deref().filter(|event| change.before.is_none() && event["type"] == "Warning")?;
            let [reason, note] = ["reason", "message"].map(|member| event[member].as_str().unwrap_or_default());
            let text = format!("{} records the warning {reason}: {}", change.actor, cut(note, LONGEST_MESSAGE));
            change.actor.is_operator().then_some((Relevance::AboutTheViolation, text))
        }
        Entry::Change(change) if change.id.plural == "leases" => {
            let [before, after] = [&change.before, &change.after].map(|lease| lease.as_deref().map(holder));
            let is_takeover = before.is_some() && before != after && after.is_some_and(|holder| !holder.is_empty());
            is_takeover.then(|| (Relevance::Background, format!("{} takes {}", change.actor, title(change.object()))))
        }
        Entry::Change(change) => {
            let title = title(change.object());
            let is_entry = |object: &String| change.id == outside_id() && object.contains(&title);
            let is_named = violation.objects.contains(&title) || violation.objects.iter().any(is_entry);
            let relevance = match change.actor {
                Actor::User => Relevance::Essential,
                _ if is_named => Relevance::AboutTheViolation,
                Actor::Cluster if !violation.objects.is_empty() => return None,
                _ => Relevance::Background,
            };
            Some((relevance, describe(change, true, MOST_FIELDS)))
        }
        Entry::Request { actor, request, code, refusal } => {
            let is_told =
                actor.is_operator() && request.verb.is_write() && !is_bookkeeping(&request.group, &request.plural);
            let result = match refusal {
                Some(status) => format!("is refused with {code}: {}", cut(&status_message(status), LONGEST_MESSAGE)),
                None if violation.check == Check::Settles => "succeeds".into(),
                None => return None,
            };
            is_told.then(|| (Relevance::Background, format!("{actor}'s {} {result}", Described(Some(request)))))
        }
    }
}

/// Every request, change and fault. Without values, it is the same for an operator that takes its passwords from the system.
pub(super) fn trace(history: &History, has_values: bool) -> String {
    let mut trace = String::new();
    for (time, entry) in &history.entries {
        let text = match entry {
            Entry::Note(text) => text.clone(),
            Entry::Request { actor, request, code, .. } => {
                format!("{actor}'s {} gets {code}", Described(Some(request)))
            }
            Entry::Change(change) if is_bookkeeping(&change.id.group, &change.id.plural) => continue,
            Entry::Change(change) => match change.after.as_ref().filter(|_| has_values && change.before.is_none()) {
                Some(created) => format!("{}: {created}", describe(change, false, 0)),
                None => describe(change, has_values, usize::MAX),
            },
        };
        _ = writeln!(trace, "{} {text}", clock(*time));
    }
    trace
}

/// Where two runs of one seed first differ.
pub(super) fn divergence(one: &History, other: &History) -> Option<String> {
    let traces = [one, other].map(|history| trace(history, false));
    let [one, other] = traces.each_ref().map(|trace| trace.lines().chain(["the run ends"]));
    let (one, other) = one.zip(other).find(|(one, other)| one != other)?;
    Some(format!(
        "the operator or the scenario is not deterministic: two runs of one seed first differ where one has\n  {}\n\
         and the other has\n  {}\n\
         Look for the order of a HashMap, a `select!` without `biased`, a static, the system's clock, or a random name \
         that is not from `fastrand`.",
        one.trim_start(),
        other.trim_start()
    ))
}

fn describe(change: &Change, has_values: bool, most_fields: usize) -> String {
    let actor = if change.is_late { format!("{}'s late request", change.actor) } else { change.actor.to_string() };
    let object = title(change.object());
    let (Some(before), after) = (change.before.as_deref(), change.after.as_deref()) else {
        return format!("{actor} creates {object}");
    };
    let after = match after {
        None if is_terminating(before) => return format!("{actor} finishes deleting {object}"),
        None => return format!("{actor} deletes {object}"),
        Some(_) if change.begins_deletion() => return format!("{actor} begins to delete {object}"),
        Some(after) => after,
    };
    let mut fields = Vec::new();
    changed_fields("", before, after, &mut fields);
    if matches!(&fields[..], [(path, _)] if path.ends_with(EDIT_ANNOTATION)) {
        return format!("{actor} edits an annotation of {object}");
    }
    let shown = fields.iter().take(most_fields).map(|(path, value)| match value {
        _ if !has_values => path.clone(),
        Value::Null => format!("{path} is removed"),
        value if most_fields == usize::MAX => format!("{path} = {value}"),
        value => format!("{path} = {}", brief(value)),
    });
    let mut shown = Vec::from_iter(shown);
    shown.extend((fields.len() > most_fields).then(|| format!("and {} more", fields.len() - most_fields)));
    shown.extend(fields.is_empty().then(|| "only its managedFields".into()));
    format!("{actor} changes {object}: {}", shown.join(", "))
}

fn changed_fields<'a>(path: &str, before: &Value, after: &'a Value, fields: &mut Vec<(String, &'a Value)>) {
    let within =
        |name: &dyn std::fmt::Display| if path.is_empty() { name.to_string() } else { format!("{path}.{name}") };
    match (before, after) {
        _ if before == after => {}
        _ if matches!(path, "metadata.resourceVersion" | "metadata.managedFields" | "metadata.generation") => {}
        (Value::Object(_) | Value::Null, Value::Object(members)) if !members.is_empty() => {
            for name in BTreeSet::from_iter(before.as_object().into_iter().chain([members]).flat_map(Map::keys)) {
                changed_fields(&within(name), &before[name], &after[name], fields);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            (0..new.len()).for_each(|place| changed_fields(&within(&place), &old[place], &new[place], fields));
        }
        _ => fields.push((path.into(), after)),
    }
}

pub(super) fn brief(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    cut(&value.to_string(), LONGEST_VALUE)
}

fn cut(text: &str, limit: usize) -> String {
    if text.len() <= limit { text.into() } else { format!("{}…", &text[..text.floor_char_boundary(limit)]) }
}

fn clock(time: Duration) -> String {
    format!("{:>8.3}s", time.as_secs_f64())
}
