//! A contender, as a process that is measured from outside.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{self, Child, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};
use std::{fmt, fs, thread};

use anyhow::Context;

use crate::contender::{Command, Figures, List, Resource, Settings};

const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Family {
    Lookout,
    ClientGo,
    KubeRs,
    Floor,
    ControllerManager,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Contender {
    pub(super) family: Family,
    pub(super) list: List,
    pub(super) strip: bool,
}

pub(super) const LOOKOUT: Contender = Contender { family: Family::Lookout, list: List::Default, strip: false };

impl Contender {
    /// A peer without managedFields and with a streaming list, which is how it uses least memory.
    pub(super) const fn lean(family: Family) -> Self {
        Self { family, list: List::Streaming, strip: true }
    }

    pub(super) fn all() -> Vec<Self> {
        use {Family::*, List::*};
        let peers =
            [(ClientGo, Cached), (ClientGo, Paged), (ClientGo, Streaming), (KubeRs, Paged), (KubeRs, Streaming)];
        let peers =
            peers.into_iter().flat_map(|(family, list)| [false, true].map(|strip| Self { family, list, strip }));
        // One response is decoded whole before anything can be stripped from it.
        let others = [(ClientGo, Whole), (KubeRs, Whole), (Floor, Whole), (Floor, Streaming)];
        let others = others.map(|(family, list)| Self { family, list, strip: false });
        [LOOKOUT].into_iter().chain(peers).chain(others).collect()
    }

    pub(super) fn start(
        &self,
        programs: &Path,
        kubeconfig: &Path,
        resource: Resource,
        subscribers: usize,
    ) -> anyhow::Result<Process> {
        let settings =
            Settings { kubeconfig: kubeconfig.into(), resource, list: self.list, strip: self.strip, subscribers };
        let program = programs.join(format!("contender-{}", self.family.name()));
        let mut command = process::Command::new(&program);
        // No tuning of a collector or allocator, and no proxy, leaks in from the caller.
        command.env_clear().arg(serde_json::to_string(&settings)?).stdin(Stdio::piped()).stdout(Stdio::piped());
        let started = Instant::now();
        let mut child = command.spawn().with_context(|| format!("cannot start {}", program.display()))?;

        let (stdout, (sender, replies)) = (child.stdout.take().context("no pipe")?, channel());
        thread::spawn(move || {
            BufReader::new(stdout).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Ok(Process { child, replies, started })
    }
}

impl Family {
    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Lookout => "lookout",
            Self::ClientGo => "client-go",
            Self::KubeRs => "kube-rs",
            Self::Floor => "floor",
            Self::ControllerManager => "kube-controller-manager",
        }
    }
}

impl fmt::Display for Contender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.family.name())?;
        if self.list != List::Default {
            write!(f, " {}", format!("{:?}", self.list).to_lowercase())?;
        }
        f.write_str(if self.strip { " stripped" } else { "" })
    }
}

pub(super) struct Process {
    child: Child,
    replies: Receiver<String>,
    started: Instant,
}

impl Process {
    /// Waits for the sync, and gives its `wall` time, `cpu` time and `peak` memory.
    pub(super) fn synced(&self) -> anyhow::Result<Figures> {
        let mut figures = self.reply()?;
        figures.extend([("wall".into(), self.started.elapsed().as_secs_f64()), ("peak".into(), self.peak()?)]);
        Ok(figures)
    }

    pub(super) fn ask(&mut self, command: &Command) -> anyhow::Result<Figures> {
        writeln!(self.child.stdin.as_mut().context("no pipe")?, "{}", serde_json::to_string(command)?)?;
        self.reply()
    }

    /// The figures by which contenders are checked against each other.
    pub(super) fn contents(&mut self, expected: usize) -> anyhow::Result<(&'static str, f64)> {
        let figures = self.ask(&Command::Digest)?;
        anyhow::ensure!(figures["count"] == expected as f64, "it holds {} objects, not {expected}", figures["count"]);
        Ok(("digest", figures["digest"]))
    }

    pub(super) fn peak(&self) -> anyhow::Result<f64> {
        memory(self.child.id(), "VmHWM:")
    }

    pub(super) fn resident(&self) -> anyhow::Result<f64> {
        memory(self.child.id(), "VmRSS:")
    }

    fn reply(&self) -> anyhow::Result<Figures> {
        Ok(serde_json::from_str(&self.replies.recv_timeout(PATIENCE).context("it did not answer")?)?)
    }
}

/// In bytes.
pub(super) fn memory(process: u32, field: &str) -> anyhow::Result<f64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"))?;
    let kib = status.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB")).context("it has ended")?;
    Ok(kib.trim().parse::<f64>()? * 1024.0)
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}
