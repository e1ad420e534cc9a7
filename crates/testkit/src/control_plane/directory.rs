//! The folder of a control plane.
//!
//! | Name | Holds | Lasts |
//! |---|---|---|
//! | `lookout-format` | The format's version, `1`. Locked while the folder is in use | Always |
//! | `etcd/` | The objects | Always |
//! | `service-account.key` | The key that signs tokens, so that they outlive a restart | Always |
//! | `volumes/` | In `lookout dev`, a folder for each provisioned volume | Always |
//! | `tenant-1/` and so on | In `lookout dev`, a folder like this one for each tenant | Always |
//! | `run/` | Certificates, the admin token, logs and kubectl's cache | Until the next start |
//! | `kubeconfig` | The admin's configuration | From its export until the servers stop |

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::process::Supervisor;
use crate::Result;
use crate::error::Step;

const FORMAT_FILE: &str = "lookout-format";
const FORMAT: &str = "1";

pub(super) struct Directory {
    path: PathBuf,
    lock: File,
    /// Removes a temporary folder, or else the exported kubeconfig, however this process ends.
    remover: Option<Supervisor>,
}

impl Directory {
    pub(super) fn temporary() -> Result<Self> {
        let create = || {
            let path = tempfile::Builder::new().prefix("lookout-").tempdir()?.keep();
            Self::claim(&path, Some(Supervisor::remove_at_end(&path)?))
        };
        create().step("create a temporary folder")
    }

    pub(super) fn persistent(path: &Path) -> Result<Self> {
        create_private(path)
            .and_then(|()| Self::claim(path, None))
            .step(format_args!("use the folder {}", path.display()))
    }

    fn claim(path: &Path, remover: Option<Supervisor>) -> io::Result<Self> {
        let path = path.canonicalize()?;
        let owned = ["etcd", "service-account.key", "run", "kubeconfig"];
        if !path.join(FORMAT_FILE).exists()
            && let Some(name) = owned.into_iter().find(|name| path.join(name).symlink_metadata().is_ok())
        {
            return Err(io::Error::other(format!("it holds {name:?}, which Lookout did not make and would overwrite")));
        }

        let mut lock = File::options().read(true).append(true).create(true).open(path.join(FORMAT_FILE))?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => io::Error::other("another control plane is running in it"),
            TryLockError::Error(error) => error,
        })?;
        let mut format = String::new();
        lock.read_to_string(&mut format)?;
        match format.trim() {
            "" => writeln!(lock, "{FORMAT}")?,
            FORMAT => {}
            other => {
                return Err(io::Error::other(format!(
                    "it has format {other:?}, and this Lookout reads format {FORMAT}"
                )));
            }
        }

        let remover = remover.map_or_else(|| Supervisor::remove_at_end(&path.join("kubeconfig")), Ok)?;
        let directory = Self { path, lock, remover: Some(remover) };
        ignore_absence(fs::remove_file(directory.exported_kubeconfig()))?;
        ignore_absence(fs::remove_dir_all(directory.run()))?;
        create_private(&directory.run())?;
        Ok(directory)
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn etcd(&self) -> PathBuf {
        self.path.join("etcd")
    }

    pub(super) fn run(&self) -> PathBuf {
        self.path.join("run")
    }

    pub(super) fn kubeconfig(&self) -> PathBuf {
        self.run().join("kubeconfig")
    }

    pub(super) fn exported_kubeconfig(&self) -> PathBuf {
        self.path.join("kubeconfig")
    }

    pub(super) fn service_account_key(&self) -> PathBuf {
        self.path.join("service-account.key")
    }

    /// Writes a file that only its owner can read, and that appears whole or not at all.
    pub(super) fn write(&self, path: &Path, content: &str) -> Result<()> {
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(self.run())?;
            file.write_all(content.as_bytes())?;
            file.persist(path).map(drop).map_err(io::Error::from)
        };
        write().step(format_args!("write {}", path.display()))
    }
}

impl Drop for Directory {
    fn drop(&mut self) {
        drop(self.remover.take());
        // A child that another thread is spawning shares the lock for a moment, and would prolong it.
        _ = self.lock.unlock();
    }
}

fn create_private(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

fn ignore_absence(removal: io::Result<()>) -> io::Result<()> {
    removal.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
