use std::ffi::OsString;
use std::path::Path;

use tempfile::TempDir;

use super::ControlPlane;
use super::process::Server;
use crate::error::Step;
use crate::{Error, Result};

/// The real kube-controller-manager or kube-scheduler. It is killed when this is dropped, or when the process ends.
pub struct Upstream {
    server: Server,
    _folder: TempDir,
}

impl ControlPlane {
    /// Starts kube-controller-manager with every right and these flags, such as `--controllers=replicaset-controller`.
    ///
    /// It listens on no port, and this does not wait for it.
    pub fn start_controller_manager(&self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Upstream> {
        // With these, its token controller can run. Its folder is in `run`.
        let tokens = ["--service-account-private-key-file=../../service-account.key", "--root-ca-file=../api-ca.crt"];
        let flags = tokens.map(OsString::from).into_iter().chain(flags.into_iter().map(Into::into));
        self.start_upstream("kube-controller-manager", self.binaries.controller_manager.as_deref(), flags)
    }

    /// The same for kube-scheduler.
    pub fn start_scheduler(&self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Upstream> {
        self.start_upstream("kube-scheduler", self.binaries.scheduler.as_deref(), flags)
    }

    fn start_upstream(
        &self,
        name: &'static str,
        program: Option<&Path>,
        flags: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Upstream> {
        let program =
            program.ok_or_else(|| Error(format!("KUBEBUILDER_ASSETS has no {name}: add it, or unset the variable")))?;
        let folder = tempfile::tempdir_in(self.directory.run()).step("make a folder")?;
        let own = ["--kubeconfig".into(), self.kubeconfig().into(), "--secure-port=0".into()];
        let flags: Vec<OsString> = own.into_iter().chain(flags.into_iter().map(Into::into)).collect();
        Ok(Upstream { server: Server::spawn(name, program, &flags, folder.path())?, _folder: folder })
    }
}

impl Upstream {
    /// Fails, with the end of its log, if it has ended by itself.
    pub fn check_running(&mut self) -> Result<()> {
        self.server.check_running()
    }
}
