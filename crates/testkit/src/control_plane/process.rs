//! Child processes that end with this one, even if it is killed.
//!
//! Each runs under a shell that waits for a pipe from this process to close. Linux's `PDEATHSIG` would not do: it
//! fires when the thread that spawned the child ends.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use crate::error::Step;
use crate::{Error, Result};

const RUN_UNTIL_PIPE_CLOSES: &str = r#"
exec 3<&0
"$@" </dev/null 3<&- &
server=$!
{ read -r _ <&3; kill -KILL $server; } &
wait $server
status=$?
kill $! 2>/dev/null
wait
exit $status"#;

/// A second try covers a server that was still writing while it was being killed.
const REMOVE_WHEN_PIPE_CLOSES: &str = r#"read -r _; rm -rf -- "$1" || { sleep 1; rm -rf -- "$1"; }"#;

const LOG_TAIL_BYTES: i64 = 64 << 10;
const LOG_TAIL_LINES: usize = 5;

/// A shell that does its last job when this is dropped, or when this process ends.
pub(super) struct Supervisor(Child);

impl Supervisor {
    pub(super) fn remove_at_end(folder: &Path) -> io::Result<Self> {
        shell(REMOVE_WHEN_PIPE_CLOSES).arg(folder).stdout(Stdio::null()).stderr(Stdio::null()).spawn().map(Self)
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        // This closes the pipe first.
        _ = self.0.wait();
    }
}

fn shell(script: &str) -> Command {
    let mut shell = Command::new("/bin/sh");
    // A group of its own keeps a terminal's Ctrl-C from reaching the servers before their users have stopped.
    shell.args(["-c", script, "lookout-supervisor"]).stdin(Stdio::piped()).process_group(0);
    shell
}

pub(super) struct Server {
    name: &'static str,
    supervisor: Supervisor,
    log: PathBuf,
}

impl Server {
    /// Runs a program in `folder`, with its log there.
    pub(super) fn spawn(
        name: &'static str,
        program: &Path,
        arguments: &[impl AsRef<OsStr>],
        folder: &Path,
    ) -> Result<Self> {
        let log = folder.join(format!("{name}.log"));
        let spawn = || {
            let output = File::create(&log)?;
            let mut command = shell(RUN_UNTIL_PIPE_CLOSES);
            // The user's `ETCD_*` and proxy variables are meant for other servers.
            command.env_clear().current_dir(folder).arg(program).args(arguments);
            command.stdout(output.try_clone()?).stderr(output).spawn()
        };
        let supervisor = Supervisor(spawn().step(format_args!("start {}", program.display()))?);
        Ok(Self { name, supervisor, log })
    }

    pub(super) fn check_running(&mut self) -> Result<()> {
        match self.supervisor.0.try_wait().step(format_args!("check on {}", self.name))? {
            None => Ok(()),
            Some(status) => Err(self.failure(&format!("has ended ({status})"))),
        }
    }

    pub(super) fn failure(&self, what: &str) -> Error {
        let log = self.log_tail();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n  ");
        Error(format!("{} {what}; its log ends:\n  {tail}", self.name))
    }

    pub(super) fn lost_its_port(&self) -> bool {
        self.log_tail().contains("address already in use")
    }

    fn log_tail(&self) -> String {
        let mut tail = Vec::new();
        if let Ok(mut log) = File::open(&self.log) {
            // This fails on a short log, which is then read from its start.
            _ = log.seek(SeekFrom::End(-LOG_TAIL_BYTES));
            _ = log.read_to_end(&mut tail);
        }
        String::from_utf8_lossy(&tail).into()
    }
}
