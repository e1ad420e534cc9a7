//! Serves one contender one streaming list over loopback, and then whatever events a scenario sends.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::channel;
use std::time::Duration;

use anyhow::{Context, ensure};
use kube_lookout_wire::Encoding;
use serde_json::json;

use super::Bench;
use super::process::{Contender, Process};
use super::recording::{FIRST_VERSION, Recording, Variant, write_end_of_list};
use crate::contender::{Command, Figures, Resource};

const WRITE_BYTES: usize = 128 << 10;

pub(super) struct Replay<'a> {
    pub(super) process: Process,
    recording: &'a Recording,
    socket: TcpStream,
    encoding: Encoding,
    unsent: Vec<u8>,
    version: u64,
}

impl<'a> Replay<'a> {
    /// Starts the contender, and waits for its request.
    pub(super) fn start(
        bench: &Bench<'_>,
        recording: &'a Recording,
        contender: &Contender,
        subscribers: usize,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let kubeconfig = tempfile::NamedTempFile::new()?;
        let config = json!({
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr()?)}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay", "user": "replay"}}],
            "users": [{"name": "replay", "user": {}}],
            "current-context": "replay",
        });
        std::fs::write(&kubeconfig, config.to_string())?;
        let process = contender.start(&bench.programs, kubeconfig.path(), Resource::Pods, subscribers)?;

        let (sender, accepted) = channel();
        std::thread::spawn(move || sender.send(listener.accept()));
        let (mut socket, _) = accepted.recv_timeout(Duration::from_secs(30)).context("it did not connect")??;
        socket.set_nodelay(true)?;
        socket.set_write_timeout(Some(Duration::from_secs(60)))?;
        let request: String =
            BufReader::new(&socket).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
        ensure!(request.contains("sendInitialEvents=true"), "it did not ask for a streaming list: {request}");
        let (encoding, parameter) = match request.contains(Encoding::Protobuf.media_type()) {
            true => (Encoding::Protobuf, ";stream=watch"),
            false => (Encoding::Json, ""),
        };
        write!(
            socket,
            "HTTP/1.1 200 OK\r\nContent-Type: {}{parameter}\r\nConnection: close\r\n\r\n",
            encoding.media_type()
        )?;
        Ok(Self { process, recording, socket, encoding, unsent: Vec::new(), version: FIRST_VERSION })
    }

    /// Lists each recorded pod once for each of some rollouts, and gives the figures of the sync.
    pub(super) fn list(&mut self, rollouts: u32) -> anyhow::Result<Figures> {
        for rollout in 0..rollouts {
            (0..self.recording.pods()).try_for_each(|pod| self.send("ADDED", pod, Variant { rollout, restarts: 0 }))?;
        }
        write_end_of_list(self.encoding, self.version, &mut self.unsent);
        self.flush()?;
        self.process.synced()
    }

    pub(super) fn send(&mut self, event_type: &str, pod: usize, variant: Variant) -> anyhow::Result<()> {
        self.version += 1;
        self.recording.write(self.encoding, event_type, pod, variant, self.version, &mut self.unsent);
        if self.unsent.len() >= WRITE_BYTES { self.flush() } else { Ok(()) }
    }

    /// Gives [`settle`](Self::settle) something to wait for after a list, whose items subscribers may get in any order.
    pub(super) fn send_marker(&mut self) -> anyhow::Result<()> {
        self.send("MODIFIED", 0, Variant::default())
    }

    /// Sends a change by itself, with the time as its version.
    pub(super) fn send_timed(&mut self, pod: usize, variant: Variant) -> anyhow::Result<()> {
        self.version = self.version.max(crate::contender::now_micros() - 1);
        self.send("MODIFIED", pod, variant)?;
        self.flush()
    }

    /// Waits until every subscriber has seen the last event. kube-rs tells subscribers of no deletion.
    pub(super) fn settle(&mut self) -> anyhow::Result<Figures> {
        self.flush()?;
        self.process.ask(&Command::Await { version: self.version })
    }

    fn flush(&mut self) -> anyhow::Result<()> {
        self.socket.write_all(&self.unsent).context("it stopped reading")?;
        self.unsent.clear();
        Ok(())
    }
}
