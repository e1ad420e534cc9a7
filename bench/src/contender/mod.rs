//! What the harness and a contender say to each other, and what the Rust contenders have in common.
//!
//! A contender takes its [`Settings`] as JSON in its one argument. It prints [`Figures`] on a line once it has synced,
//! and again for each [`Command`] on its standard input. `client-go/` speaks the same protocol.

mod application;
mod subscriber;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::path::PathBuf;
use std::time::Instant;

use k8s_openapi::api::core::v1::{Pod, Secret};
use serde::{Deserialize, Serialize};

pub use self::application::Application;
pub use self::subscriber::{Subscriber, await_version, now_micros};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Settings {
    pub kubeconfig: PathBuf,
    pub resource: Resource,
    pub list: List,
    /// Drop managedFields before storing.
    pub strip: bool,
    pub subscribers: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Resource {
    Pods,
    Applications,
    Secrets,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum List {
    /// One response at `resourceVersion=0`, which may be stale.
    Cached,
    /// One consistent response.
    Whole,
    /// Consistent, in pages of 500.
    Paged,
    /// Consistent, as a watch.
    Streaming,
    /// Whatever the contender does by itself.
    Default,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "command", rename_all = "lowercase")]
pub enum Command {
    /// Gives `count`, and `digest`: the sum of each object's [`fingerprint`].
    Digest,
    /// Waits until every subscriber has seen this version. Gives `events`, the fewest that any has had, and `p99`.
    Await { version: u64 },
    /// Reads pods by namespace and name. Gives the seconds for one `header`, `repeated`, `view` and `whole` read, and
    /// for a `scan` of all.
    Read { keys: Vec<(String, String)> },
    /// Gives the seconds for one `query`, and how many pods were `found` by them all.
    Query { queries: Vec<LabelQuery> },
    /// Passes distinct keys through a work queue with four workers. Gives `rate`, in keys a second.
    Queue { keys: usize },
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct LabelQuery {
    pub namespace: String,
    pub labels: BTreeMap<String, String>,
}

/// Every reply also has `cpu`, the seconds that the process has used so far.
pub type Figures = BTreeMap<String, f64>;

/// How many pods a repeated read cycles through.
pub const HOT_KEYS: usize = 100;
/// How often the quickest reads are repeated, so that they last long enough to time.
pub const PASSES: usize = 20;
pub const QUEUE_WORKERS: usize = 4;

impl Settings {
    pub fn from_arguments() -> anyhow::Result<Self> {
        Ok(serde_json::from_str(&std::env::args().nth(1).unwrap_or_default())?)
    }
}

impl Resource {
    pub fn path(self) -> &'static str {
        match self {
            Self::Pods => "/api/v1/pods",
            Self::Applications => "/apis/bench.example/v1/applications",
            Self::Secrets => "/api/v1/secrets",
        }
    }
}

/// Reports the sync, then answers commands until standard input ends.
pub async fn serve(
    mut answer: impl AsyncFnMut(Command) -> anyhow::Result<Vec<(&'static str, f64)>>,
) -> anyhow::Result<()> {
    reply(Vec::new());
    for line in std::io::stdin().lines() {
        reply(answer(serde_json::from_str(&line?)?).await?);
    }
    Ok(())
}

pub fn reply(figures: Vec<(&'static str, f64)>) {
    let cpu = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let cpu = ("cpu", cpu.tv_sec as f64 + cpu.tv_nsec as f64 / 1e9);
    println!("{}", figures.into_iter().chain([cpu]).collect::<serde_json::Value>());
}

/// The mean time of `work` on each item.
pub fn seconds_each<I, R>(items: &[I], passes: usize, mut work: impl FnMut(&I) -> R) -> f64 {
    let start = Instant::now();
    (0..passes).flat_map(|_| items).for_each(|item| drop(black_box(work(item))));
    start.elapsed().as_secs_f64() / (passes * items.len()) as f64
}

/// An object with a field deep inside, which shows that a contender holds more than its header.
pub trait Sampled: kube::Resource<DynamicType = (), Scope: 'static> {
    fn sample(&self) -> Option<&[u8]>;
}

impl Sampled for Pod {
    fn sample(&self) -> Option<&[u8]> {
        Some(self.status.as_ref()?.container_statuses.as_ref()?.first()?.container_id.as_ref()?.as_bytes())
    }
}

impl Sampled for Secret {
    fn sample(&self) -> Option<&[u8]> {
        Some(&self.data.as_ref()?.get("key")?.0)
    }
}

/// 32-bit FNV-1a of the namespace, name, UID, version and sample.
pub fn fingerprint(object: &impl Sampled) -> f64 {
    let meta = object.meta();
    let header = [&meta.namespace, &meta.name, &meta.uid, &meta.resource_version];
    let bytes =
        header.into_iter().flatten().flat_map(|text| text.as_bytes()).chain(object.sample().unwrap_or_default());
    bytes.fold(0x811c_9dc5_u32, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)).into()
}
