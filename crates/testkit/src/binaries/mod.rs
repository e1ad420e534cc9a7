//! Finds the programs of a control plane, downloading them if need be.

mod cache;
mod download;
mod pins;
mod unpack;

use std::env;
use std::path::{Path, PathBuf};

use self::cache::Cache;
use self::pins::{RELEASES, Release};
use crate::error::Step;
use crate::{Error, Result};

const ASSETS: &str = "KUBEBUILDER_ASSETS";

/// The paths of the programs.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Binaries {
    /// `etcd`.
    pub etcd: PathBuf,
    /// `kube-apiserver`.
    pub api_server: PathBuf,
    /// `kube-controller-manager`, which a folder of `KUBEBUILDER_ASSETS` may lack.
    pub controller_manager: Option<PathBuf>,
    /// `kube-scheduler`, likewise.
    pub scheduler: Option<PathBuf>,
    /// `kubectl`.
    pub kubectl: PathBuf,
}

impl Binaries {
    /// Takes them from the folder that `KUBEBUILDER_ASSETS` names, else from the user's cache, else downloads them
    /// from conda-forge into that cache. A `version`, such as `1.33`, overrides `KUBEBUILDER_ASSETS`.
    ///
    /// `LOOKOUT_CACHE_DIR` moves the cache, and `LOOKOUT_CONDA_CHANNEL` gives the URL of a mirror of conda-forge.
    /// Any number of threads and processes can call this at once.
    pub fn locate(version: Option<&str>) -> Result<Self> {
        match (version, variable(ASSETS)) {
            (None, Some(assets)) => Self::in_folder(Path::new(&assets)),
            (None, None) => Self::pinned(&RELEASES[0]),
            (Some(version), _) => Self::pinned(Release::find(version).ok_or_else(|| {
                let known = RELEASES.iter().map(|release| release.version).collect::<Vec<_>>().join(", ");
                Error(format!(
                    "there is no pinned build of Kubernetes {version:?}: choose from {known}, or set {ASSETS}"
                ))
            })?),
        }
    }

    fn in_folder(folder: &Path) -> Result<Self> {
        let find = |name| {
            folder.join(name).canonicalize().step(format_args!("find {name} in {ASSETS} ({})", folder.display()))
        };
        let (controller_manager, scheduler) = (find("kube-controller-manager").ok(), find("kube-scheduler").ok());
        Ok(Self {
            etcd: find("etcd")?,
            api_server: find("kube-apiserver")?,
            controller_manager,
            scheduler,
            kubectl: find("kubectl")?,
        })
    }

    fn pinned(release: &Release) -> Result<Self> {
        check_platform(env::consts::OS, env::consts::ARCH)?;
        let cache = Cache::of_user()?;
        let (etcd, server) = (cache.install(&pins::etcd())?, cache.install(&release.server())?);
        Ok(Self {
            etcd: etcd.join("etcd"),
            api_server: server.join("kube-apiserver"),
            controller_manager: Some(server.join("kube-controller-manager")),
            scheduler: Some(server.join("kube-scheduler")),
            kubectl: cache.install(&release.client())?.join("kubectl"),
        })
    }
}

fn check_platform(os: &str, architecture: &str) -> Result<()> {
    match (os, architecture) {
        ("linux", "x86_64") => Ok(()),
        _ => Err(Error(format!(
            "there is no pinned build of Kubernetes for {os} on {architecture}: set {ASSETS} to a folder that holds \
             etcd, kube-apiserver and kubectl, such as the one that `setup-envtest use -p path` prints"
        ))),
    }
}

fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_platform_without_a_build_is_told_what_to_set() {
        let error = check_platform("macos", "aarch64").unwrap_err().to_string();
        assert!(error.contains("macos on aarch64") && error.contains("set KUBEBUILDER_ASSETS"), "{error}");
    }

    #[test]
    fn versions_are_found_with_or_without_their_patch_number() {
        let found = ["1.33", "v1.33.4", "1.33.5", "1.3", "1", ""].map(|version| Some(Release::find(version)?.version));
        assert_eq!(found, [Some("1.33.4"), Some("1.33.4"), None, None, None, None]);
    }
}
