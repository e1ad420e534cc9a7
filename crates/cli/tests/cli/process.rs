//! Runs the binary, and reads what it prints.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::{Duration, Instant};

use serde_json::Value;

/// The first start on a machine includes a download.
const PATIENCE: Duration = Duration::from_secs(300);

/// `lookout` with the words of a line. It can find no cluster but the one in `kubeconfig`.
pub(crate) fn lookout(kubeconfig: impl AsRef<Path>, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_lookout"));
    command.args(line.split_whitespace()).env("KUBECONFIG", kubeconfig.as_ref()).env_remove("KUBERNETES_SERVICE_HOST");
    command.stdin(Stdio::null());
    command
}

/// What a command that must succeed printed.
pub(crate) fn success(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The command must exit with `code`, print no data, and give one error that has all of `causes`.
pub(crate) fn assert_fails(command: &mut Command, code: i32, causes: &[&str]) {
    let output = command.output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let said: Vec<_> = stderr
        .lines()
        .filter(|line| {
            !line.contains(" INFO ")
                && !line.contains(" WARN no root CA")
                && !line.contains("v1 Endpoints is deprecated")
                && !line.contains("--help")
                && !line.is_empty()
        })
        .collect();
    let is_clear =
        matches!(said[..], [error] if error.starts_with("error: ") && causes.iter().all(|cause| error.contains(cause)));
    assert!(is_clear && output.stdout.is_empty() && output.status.code() == Some(code), "{command:?}: {output:?}");
}

/// A command that is still running. It is killed when this is dropped.
pub(crate) struct Running {
    pub(crate) child: Child,
    pub(crate) stdout: Lines,
    pub(crate) stderr: Lines,
}

impl Running {
    pub(crate) fn start(command: &mut Command) -> Self {
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        Self { stdout: Lines::of(child.stdout.take().unwrap()), stderr: Lines::of(child.stderr.take().unwrap()), child }
    }

    pub(crate) fn event(&mut self) -> Value {
        serde_json::from_str(&self.stdout.until("")).unwrap()
    }

    pub(crate) fn peak_mib(&self) -> u64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        peak.trim().parse::<u64>().unwrap() / 1024
    }

    /// Sends a signal, and gives the exit code.
    pub(crate) fn end(&mut self, signal: &str) -> Option<i32> {
        self.signal(signal);
        self.child.wait().unwrap().code()
    }

    pub(crate) fn signal(&self, signal: &str) {
        success(Command::new("sh").args(["-c", &format!("kill -{signal} {}", self.child.id())]));
    }

    /// Waits for the log to name the admin address.
    pub(crate) fn admin(&mut self) -> Admin {
        let line = self.stderr.until("serving metrics");
        let port: String = line.split_once("127.0.0.1:").unwrap().1.chars().take_while(char::is_ascii_digit).collect();
        Admin(format!("http://127.0.0.1:{port}"))
    }
}

pub(crate) struct Admin(String);

impl Admin {
    pub(crate) fn get(&self, path: &str) -> String {
        let agent = ureq::Agent::from(ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build());
        agent.get(format!("{}{path}", self.0)).call().unwrap().body_mut().read_to_string().unwrap()
    }

    /// The sum of the series that have all these texts.
    pub(crate) fn metric(&self, texts: &[&str]) -> u64 {
        let page = self.get("/metrics");
        let series = page.lines().filter(|line| !line.starts_with('#') && texts.iter().all(|text| line.contains(text)));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
        if std::thread::panicking() {
            eprintln!("the rest of its log: {:#?}", self.stderr.0.try_iter().collect::<Vec<_>>());
        }
    }
}

pub(crate) struct Lines(Receiver<String>);

impl Lines {
    fn of(pipe: impl Read + Send + 'static) -> Self {
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(pipe).lines().map_while(Result::ok).try_for_each(|line| sender.send(line))
        });
        Self(lines)
    }

    /// Skips to the next line that has this text.
    pub(crate) fn until(&mut self, text: &str) -> String {
        self.through(text).pop().unwrap()
    }

    /// The lines up to and including the next that has this text.
    pub(crate) fn through(&mut self, text: &str) -> Vec<String> {
        let (deadline, mut lines) = (Instant::now() + PATIENCE, Vec::<String>::new());
        while !lines.last().is_some_and(|line| line.contains(text)) {
            let line = self.0.recv_timeout(deadline - Instant::now());
            lines.push(line.unwrap_or_else(|error| panic!("no {text:?} in {lines:#?}: {error}")));
        }
        lines
    }
}
