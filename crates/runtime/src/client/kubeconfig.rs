//! Finds a cluster's address and credentials, as kubectl does.

use std::env;
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{
    AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig, KubeconfigError, NamedCluster, NamedContext,
};

use super::ConnectError;
use super::dial::bare_host;
use super::tls::{Pem, Trust};
use super::user_entry::UserEntry;
use crate::report::report;

/// A server, and how to log in to it.
pub(super) struct Target {
    /// Its CA is not used: kube refuses some bundles that kubectl takes.
    pub(super) config: Config,
    pub(super) authority: Option<Pem>,
    /// Set if the user comes from a file.
    pub(super) user_entry: Option<UserEntry>,
}

impl Target {
    pub(super) fn anonymous(cluster: Cluster) -> Result<Self, String> {
        Self::new(cluster, AuthInfo::default(), None)
    }

    fn new(mut cluster: Cluster, mut user: AuthInfo, namespace: Option<String>) -> Result<Self, String> {
        if let Some(exec) = user.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
            exec.cluster = Some(ExecAuthCluster::try_from(&cluster).map_err(|error| cause_of(&error))?);
        }
        let data = cluster.certificate_authority_data.take();
        let path = cluster.certificate_authority.take();
        let authority = Pem::from_fields("certificate-authority", data.as_deref(), path.as_deref())?;
        cluster.server = cluster.server.map(with_scheme).transpose()?;
        let named_proxy = cluster.proxy_url.as_ref().and_then(|url| url.parse().ok());

        let context = Context { namespace, ..Context::default() };
        let only_this = Kubeconfig {
            current_context: Some(String::new()),
            contexts: vec![NamedContext { context: Some(context), ..NamedContext::default() }],
            clusters: vec![NamedCluster { cluster: Some(cluster), ..NamedCluster::default() }],
            ..Kubeconfig::default()
        };
        let mut config = Config::try_from(only_this).map_err(|error| cause_of(&error))?;
        // As in kubectl, only a proxy from the environment is subject to NO_PROXY, and it does not apply to this machine.
        config.proxy_url = named_proxy.or(config.proxy_url.take().filter(|_| !is_loopback(&config.cluster_url)));

        let is_tls = config.cluster_url.scheme_str() == Some("https");
        if is_tls && config.accept_invalid_certs && authority.is_some() {
            return Err("its cluster has both a certificate authority and insecure-skip-tls-verify".into());
        }
        config.auth_info = if is_tls { user } else { without_credentials(user) };
        Ok(Self { config, authority, user_entry: None })
    }

    fn in_cluster(config: Config) -> Self {
        Self { authority: config.root_cert_file.clone().map(Pem::File), config, user_entry: None }
    }

    /// Reads the CA's file, if there is one.
    pub(super) fn trust(&self) -> Result<Trust, String> {
        Ok(match &self.authority {
            Some(authority) => Trust::Certificates(authority.bundle()?.into()),
            None if self.config.accept_invalid_certs => Trust::Anyone,
            None => Trust::System,
        })
    }
}

pub(super) fn find(file: Option<&Path>, context: Option<&str>) -> Result<Target, ConnectError> {
    let candidates = file.map_or_else(default_paths, |path| vec![path.into()]);
    let files: Vec<_> = candidates.iter().filter(|path| file.is_some() || path.exists()).collect();
    if files.is_empty() {
        let missing = || ConnectError(format!("no kubeconfig found at {}", list(&candidates)));
        if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(missing());
        }
        let config =
            Config::incluster().map_err(|error| ConnectError(format!("{}, and {}", missing(), report(&error))));
        return config.map(Target::in_cluster);
    }

    let mut merged = Kubeconfig::default();
    let mut user_entries = Vec::new();
    for file in &files {
        let next = super::document::read(file).map_err(|cause| unusable(&[file], &cause))?;
        let path = std::path::absolute(file).map_err(|error| unusable(&[file], &error.to_string()))?;
        user_entries
            .extend(next.auth_infos.iter().map(|user| UserEntry { file: path.clone(), name: user.name.clone() }));
        merged = merged.merge(next).map_err(|error| unusable(&[file], &cause_of(&error)))?;
    }
    let user = chosen(&merged, context).ok().and_then(|context| context.user.as_ref());
    let user_entry = user_entries.into_iter().find(|entry| Some(&entry.name) == user);
    let target = choose(&merged, context).map_err(|cause| unusable(&files, &cause))?;
    Ok(Target { user_entry, ..target })
}

pub(super) fn choose(kubeconfig: &Kubeconfig, context: Option<&str>) -> Result<Target, String> {
    let context = chosen(kubeconfig, context)?;
    let user = context.user.as_ref().map(|name| {
        let user = kubeconfig.auth_infos.iter().find(|named| named.name == *name);
        user.ok_or_else(|| format!("it has no user named {name:?}"))
    });
    let user = user.transpose()?.and_then(|named| named.auth_info.clone()).unwrap_or_default();
    let cluster = kubeconfig.clusters.iter().find(|named| named.name == context.cluster);
    let cluster = cluster.and_then(|named| named.cluster.clone());
    let cluster = cluster.ok_or_else(|| format!("it has no cluster named {:?}", context.cluster))?;
    Target::new(cluster, user, context.namespace.clone())
}

fn chosen<'a>(kubeconfig: &'a Kubeconfig, context: Option<&str>) -> Result<&'a Context, String> {
    let name = context.or(kubeconfig.current_context.as_deref()).ok_or("it has no current-context")?;
    let context = kubeconfig.contexts.iter().find(|named| named.name == name);
    context.and_then(|named| named.context.as_ref()).ok_or_else(|| format!("it has no context named {name:?}"))
}

/// kubectl takes a bare `host:port` for plain HTTP, even beside a certificate authority.
fn with_scheme(server: String) -> Result<String, String> {
    if server.contains("://") {
        Ok(server)
    } else if server.strip_suffix('/').unwrap_or(&server).contains('/') {
        Err("its server must be a URL or a host:port pair".into())
    } else {
        Ok(format!("http://{server}"))
    }
}

/// kubectl sends no credentials over plain HTTP, but still impersonates.
fn without_credentials(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..AuthInfo::default() }
}

fn is_loopback(url: &http::Uri) -> bool {
    let host = bare_host(url);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => vec![env::home_dir().unwrap_or_default().join(".kube").join("config")],
    }
}

fn unusable(files: &[impl AsRef<Path>], cause: &str) -> ConnectError {
    ConnectError(format!("cannot use kubeconfig {}: {cause}", list(files)))
}

/// Later lines quote the file, which holds credentials.
fn cause_of(error: &KubeconfigError) -> String {
    report(error).lines().next().unwrap_or_default().into()
}

fn list(files: &[impl AsRef<Path>]) -> String {
    files.iter().map(|file| file.as_ref().display().to_string()).collect::<Vec<_>>().join(", ")
}
