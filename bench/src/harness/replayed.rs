//! The scenarios in which a real server would be the bottleneck, on its recorded bytes.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::ensure;

use super::Bench;
use super::live::{LEAN, pick};
use super::process::Contender;
use super::recording::{Recording, Variant};
use super::replay::Replay;

const SUBSCRIBERS: usize = 10;
const UPDATES_FOR_EACH_POD: u32 = 3;
const PACED_EVENTS: usize = 25_000;
const PACE: Duration = Duration::from_micros(200);
const CHANGES: u32 = 20;
/// Time to give memory back. Go's collector may take minutes more.
const REST: Duration = Duration::from_secs(3);

pub(super) fn events(bench: &Bench<'_>, recording: &Recording) -> anyhow::Result<()> {
    bench.in_turn("Update events", &whole_and_stripped(), bench.options.rounds, |contender| {
        let mut replay = Replay::start(bench, recording, contender, SUBSCRIBERS)?;
        replay.list(1)?;
        replay.send_marker()?;
        let before = replay.settle()?;
        for (pod, restarts) in changes(recording, UPDATES_FOR_EACH_POD) {
            replay.send("MODIFIED", pod, Variant { rollout: 0, restarts })?;
        }
        let after = replay.settle()?;
        let (seen, sent) =
            (after["events"] - before["events"], recording.pods() as f64 * f64::from(UPDATES_FOR_EACH_POD));
        ensure!(seen == sent, "a subscriber had {seen} events of {sent}");
        Ok(vec![("events", sent / (after["cpu"] - before["cpu"])), replay.process.contents(recording.pods())?])
    })
}

pub(super) fn latency(bench: &Bench<'_>, recording: &Recording) -> anyhow::Result<()> {
    bench.in_turn("Paced events", &whole_and_stripped(), bench.options.rounds, |contender| {
        let mut replay = Replay::start(bench, recording, contender, SUBSCRIBERS)?;
        replay.list(1)?;
        replay.send_marker()?;
        let (before, start) = (replay.settle()?, Instant::now());
        for (number, (pod, restarts)) in (0..).zip(changes(recording, u32::MAX).take(PACED_EVENTS)) {
            sleep((PACE * number).saturating_sub(start.elapsed()));
            replay.send_timed(pod, Variant { rollout: 0, restarts })?;
        }
        let after = replay.settle()?;
        let (seen, figures) = (after["events"] - before["events"], pick(&after, &["p99"]));
        ensure!(seen == PACED_EVENTS as f64, "a subscriber had {seen} events of {PACED_EVENTS}");
        // The versions are times, so the digests differ.
        replay.process.contents(recording.pods()).map(|_| figures)
    })
}

pub(super) fn churn(bench: &Bench<'_>, recording: &Recording) -> anyhow::Result<()> {
    let measure = |contender: &Contender| {
        let rested = |replay: &mut Replay<'_>| {
            replay.settle()?;
            sleep(REST);
            replay.process.resident()
        };
        let mut nothing = Replay::start(bench, recording, contender, 1)?;
        let empty = nothing.list(0)?["peak"];
        drop(nothing);

        let mut replay = Replay::start(bench, recording, contender, 1)?;
        replay.list(1)?;
        replay.send_marker()?;
        let fresh = rested(&mut replay)?;
        let replacement = Variant { rollout: 1, restarts: 0 };
        for (pod, restarts) in changes(recording, CHANGES) {
            replay.send("MODIFIED", pod, Variant { rollout: 0, restarts })?;
        }
        for (pod, _) in changes(recording, 1) {
            replay.send("DELETED", pod, Variant { rollout: 0, restarts: CHANGES })?;
            replay.send("ADDED", pod, replacement)?;
        }
        let churned = rested(&mut replay)?;

        let (survivors, doomed): (Vec<_>, Vec<_>) = changes(recording, 1).partition(|(pod, _)| pod % 100 == 0);
        doomed.into_iter().try_for_each(|(pod, _)| replay.send("DELETED", pod, replacement))?;
        replay.send("MODIFIED", 0, Variant { restarts: 1, ..replacement })?;
        let emptied = rested(&mut replay)?;
        Ok(vec![
            ("fresh", fresh),
            ("churned", churned / fresh),
            ("returned", (churned - emptied) / (churned - empty)),
            replay.process.contents(survivors.len())?,
        ])
    };
    bench.in_turn("Churn", &LEAN[..1], bench.options.rounds.min(3), measure)?;
    bench.in_turn("Churn", &LEAN[1..], 1, measure)
}

pub(super) fn scale(bench: &Bench<'_>, recording: &Recording) -> anyhow::Result<()> {
    let measure = |contender: &Contender| {
        let small = Replay::start(bench, recording, contender, 1)?.list(1)?;
        let mut replay = Replay::start(bench, recording, contender, 1)?;
        let large = replay.list(10)?;
        let mut figures = pick(&large, &["peak", "cpu", "wall"]);
        figures.extend([("more memory", large["peak"] / small["peak"]), ("more time", large["wall"] / small["wall"])]);
        figures.push(replay.process.contents(10 * recording.pods())?);
        Ok(figures)
    };
    bench.in_turn("Ten times the pods", &LEAN[..1], bench.options.rounds, measure)?;
    bench.in_turn("Ten times the pods", &LEAN[1..], 1, measure)
}

/// Stripping saves memory but costs time, so either may be a peer's best.
fn whole_and_stripped() -> Vec<Contender> {
    LEAN.into_iter().chain(LEAN[1..].iter().map(|peer| Contender { strip: false, ..*peer })).collect()
}

/// Each pod with its count of restarts, in a new order each time round, so that siblings do not come together.
fn changes(recording: &Recording, times: u32) -> impl Iterator<Item = (usize, u32)> + use<> {
    let mut pods: Vec<_> = (0..recording.pods()).collect();
    (1..=times).flat_map(move |restarts| {
        fastrand::Rng::with_seed(restarts.into()).shuffle(&mut pods);
        pods.clone().into_iter().map(move |pod| (pod, restarts))
    })
}
