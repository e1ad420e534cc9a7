//! Finds a cluster's address and credentials, as kubectl does.

use std::env;
use std::path::{Path, PathBuf};

use kube::Config;
use kube::config::{Context, KubeConfigOptions, Kubeconfig, KubeconfigError};

use super::ConnectError;
use super::dial::bare_host;
use crate::report::report;

pub(super) async fn find(file: Option<PathBuf>, context: Option<String>) -> Result<Config, ConnectError> {
    let candidates = file.clone().map_or_else(default_paths, |path| vec![path]);
    let files: Vec<_> = candidates.iter().filter(|path| file.is_some() || path.exists()).collect();
    if files.is_empty() {
        let missing = || ConnectError(format!("no kubeconfig found at {}", list(&candidates)));
        if context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
            return Err(missing());
        }
        return Config::incluster().map_err(|error| ConnectError(format!("{}, and {}", missing(), report(&error))));
    }

    let mut merged = Kubeconfig::default();
    for file in &files {
        let next = super::document::read(file).map_err(|cause| unusable(&[file], &cause))?;
        merged = merged.merge(next).map_err(|error| unusable(&[file], &cause_of(&error)))?;
    }
    choose(merged, context).await.map_err(|cause| unusable(&files, &cause))
}

pub(super) async fn choose(kubeconfig: Kubeconfig, context: Option<String>) -> Result<Config, String> {
    if let Some(user) = missing_user(&kubeconfig, context.as_ref()) {
        return Err(format!("it has no user named {user:?}"));
    }
    let named_proxy = named_proxy(&kubeconfig, context.as_ref());
    let options = KubeConfigOptions { context, ..KubeConfigOptions::default() };
    let mut config = Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| cause_of(&error))?;
    // As in kubectl, only a proxy from the environment is subject to NO_PROXY, and it does not apply to this machine.
    config.proxy_url = named_proxy.or(config.proxy_url.take().filter(|_| !is_loopback(&config.cluster_url)));
    Ok(config)
}

/// kube would connect anonymously instead.
fn missing_user<'a>(config: &'a Kubeconfig, context: Option<&String>) -> Option<&'a String> {
    let user = chosen(config, context)?.user.as_ref()?;
    config.auth_infos.iter().all(|named| named.name != *user).then_some(user)
}

fn named_proxy(config: &Kubeconfig, context: Option<&String>) -> Option<http::Uri> {
    let name = &chosen(config, context)?.cluster;
    config.clusters.iter().find(|named| named.name == *name)?.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok()
}

fn chosen<'a>(config: &'a Kubeconfig, context: Option<&String>) -> Option<&'a Context> {
    let name = context.or(config.current_context.as_ref())?;
    config.contexts.iter().find(|named| named.name == *name)?.context.as_ref()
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

fn cause_of(error: &KubeconfigError) -> String {
    match error {
        KubeconfigError::CurrentContextNotSet => "it has no current-context".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        KubeconfigError::LoadClusterOfContext(name) => format!("it has no cluster named {name:?}"),
        // Later lines quote the file, which holds credentials.
        _ => report(error).lines().next().unwrap_or_default().into(),
    }
}

fn list(files: &[impl AsRef<Path>]) -> String {
    files.iter().map(|file| file.as_ref().display().to_string()).collect::<Vec<_>>().join(", ")
}
