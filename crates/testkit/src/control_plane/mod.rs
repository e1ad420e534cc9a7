//! etcd and kube-apiserver on loopback.

mod backup;
mod credentials;
mod directory;
mod flags;
mod process;
mod readiness;
mod upstream;

use std::path::PathBuf;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use kube_lookout::client::Connect;

pub use self::backup::Backup;
use self::credentials::Credentials;
use self::directory::Directory;
use self::flags::Ports;
use self::process::Server;
use self::readiness::Probe;
pub use self::upstream::Upstream;
use crate::error::Step;
use crate::{Binaries, Kubectl, Result};

const START_DEADLINE: Duration = Duration::from_secs(120);
const PORT_ATTEMPTS: u32 = 5;

/// How to start a [`ControlPlane`].
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Builder {
    directory: Option<PathBuf>,
    kubernetes_version: Option<String>,
    etcd: Option<PathBuf>,
    service_account_admission: bool,
    api_server_flags: Vec<String>,
}

/// A running etcd and kube-apiserver, on free loopback ports, with fresh credentials.
///
/// They end when this is dropped, or when the process ends in any way, `kill -9` included. It needs no async runtime,
/// so tests can share one in a `static`.
pub struct ControlPlane {
    /// First, so that the servers end before their folder goes.
    servers: Mutex<Servers>,
    directory: Directory,
    binaries: Binaries,
    credentials: Credentials,
    options: Builder,
    ports: Ports,
}

#[derive(Default)]
struct Servers {
    api: Option<Server>,
    etcd: Option<Server>,
}

impl Builder {
    /// Keeps the objects in a folder, so that the same folder brings them back. By default, all is temporary.
    pub fn directory(self, path: impl Into<PathBuf>) -> Self {
        Self { directory: Some(path.into()), ..self }
    }

    /// Runs one of the pinned releases, such as `1.33`. See [`Binaries::locate`].
    pub fn kubernetes_version(self, version: impl Into<String>) -> Self {
        Self { kubernetes_version: Some(version.into()), ..self }
    }

    /// Runs this etcd instead. The pinned one, 3.4, is too old for streaming lists.
    pub fn etcd(self, program: impl Into<PathBuf>) -> Self {
        Self { etcd: Some(program.into()), ..self }
    }

    /// Refuses pods whose ServiceAccount is missing, as a real cluster does. This is off by default, because without
    /// a controller no namespace has the `default` account.
    pub fn service_account_admission(self, enabled: bool) -> Self {
        Self { service_account_admission: enabled, ..self }
    }

    /// Adds a flag to kube-apiserver's command line, such as `--runtime-config=api/all=true`.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Starts the servers, and blocks until they are ready. The first start on a machine downloads them.
    pub fn start(self) -> Result<ControlPlane> {
        let directory = self.directory.as_deref().map_or_else(Directory::temporary, Directory::persistent)?;
        let mut binaries = Binaries::locate(self.kubernetes_version.as_deref())?;
        if let Some(etcd) = &self.etcd {
            binaries.etcd = etcd.canonicalize().step(format_args!("find {}", etcd.display()))?;
        }
        let credentials = Credentials::create(&directory)?;
        let ports = Ports::free().step("find free ports")?;
        let mut plane =
            ControlPlane { servers: Mutex::default(), directory, binaries, credentials, options: self, ports };

        let mut attempts = 1;
        while let Err(error) = plane.start_servers() {
            let mut servers = std::mem::take(&mut *plane.servers());
            if attempts == PORT_ATTEMPTS || !servers.iter().any(|server| server.lost_its_port()) {
                return Err(error);
            }
            attempts += 1;
            plane.ports = Ports::free().step("find free ports")?;
        }
        plane.directory.write(&plane.kubeconfig(), &plane.credentials.kubeconfig(&plane.url()))?;
        Ok(plane)
    }
}

impl ControlPlane {
    /// The default settings, to change or to [start](Builder::start).
    pub fn builder() -> Builder {
        Builder::default()
    }

    /// The API server's address.
    pub fn url(&self) -> String {
        flags::url(self.ports.api)
    }

    /// A kubeconfig file with every right.
    pub fn kubeconfig(&self) -> PathBuf {
        self.directory.kubeconfig()
    }

    /// Writes a copy of the kubeconfig at the top of the folder, for others that wait for it to appear there.
    pub fn export_kubeconfig(&self) -> Result<PathBuf> {
        let path = self.directory.exported_kubeconfig();
        self.directory.write(&path, &self.credentials.kubeconfig(&self.url())).map(|()| path)
    }

    /// The file of the private key with which ServiceAccounts' tokens are signed.
    pub fn service_account_key(&self) -> PathBuf {
        self.directory.service_account_key()
    }

    /// The certificate that the API server is checked against, in PEM form.
    pub fn root_ca(&self) -> &str {
        &self.credentials.authority_pem
    }

    /// Its folder, which goes with it if it is temporary.
    pub fn directory(&self) -> &std::path::Path {
        self.directory.path()
    }

    /// The programs in use.
    pub fn binaries(&self) -> &Binaries {
        &self.binaries
    }

    /// A new client with every right. It works only within the Tokio runtime that made it.
    pub async fn client(&self) -> Result<kube::Client> {
        Connect::default().kubeconfig(self.kubeconfig()).connect().await.step("connect")
    }

    /// kubectl with every right.
    pub fn kubectl(&self) -> Kubectl {
        Kubectl::new(self.binaries.kubectl.clone(), self.kubeconfig(), self.directory.run().join("kubectl"))
    }

    /// Fails, with the end of its log, if a server has ended by itself.
    pub fn check_running(&self) -> Result<()> {
        self.servers().iter().try_for_each(Server::check_running)
    }

    /// Kills the API server, as a crash would. etcd keeps running.
    pub fn kill_api_server(&self) {
        self.servers().api = None;
    }

    /// Starts a killed API server again with the same address and credentials, and blocks until it is ready.
    pub fn restart_api_server(&self) -> Result<()> {
        self.kill_api_server();
        self.start_servers()
    }

    /// The API server's certificate and key, for a proxy that stands in for it.
    pub(crate) fn identity_files(&self) -> [PathBuf; 2] {
        ["api.crt", "api.key"].map(|name| self.directory.run().join(name))
    }

    pub(crate) fn kubeconfig_for(&self, url: &str) -> String {
        self.credentials.kubeconfig(url)
    }

    fn start_servers(&self) -> Result<()> {
        let (mut servers, folder) = (self.servers(), self.directory.run());
        if servers.etcd.is_none() {
            servers.etcd =
                Some(Server::spawn("etcd", &self.binaries.etcd, &flags::etcd(&self.options, self.ports), &folder)?);
        }
        let flags = flags::api_server(&self.options, self.ports);
        servers.api = Some(Server::spawn("kube-apiserver", &self.binaries.api_server, &flags, &folder)?);

        let (probe, deadline) = (Probe::new(self.url(), &self.credentials)?, Instant::now() + START_DEADLINE);
        while !probe.is_ready() {
            servers.iter().try_for_each(Server::check_running)?;
            if let Some(api) = servers.api.as_ref().filter(|_| Instant::now() > deadline) {
                return Err(api.failure(&format!("was not ready within {START_DEADLINE:?}")));
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }

    fn servers(&self) -> MutexGuard<'_, Servers> {
        self.servers.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Servers {
    /// etcd first: if it fails, so does the API server, with a less useful log.
    fn iter(&mut self) -> impl Iterator<Item = &mut Server> {
        self.etcd.iter_mut().chain(&mut self.api)
    }
}
