//! Real API servers, loaded with a workload once and kept on disk.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use anyhow::{Context, ensure};
use kube_lookout_testkit::ControlPlane;
use serde_json::Value;

use super::{Bench, Options};
use crate::contender::Resource;
use crate::workload;

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Workload {
    Pods,
    PodsInOneNamespace,
    OwnedPods,
    LonePods,
    Applications,
    Secrets,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Etcd {
    Current,
    Old,
}

pub(super) struct Cluster {
    pub(super) client: kube::Client,
    pub(super) plane: ControlPlane,
    pub(super) workload: Workload,
    pub(super) etcd: Etcd,
    pub(super) count: usize,
}

impl Cluster {
    pub(super) fn start(bench: &Bench<'_>, workload: Workload, etcd: Etcd) -> anyhow::Result<Self> {
        let lines = workload.lines(bench.options)?;
        let mut hasher = DefaultHasher::new();
        lines.hash(&mut hasher);
        let clusters = bench.options.clusters.clone().unwrap_or_else(|| bench.programs.join("clusters"));
        let folder = clusters.join(format!("{workload:?}-{etcd:?}-{:016x}", hasher.finish()));

        let start = || {
            let builder = ControlPlane::builder().directory(&folder);
            let plane =
                if etcd == Etcd::Current { builder.etcd(bench.programs.join("etcd")) } else { builder }.start()?;
            anyhow::Ok((bench.runtime.block_on(plane.client())?, plane))
        };
        let loaded = folder.join("loaded");
        if !loaded.exists() {
            eprintln!("loading {} into {}", workload.name(), etcd.name());
            if folder.exists() {
                fs::remove_dir_all(&folder)?;
            }
            let (client, _plane) = start()?;
            match workload {
                Workload::OwnedPods => bench.runtime.block_on(workload::load_with_owners(&client, &lines))?,
                _ => bench
                    .runtime
                    .block_on(workload::load(&client, lines.iter().filter_map(|line| line.parse().ok())))?,
            }
            fs::write(loaded, "")?;
        }
        // A first run measures a restarted server too, so that it is like the later ones.
        let (client, plane) = start()?;
        Ok(Self { client, plane, workload, etcd, count: lines.len() })
    }

    pub(super) fn scenario(&self) -> String {
        scenario(self.workload, self.etcd)
    }
}

pub(super) fn scenario(workload: Workload, etcd: Etcd) -> String {
    format!("Sync {}, {}", workload.name(), etcd.name())
}

impl Workload {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Pods => "pods",
            Self::PodsInOneNamespace => "pods in one namespace",
            Self::OwnedPods => "pods with their owners",
            Self::LonePods => "pods without siblings",
            Self::Applications => "custom resources",
            Self::Secrets => "Secrets",
        }
    }

    pub(super) fn resource(self) -> Resource {
        match self {
            Self::Pods | Self::PodsInOneNamespace | Self::OwnedPods | Self::LonePods => Resource::Pods,
            Self::Applications => Resource::Applications,
            Self::Secrets => Resource::Secrets,
        }
    }

    /// As text, since parsed objects would take gigabytes.
    pub(super) fn lines(self, options: &Options) -> anyhow::Result<Vec<String>> {
        let (count, seed) = (options.count as usize, options.seed);
        let text = |mut object: Value| {
            if self == Self::PodsInOneNamespace {
                object["metadata"]["namespace"] = "default".into();
            }
            object.to_string()
        };
        let pods = |file: Option<&Path>, mean_replicas| match file {
            Some(file) => read(file, text).with_context(|| format!("cannot read {}", file.display())),
            None => Ok(workload::pods(count, mean_replicas, seed).map(text).collect()),
        };
        match self {
            Self::Pods | Self::PodsInOneNamespace | Self::OwnedPods => pods(options.pods.as_deref(), 10.0),
            Self::LonePods => pods(options.lone_pods.as_deref(), 1.0),
            Self::Applications => Ok(workload::applications(count, seed).map(text).collect()),
            Self::Secrets => Ok(workload::secrets(count, seed).map(text).collect()),
        }
    }
}

fn read(file: &Path, text: impl Fn(Value) -> String) -> anyhow::Result<Vec<String>> {
    let content = fs::read_to_string(file)?;
    let pods = serde_json::Deserializer::from_str(content.trim_start_matches('\u{feff}')).into_iter::<Value>();
    let lines = (1..).zip(pods).map(|(number, pod)| {
        let pod = pod?;
        ensure!(
            pod["kind"] == "Pod" && pod["metadata"]["name"].is_string(),
            "object {number} is not a Pod with a name"
        );
        Ok(text(pod))
    });
    let lines = lines.collect::<anyhow::Result<Vec<_>>>()?;
    ensure!(!lines.is_empty(), "it holds no pods");
    Ok(lines)
}

impl Etcd {
    fn name(self) -> &'static str {
        match self {
            Self::Current => "current etcd",
            Self::Old => "etcd 3.4",
        }
    }
}
