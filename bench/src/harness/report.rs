//! Markdown: a row for each target, then every measurement.

use std::fmt::Write;

use super::process::Family;
use super::samples::{Samples, Series};
use super::targets::{self, Against, Bound, Target};
use crate::contender::List;

pub(super) fn render(samples: &Samples) -> String {
    let mut text = heading(&["Work", "Lookout", "Compared with", "Ratio", "Must reach", "Aim"]);
    text.extend(targets::all().iter().filter_map(|target| judge(target, &samples.of(&target.scenario, target.metric))));

    let all = samples.all();
    for scenario in distinct(all.iter().map(|series| &series.scenario)) {
        let own: Vec<_> = all.iter().filter(|series| series.scenario == *scenario).collect();
        let metrics = distinct(own.iter().map(|series| series.metric));
        _ = write!(text, "\n### {scenario}\n\n{}", heading(&[&["Median (least to most)"], &metrics[..]].concat()));
        for contender in distinct(own.iter().map(|series| series.contender)) {
            let find =
                |metric: &&str| own.iter().find(|series| series.contender == contender && series.metric == *metric);
            let cells = metrics.iter().map(|metric| find(metric).map(|series| spread(series)).unwrap_or_default());
            text += &row([contender.to_string()].into_iter().chain(cells));
        }
    }
    text
}

fn judge(target: &Target, all: &[Series]) -> Option<String> {
    let lookout = all.iter().find(|series| series.contender.family == Family::Lookout)?;
    let (compared, ratio, judged, unit) = if target.against == Against::Nothing {
        (String::new(), String::new(), lookout.median(), target.metric)
    } else {
        let other = best(all, target.against)?;
        let ratio = lookout.median() / other.median();
        (format!("{}: {}", other.contender, spread(other)), amount("ratio", ratio), ratio, "ratio")
    };
    let verdict = |bound: Option<Bound>| {
        let (sign, limit, is_met) = match bound? {
            Bound::AtMost(limit) => ('≤', limit, judged <= limit),
            Bound::AtLeast(limit) => ('≥', limit, judged >= limit),
        };
        Some(format!("{sign} {}: {}", amount(unit, limit), if is_met { "met" } else { "**missed**" }))
    };
    let [must, aim] = [target.must, target.aim].map(|bound| verdict(bound).unwrap_or_default());
    Some(row([target.work.clone(), spread(lookout), compared, ratio, must, aim]))
}

pub(super) fn best(all: &[Series], against: Against) -> Option<&Series> {
    let candidates = all.iter().filter(|Series { contender, .. }| match (against, contender.family) {
        (Against::BestConsistentPeer, _) if contender.list == List::Cached => false,
        (
            Against::BestPeer | Against::BestConsistentPeer,
            Family::ClientGo | Family::KubeRs | Family::ControllerManager,
        ) => true,
        (Against::ClientGo, Family::ClientGo) | (Against::Floor, Family::Floor) => true,
        _ => false,
    });
    let cost =
        |series: &Series| if matches!(series.metric, "rate" | "events") { -series.median() } else { series.median() };
    candidates.min_by(|one, other| cost(one).total_cmp(&cost(other)))
}

fn spread(series: &Series) -> String {
    let (scale, unit) = unit(series.metric, series.median());
    let [median, least, most] =
        [series.median(), series.values[0], series.values[series.values.len() - 1]].map(|value| digits(value * scale));
    if series.values.len() == 1 { format!("{median}{unit}") } else { format!("{median}{unit} ({least}–{most})") }
}

pub(super) fn amount(metric: &str, value: f64) -> String {
    let (scale, unit) = unit(metric, value);
    if metric == "ratio" && value < 0.7 { format!("1/{}", digits(1.0 / value)) } else { digits(value * scale) + unit }
}

fn unit(metric: &str, value: f64) -> (f64, &'static str) {
    match metric {
        "peak" | "extra" | "fresh" | "bytes" => (1.0 / f64::from(1 << 20), " MiB"),
        "growth" | "returned" => (100.0, "%"),
        "ratio" | "kept" | "overhead" | "churned" | "more time" | "more memory" => (1.0, "×"),
        "bytes each" => (1e-3, " KB"),
        "writes" | "writes but Events" | "sockets each" => (1.0, ""),
        "rate" => (1e-6, " M/s"),
        "events" | "queries" | "queries among 100" => (1e-3, " k/s"),
        _ if value < 1e-6 => (1e9, " ns"),
        _ if value < 1e-3 => (1e6, " µs"),
        _ if value < 1.0 => (1e3, " ms"),
        _ => (1.0, " s"),
    }
}

/// Three significant digits, without zeros after the point.
fn digits(value: f64) -> String {
    let decimals = [100.0, 10.0].into_iter().filter(|&limit| value.abs() < limit).count();
    let text = format!("{value:.decimals$}");
    if decimals == 0 { text } else { text.trim_end_matches('0').trim_end_matches('.').into() }
}

fn heading(titles: &[&str]) -> String {
    row(titles.iter().map(|&title| title.into())) + &"|---".repeat(titles.len()) + "|\n"
}

fn row(cells: impl IntoIterator<Item = String>) -> String {
    format!("| {} |\n", cells.into_iter().collect::<Vec<_>>().join(" | "))
}

fn distinct<T: PartialEq>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.fold(Vec::new(), |mut seen, item| {
        if !seen.contains(&item) {
            seen.push(item);
        }
        seen
    })
}
