//! The files of `--apply`. kubectl applies them, so they mean exactly what they would to the user's own kubectl.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Context, ensure};
use kube_lookout_testkit::Kubectl;

use crate::input::Input;

const LIMIT_MIB: u64 = 64;
const ATTEMPTS: u32 = 10;
const RETRY_INTERVAL: Duration = Duration::from_millis(300);
/// What kubectl says of an object whose CRD or namespace, from the same file, is not ready for it yet.
const TOO_EARLY: [&str; 2] = ["no matches for kind", "error looking up service account"];
const EMPTY: &str = "no objects passed to apply";

pub(super) struct Manifests(Vec<(Input, Vec<u8>)>);

impl Manifests {
    /// Reads them all at once, so that a wrong path is reported before the cluster starts.
    pub(super) fn read(paths: &[PathBuf]) -> anyhow::Result<Self> {
        let mut manifests = Vec::new();
        for path in paths {
            let files = files_at(path).with_context(|| format!("cannot read {}", path.display()))?;
            ensure!(!files.is_empty(), "{} holds no .yaml, .yml or .json file", path.display());
            for file in files.into_iter().map(Input) {
                manifests.push((file.clone(), file.read(LIMIT_MIB)?));
            }
        }
        Ok(Self(manifests))
    }

    /// Gives what kubectl printed.
    pub(super) fn apply(self, kubectl: &Kubectl) -> anyhow::Result<String> {
        let mut printed = String::new();
        for (file, content) in &self.0 {
            match apply(kubectl, content) {
                // kubectl takes an empty file among others.
                Err(error) if error.to_string().contains(EMPTY) => {}
                outcome => printed += &outcome.with_context(|| format!("cannot apply {file}"))?,
            }
        }
        ensure!(self.0.is_empty() || !printed.is_empty(), "the files of --apply hold no object");
        Ok(printed)
    }
}

fn apply(kubectl: &Kubectl, content: &[u8]) -> Result<String, kube_lookout_testkit::Error> {
    for _ in 1..ATTEMPTS {
        match kubectl.apply(content) {
            Err(error) if TOO_EARLY.iter().any(|sign| error.to_string().contains(sign)) => {
                thread::sleep(RETRY_INTERVAL)
            }
            outcome => return outcome,
        }
    }
    kubectl.apply(content)
}

fn files_at(path: &Path) -> io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.into()]);
    }
    let mut files = fs::read_dir(path)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.retain(|file| {
        file.is_file() && file.extension().is_some_and(|end| end == "yaml" || end == "yml" || end == "json")
    });
    files.sort();
    Ok(files)
}
