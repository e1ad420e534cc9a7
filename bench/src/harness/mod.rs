//! Runs the contenders in turn, checks that they agree, and reports.

mod chart;
mod churn;
mod cluster;
mod controllers;
mod dev;
mod live;
mod network;
mod process;
pub mod recording;
mod replay;
mod replayed;
mod report;
mod running;
mod samples;
mod soak;
mod targets;
mod tenants;

use std::fs;
use std::path::PathBuf;

use anyhow::Context;

use self::cluster::{Cluster, Etcd, Workload};
use self::process::Contender;
use self::samples::Samples;

/// Measures Lookout against client-go, kube-rs and kube-controller-manager. Prints Markdown on standard output.
#[derive(clap::Parser)]
#[command(name = "bench/run")]
pub struct Options {
    /// Pods to use instead of generated ones: a JSON object on each line, with its status
    #[arg(long, value_name = "FILE")]
    pods: Option<PathBuf>,
    /// The same, for the rows on pods without siblings
    #[arg(long, value_name = "FILE")]
    lone_pods: Option<PathBuf>,
    /// How many objects of each kind to generate
    #[arg(long, default_value_t = 20_000, value_parser = clap::value_parser!(u32).range(500..=50_000))]
    count: u32,
    /// The generator's seed
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many times each contender runs
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Run only these parts
    #[arg(long, value_delimiter = ',', value_name = "PARTS")]
    only: Vec<Part>,
    /// Run only the contenders whose names contain one of these, such as `lookout,stripped`
    #[arg(long, value_delimiter = ',', value_name = "WORDS")]
    contenders: Vec<String>,
    /// Where loaded clusters are kept between runs [default: beside the programs]
    #[arg(long, value_name = "FOLDER")]
    clusters: Option<PathBuf>,
    /// For how long the soak disturbs the controllers
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(10..=1440))]
    soak_minutes: u64,
    /// Write a chart here, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Pods,
    LonePods,
    Custom,
    Secrets,
    /// The three lists above, on etcd 3.4
    OldEtcd,
    Relists,
    Reads,
    Queries,
    Queue,
    Events,
    Latency,
    Churn,
    Scale,
    /// The controllers at rest, against kube-controller-manager
    Hold,
    /// The same, through a rollout
    Roll,
    /// `lookout dev` filling 1,000 simulated nodes with pods, against upstream's controllers and scheduler
    Fill,
    /// A pod's change, among few Services and among many
    Endpoints,
    /// The same for DNS queries. It needs dnsperf
    Dns,
    /// The tenant syncer's memory for each pod
    Syncer,
    /// Its memory and sockets for each idle tenant
    IdleTenants,
    /// Two tenants' latency while a third is frozen
    FrozenTenant,
    /// The controllers under churn and faults. It runs only when it is named
    Soak,
}

/// One run of the benchmark.
struct Bench<'a> {
    options: &'a Options,
    /// The folder that holds the contenders and the current etcd.
    programs: PathBuf,
    runtime: tokio::runtime::Runtime,
    samples: Samples,
}

pub fn run(options: &Options) -> anyhow::Result<()> {
    let names: Vec<_> = Contender::all().iter().chain([&controllers::UPSTREAM]).map(ToString::to_string).collect();
    for word in &options.contenders {
        anyhow::ensure!(
            names.iter().any(|name| name.contains(word)),
            "no contender is named {word:?}; there are {names:?}"
        );
    }
    let programs = std::env::current_exe()?.parent().context("the harness is in no folder")?.into();
    let bench = Bench { options, programs, runtime: tokio::runtime::Runtime::new()?, samples: Samples::default() };
    let outcome = bench.measure();
    print!("{}", report::render(&bench.samples));
    if let Some(path) = &options.chart {
        fs::write(path, chart::render(&bench.samples)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    outcome
}

impl Bench<'_> {
    /// Only one cluster runs at a time, and none during a replay.
    fn measure(&self) -> anyhow::Result<()> {
        use Part::*;

        let mut recording = None;
        let replays = [Events, Latency, Churn, Scale];
        if self.wants_any(&[Pods, Relists, Reads, Queries, Queue]) || self.wants_any(&replays) {
            let cluster = Cluster::start(self, Workload::Pods, Etcd::Current)?;
            self.part(Pods, || live::sync(self, &cluster))?;
            self.part(Reads, || live::reads(self, &cluster))?;
            self.part(Queries, || live::queries(self, &cluster))?;
            self.part(Queue, || live::queue(self, &cluster))?;
            self.part(Relists, || live::relists(self, &cluster))?;
            if self.wants_any(&replays) {
                recording = Some(self.runtime.block_on(recording::Recording::of_pods(&cluster.client))?);
            }
        }
        if let Some(recording) = &recording {
            self.part(Events, || replayed::events(self, recording))?;
            self.part(Latency, || replayed::latency(self, recording))?;
            self.part(Churn, || replayed::churn(self, recording))?;
            self.part(Scale, || replayed::scale(self, recording))?;
        }
        drop(recording);

        let current = |workload| Cluster::start(self, workload, Etcd::Current);
        self.part(Queries, || live::queries(self, &current(Workload::PodsInOneNamespace)?))?;
        self.part(LonePods, || live::sync(self, &current(Workload::LonePods)?))?;
        self.part(Custom, || live::sync(self, &current(Workload::Applications)?))?;
        self.part(Secrets, || live::secrets(self, &current(Workload::Secrets)?))?;
        for workload in [Workload::Pods, Workload::LonePods, Workload::Applications] {
            self.part(OldEtcd, || live::sync(self, &Cluster::start(self, workload, Etcd::Old)?))?;
        }
        self.part(Hold, || controllers::hold(self))?;
        self.part(Roll, || controllers::roll(self))?;
        self.part(Fill, || dev::fill(self))?;
        self.part(Endpoints, || network::endpoints(self))?;
        self.part(Dns, || network::dns(self))?;
        self.part(Syncer, || tenants::sync(self))?;
        self.part(IdleTenants, || tenants::idle(self))?;
        self.part(FrozenTenant, || tenants::freeze(self))?;
        if self.options.only.contains(&Soak) { soak::soak(self) } else { Ok(()) }
    }

    fn wants_any(&self, parts: &[Part]) -> bool {
        self.options.only.is_empty() || parts.iter().any(|part| self.options.only.contains(part))
    }

    fn part(&self, part: Part, measure: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<()> {
        if self.wants_any(&[part]) { measure() } else { Ok(()) }
    }

    /// Gives every contender a turn in each round, so that a slow spell of the machine falls on all alike.
    fn in_turn(
        &self,
        scenario: &str,
        contenders: &[Contender],
        rounds: u32,
        mut measure: impl FnMut(&Contender) -> anyhow::Result<Vec<(&'static str, f64)>>,
    ) -> anyhow::Result<()> {
        let words = &self.options.contenders;
        let is_chosen =
            |contender: &&Contender| words.is_empty() || words.iter().any(|word| contender.to_string().contains(word));
        for round in 1..=rounds {
            eprintln!("{scenario}: round {round} of {rounds}");
            for contender in contenders.iter().filter(is_chosen) {
                let figures = measure(contender).and_then(|figures| self.samples.add(scenario, contender, figures));
                figures.with_context(|| format!("{scenario}: {contender}"))?;
            }
        }
        Ok(())
    }
}
