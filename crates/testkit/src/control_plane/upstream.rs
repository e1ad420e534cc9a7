use std::ffi::OsString;

use tempfile::TempDir;

use super::ControlPlane;
use super::process::Server;
use crate::error::Step;
use crate::{Error, Result};

/// The real kube-controller-manager. It is killed when this is dropped, or when the process ends.
pub struct ControllerManager {
    server: Server,
    _folder: TempDir,
}

impl ControlPlane {
    /// Starts kube-controller-manager with every right and these flags, such as `--controllers=replicaset-controller`.
    ///
    /// It listens on no port, and this does not wait for it.
    pub fn start_controller_manager(
        &self,
        flags: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<ControllerManager> {
        const NAME: &str = "kube-controller-manager";
        let program = self.binaries.controller_manager.as_ref();
        let program =
            program.ok_or_else(|| Error(format!("KUBEBUILDER_ASSETS has no {NAME}: add it, or unset the variable")))?;
        let folder = tempfile::tempdir_in(self.directory.run()).step("make a folder")?;
        let own = ["--kubeconfig".into(), self.kubeconfig().into(), "--secure-port=0".into()];
        let flags: Vec<OsString> = own.into_iter().chain(flags.into_iter().map(Into::into)).collect();
        Ok(ControllerManager { server: Server::spawn(NAME, program, &flags, folder.path())?, _folder: folder })
    }
}

impl ControllerManager {
    /// Fails, with the end of its log, if it has ended by itself.
    pub fn check_running(&mut self) -> Result<()> {
        self.server.check_running()
    }
}
