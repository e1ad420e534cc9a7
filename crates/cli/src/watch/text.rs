//! The two forms of output that are for people.

use kube_lookout::Object;
use serde_json::Value;

use super::difference::{Difference, differences};
use super::format::{Origin, Record};
use crate::output::printable;

/// A change of more fields, or of longer values, is shown by its paths alone.
const MOST_VALUES_IN_A_ROW: usize = 2;
const LONGEST_DETAIL: usize = 100;

/// Rows are printed as they come, so a column widens when a value needs it and stays that wide.
pub(super) struct Table {
    show_clusters: bool,
    widths: [usize; 5],
    has_heading: bool,
}

impl Table {
    pub(super) fn new(show_clusters: bool) -> Self {
        Self { show_clusters, widths: [8, 12, 8, 12, 24], has_heading: false }
    }

    pub(super) fn row(&mut self, origin: Origin<'_>, record: &Record, subject: Option<&Object<Value>>) -> String {
        let name = subject
            .map(|object| if origin.show_kinds { qualified(object, object.name()) } else { object.name().into() });
        let (namespace, name) = (subject.map_or("", Object::namespace), name.unwrap_or_default());
        let detail = match record {
            Record::Modified { object, old } => summary(&differences(old, object)),
            _ => remark(record),
        };
        let row = self.line([&clock(), origin.cluster.unwrap_or_default(), label(record), namespace, &name], &detail);
        match std::mem::replace(&mut self.has_heading, true) {
            true => row,
            false => self.line(["TIME", "CLUSTER", "EVENT", "NAMESPACE", "NAME"], "DETAIL") + &row,
        }
    }

    fn line(&mut self, cells: [&str; 5], detail: &str) -> String {
        let mut line = String::new();
        let is_shown = |(column, _): &(usize, _)| *column != 1 || self.show_clusters;
        for (_, (cell, width)) in cells.into_iter().zip(&mut self.widths).enumerate().filter(is_shown) {
            *width = cell.chars().count().max(*width);
            line += &format!("{cell:width$}  ");
        }
        printable((line + detail).trim_end()) + "\n"
    }
}

pub(super) fn diff(origin: Origin<'_>, record: &Record, subject: Option<&Object<Value>>) -> String {
    let name = subject.map(|object| qualified(object, &object.key().to_string())).unwrap_or_default();
    let mut heading =
        vec![clock(), origin.cluster.unwrap_or_default().into(), label(record).into(), name, remark(record)];
    heading.retain(|word| !word.is_empty());
    let mut lines = vec![heading.join(" ")];
    if let Record::Modified { object, old } = record {
        for Difference { path, old, new } in differences(old, object) {
            let signed = old.map(|old| ('-', old)).into_iter().chain(new.map(|new| ('+', new)));
            lines.extend(signed.map(|(sign, value)| format!("  {sign} {path}: {value}")));
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn summary(differences: &[Difference]) -> String {
    let with_values = differences.iter().map(|Difference { path, old, new }| {
        let [old, new] = [old, new].map(|value| value.as_deref().unwrap_or("none"));
        format!("{path}: {old} -> {new}")
    });
    if differences.len() <= MOST_VALUES_IN_A_ROW {
        let detail = with_values.collect::<Vec<_>>().join(", ");
        if detail.len() <= LONGEST_DETAIL {
            return detail;
        }
    }
    let mut paths: Vec<_> = differences.iter().map(|difference| difference.path.outline()).collect();
    paths.dedup();
    paths.join(", ")
}

fn label(record: &Record) -> &'static str {
    match record {
        Record::Added { .. } => "ADDED",
        Record::Modified { .. } => "MODIFIED",
        Record::Deleted { .. } => "DELETED",
        Record::Synced { .. } => "SYNCED",
        Record::Stale { .. } => "STALE",
        Record::Live => "LIVE",
    }
}

fn remark(record: &Record) -> String {
    match record {
        Record::Deleted { final_state_unknown: true, .. } => "(final state unknown)".into(),
        Record::Synced { count: 1 } => "1 object".into(),
        Record::Synced { count } => format!("{count} objects"),
        Record::Stale { reason } => reason.clone(),
        _ => String::new(),
    }
}

fn qualified(object: &Object<Value>, name: &str) -> String {
    format!("{}/{name}", object.resource().api().kind.to_lowercase())
}

fn clock() -> String {
    jiff::Zoned::now().strftime("%H:%M:%S").to_string()
}
