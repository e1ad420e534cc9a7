use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use anyhow::{Context, ensure};

/// A file that the user named, where `-` is standard input.
#[derive(Clone)]
pub(crate) struct Input(pub(crate) PathBuf);

impl Input {
    pub(crate) fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(if self.is_stdin() { Box::new(io::stdin()) } else { Box::new(File::open(&self.0)?) })
    }

    pub(crate) fn read(&self, limit_mib: u64) -> anyhow::Result<Vec<u8>> {
        let read = || read_to_limit(self.open()?, limit_mib);
        read().with_context(|| format!("cannot read {self}"))
    }

    fn is_stdin(&self) -> bool {
        self.0.as_os_str() == "-"
    }
}

pub(crate) fn read_to_limit(reader: impl Read, limit_mib: u64) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = reader.take((limit_mib << 20) + 1).read_to_end(&mut bytes)?;
    ensure!(length as u64 <= limit_mib << 20, "it is larger than the limit of {limit_mib} MiB");
    Ok(bytes)
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stdin() { f.write_str("standard input") } else { self.0.display().fmt(f) }
    }
}
