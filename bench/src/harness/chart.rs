//! The README's chart: Lookout beside each peer at its best.

use std::fmt::Write;

use super::cluster::{Etcd, Workload, scenario};
use super::process::Family;
use super::report::amount;
use super::samples::{Samples, Series};

const PANEL_WIDTH: usize = 410;
const PANEL_HEIGHT: usize = 120;
const LONGEST_BAR: f64 = 230.0;
const BARS: [(Family, &str, &str); 3] = [
    (Family::Lookout, "Lookout", "#0b7a6b"),
    (Family::ClientGo, "client-go", "#9aa5b1"),
    (Family::KubeRs, "kube-rs", "#9aa5b1"),
];

pub(super) fn render(samples: &Samples) -> String {
    let (width, height) = (2 * PANEL_WIDTH, 2 * PANEL_HEIGHT + 10);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' font-family='sans-serif' \
         font-size='13' fill='#1f2933'>\n<rect width='100%' height='100%' rx='6' fill='#fff'/>\n"
    );
    for (row, workload) in [Workload::Pods, Workload::Applications].into_iter().enumerate() {
        for (column, (metric, title)) in [("peak", "Peak memory"), ("cpu", "CPU time")].into_iter().enumerate() {
            _ = writeln!(svg, "<g transform='translate({} {})'>", 16 + column * PANEL_WIDTH, 26 + row * PANEL_HEIGHT);
            _ = writeln!(svg, "<text font-weight='bold'>{title} to sync {}</text>", workload.name());
            svg += &bars(&samples.of(&scenario(workload, Etcd::Current), metric), metric);
            svg += "</g>\n";
        }
    }
    svg + "</svg>\n"
}

fn bars(all: &[Series], metric: &str) -> String {
    let least =
        |family| all.iter().filter(|series| series.contender.family == family).map(Series::median).reduce(f64::min);
    let values: Vec<_> =
        BARS.into_iter().filter_map(|(family, name, colour)| Some((name, colour, least(family)?))).collect();
    let longest = values.iter().map(|&(.., value)| value).fold(0.0, f64::max);
    let bar = |(position, &(name, colour, value)): (usize, &(&str, &str, f64))| {
        let (top, length) = (12 + 26 * position, LONGEST_BAR * value / longest);
        let (baseline, end, figure) = (top + 14, 76.0 + length, amount(metric, value));
        format!(
            "<text y='{baseline}'>{name}</text><rect x='70' y='{top}' width='{length:.1}' height='19' fill='{colour}'/>\
             <text x='{end:.1}' y='{baseline}'>{figure}</text>\n"
        )
    };
    values.iter().enumerate().map(bar).collect()
}
