use std::path::Path;
use std::{fs, io};

use tempfile::TempDir;

use super::{ControlPlane, Servers};
use crate::Result;
use crate::error::Step;

/// A copy of everything that a [`ControlPlane`] has stored.
pub struct Backup(TempDir);

impl ControlPlane {
    /// Stops the servers, copies etcd's files, and blocks until the servers are ready again.
    pub fn back_up(&self) -> Result<Backup> {
        let backup = Backup(TempDir::new().step("create a temporary folder")?);
        self.while_stopped(|data| copy_folder(data, backup.0.path())).map(|()| backup)
    }

    /// Starts again from a backup, so that objects and versions go back in time. Address and credentials stay.
    pub fn restore(&self, backup: &Backup) -> Result<()> {
        self.while_stopped(|data| fs::remove_dir_all(data).and_then(|()| copy_folder(backup.0.path(), data)))
    }

    fn while_stopped(&self, work: impl FnOnce(&Path) -> io::Result<()>) -> Result<()> {
        *self.servers() = Servers::default();
        work(&self.directory.etcd()).step("copy etcd's files")?;
        self.start_servers()
    }
}

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    fs::set_permissions(to, fs::metadata(from)?.permissions())?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let entry = entry?;
        let (from, to) = (entry.path(), to.join(entry.file_name()));
        if entry.file_type()?.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }
    })
}
