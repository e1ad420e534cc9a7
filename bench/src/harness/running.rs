//! `lookout run` or kube-controller-manager, as a process that is measured from outside.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use futures::StreamExt;
use futures::stream::BoxStream;
use kube::api::{ListParams, WatchEvent, WatchParams};
use kube_lookout::context::Kind;
use kube_lookout_controllers::Selection;
use kube_lookout_testkit::ControlPlane;

use super::Bench;
use super::process::{Contender, LOOKOUT, memory};

const PATIENCE: Duration = Duration::from_secs(900);
/// A process is at rest once it uses under a twentieth of a core for this long.
const REST: Duration = Duration::from_secs(3);
const TICKS_PER_SECOND: f64 = 100.;

pub(super) struct Running(pub(super) Child);

pub(super) fn wait_until(what: &str, mut is_done: impl FnMut() -> anyhow::Result<bool>) -> anyhow::Result<()> {
    let began = Instant::now();
    while !is_done()? {
        ensure!(began.elapsed() < PATIENCE, "waited in vain until {what}");
        sleep(Duration::from_millis(200));
    }
    Ok(())
}

/// In seconds.
pub(super) fn cpu(process: u32) -> anyhow::Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Ok(times.map(str::parse::<f64>).sum::<Result<f64, _>>()? / TICKS_PER_SECOND)
}

/// From now on. etcd 3.4 cannot begin a watch with the objects that there are.
pub(super) async fn changes<K: Kind + Clone + std::fmt::Debug>(
    api: &kube::Api<K>,
    fields: &str,
) -> anyhow::Result<BoxStream<'static, kube::Result<WatchEvent<K>>>> {
    let now = api.list(&ListParams::default().limit(1)).await?.metadata.resource_version.unwrap_or_default();
    Ok(api.watch(&WatchParams::default().fields(fields), &now).await?.boxed())
}

impl Running {
    /// `controllers` has Lookout's names.
    pub(super) fn start(
        contender: &Contender,
        bench: &Bench<'_>,
        plane: &ControlPlane,
        kubeconfig: &Path,
        controllers: &str,
        flags: &[&str],
    ) -> anyhow::Result<Self> {
        let mut command;
        if *contender == LOOKOUT {
            command = Command::new(bench.programs.join("lookout"));
            command.args(["run", "--controllers", controllers]);
        } else {
            let selection: Selection = controllers.parse()?;
            let names: Vec<_> = selection.controllers().flat_map(|controller| controller.upstream).copied().collect();
            command = Command::new(
                plane.binaries().controller_manager.as_ref().context("there is no kube-controller-manager")?,
            );
            command.args([
                "--secure-port=0",
                "--kube-api-qps=100000",
                "--kube-api-burst=100000",
                "--controllers",
                &names.join(","),
            ]);
        }
        let log = fs::File::create(bench.programs.join(format!("{contender}.log")))?;
        command
            .env_clear()
            .args(flags)
            .arg("--leader-elect=false")
            .arg("--kubeconfig")
            .arg(kubeconfig)
            .stdout(Stdio::null())
            .stderr(log);
        command.spawn().map(Self).with_context(|| format!("cannot start {contender}"))
    }

    pub(super) fn peak(&self) -> anyhow::Result<f64> {
        memory(self.0.id(), "VmHWM:")
    }

    pub(super) fn resident(&self) -> anyhow::Result<f64> {
        memory(self.0.id(), "VmRSS:")
    }

    /// What each of them is open on.
    pub(super) fn descriptors(&self) -> anyhow::Result<Vec<PathBuf>> {
        Ok(fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.flat_map(|entry| fs::read_link(entry?.path())).collect())
    }

    pub(super) fn sockets(&self) -> anyhow::Result<usize> {
        Ok(self.descriptors()?.iter().filter(|target| target.to_string_lossy().starts_with("socket:")).count())
    }

    pub(super) fn cpu(&self) -> anyhow::Result<f64> {
        cpu(self.0.id())
    }

    pub(super) fn wait_for_rest(&self) -> anyhow::Result<()> {
        wait_until("it rests", || {
            let before = self.cpu()?;
            sleep(REST);
            Ok(self.cpu()? - before < REST.as_secs_f64() / 20.)
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
