//! Replaces keepalived's file, and has it read again, only on a change and not too often.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, ensure};
use parking_lot::Mutex;
use tempfile::NamedTempFile;
use tokio::process::Command;
use tokio::task::spawn_blocking;
use tokio::time::Instant;

pub(super) struct Output {
    path: PathBuf,
    /// It exists from before a write until its reload has succeeded, so a crash between the two loses nothing.
    marker: PathBuf,
    command: Vec<String>,
    period: Duration,
    last_reload: Mutex<Option<Instant>>,
}

impl Output {
    pub(super) fn new(path: PathBuf, command: Vec<String>, period: Duration) -> anyhow::Result<Self> {
        ensure!(!path.is_dir(), "its output {} is a folder", path.display());
        draft_of(&path).with_context(|| format!("cannot write its output {}", path.display()))?;
        Ok(Self { marker: path.with_added_extension("pending"), path, command, period, last_reload: Mutex::default() })
    }

    /// Gives how long to wait, if it is too soon.
    pub(super) async fn publish(&self, text: String) -> anyhow::Result<Option<Duration>> {
        if fs::read(&self.path).is_ok_and(|stored| stored == text.as_bytes()) && !self.marker.exists() {
            return Ok(None);
        }
        if let Some(wait) = self.last_reload.lock().and_then(|last| self.period.checked_sub(last.elapsed())) {
            return Ok(Some(wait));
        }
        let (path, marker) = (self.path.clone(), self.marker.clone());
        let write = move || {
            fs::write(marker, "")?;
            let mut draft = draft_of(&path)?;
            draft.write_all(text.as_bytes())?;
            draft.as_file().sync_all()?;
            std::io::Result::Ok(draft.persist(path).map(drop)?)
        };
        spawn_blocking(write).await?.with_context(|| format!("cannot write {}", self.path.display()))?;
        let reloaded = self.reload().await;
        *self.last_reload.lock() = Some(Instant::now());
        reloaded?;
        fs::remove_file(&self.marker).with_context(|| format!("cannot remove {}", self.marker.display()))?;
        tracing::info!(path = %self.path.display(), "reloaded keepalived");
        Ok(None)
    }

    async fn reload(&self) -> anyhow::Result<()> {
        let (program, arguments) = self.command.split_first().context("the reloadCommand is empty")?;
        // Its errors go to this process's log. A pipe would be held open by any daemon that it starts.
        let mut command = Command::new(program);
        let status =
            command.args(arguments).stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true).status().await;
        let status = status.with_context(|| format!("cannot run the reloadCommand {program:?}"))?;
        ensure!(status.success(), "the reloadCommand {program:?} failed: {status}");
        Ok(())
    }
}

/// Beside it, since a rename is atomic only within one file system.
fn draft_of(path: &Path) -> std::io::Result<NamedTempFile> {
    NamedTempFile::new_in(std::path::absolute(path)?.with_file_name(""))
}
