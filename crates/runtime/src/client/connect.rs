use std::env;
use std::path::{Path, PathBuf};

use kube::client::ClientBuilder;
use kube::config::{AuthInfo, KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};
use tower::BoxError;
use tower::util::MapErrLayer;

use crate::report::{innermost, report};

/// Finds a cluster as kubectl does: in the files of `KUBECONFIG`, else in `~/.kube/config`, else from within a pod.
///
/// Unlike `kube::Client::try_default`, it never moves on to the next place because a file is broken, and its client
/// never repeats a request by itself, which could create an object twice.
#[derive(Debug, Clone, Default)]
pub struct Connect {
    kubeconfig: Option<PathBuf>,
    context: Option<String>,
}

/// Why no client could be built.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(String);

impl Connect {
    /// Reads this file, and no other.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), ..self }
    }

    /// Uses this context instead of the current one.
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()).filter(|name| !name.is_empty()), ..self }
    }

    /// Builds a client. No request is made yet.
    pub async fn connect(self) -> Result<Client, ConnectError> {
        let mut config = self.config().await?;
        config.default_retry = false;
        let agent = concat!("lookout/", env!("CARGO_PKG_VERSION"));
        config.headers.push((http::header::USER_AGENT, http::HeaderValue::from_static(agent)));
        let url = config.cluster_url.clone();
        if !matches!(url.scheme_str(), Some("http" | "https")) {
            return Err(ConnectError(format!("the server address {url} must begin with https:// or http://")));
        }
        // Building runs credential plugins and waits for them.
        match tokio::task::spawn_blocking(|| build(config)).await {
            Ok(built) => built.map_err(|error| report(&error)),
            Err(error) => Err(report(&error)),
        }
        .map_err(|cause| ConnectError(format!("cannot set up a client for {url}: {cause}")))
    }

    async fn config(self) -> Result<Config, ConnectError> {
        let candidates = self.kubeconfig.clone().map_or_else(default_paths, |path| vec![path]);
        let files: Vec<_> = candidates.iter().filter(|path| self.kubeconfig.is_some() || path.exists()).collect();
        if files.is_empty() {
            let missing = || ConnectError(format!("no kubeconfig found at {}", list(&candidates)));
            if self.context.is_some() || env::var_os("KUBERNETES_SERVICE_HOST").is_none() {
                return Err(missing());
            }
            return Config::incluster().map_err(|error| ConnectError(format!("{}, and {}", missing(), report(&error))));
        }

        let mut merged = Kubeconfig::default();
        for file in &files {
            let next = Kubeconfig::read_from(file).map(without_blanks);
            merged = next.and_then(|next| merged.merge(next)).map_err(|error| unusable(&[file], &error))?;
        }
        if let Some(user) = missing_user(&merged, self.context.as_ref()) {
            return Err(ConnectError(format!("cannot use kubeconfig {}: it has no user named {user:?}", list(&files))));
        }
        let named_proxies: Vec<http::Uri> = merged
            .clusters
            .iter()
            .filter_map(|named| named.cluster.as_ref()?.proxy_url.as_ref()?.parse().ok())
            .collect();
        let options = KubeConfigOptions { context: self.context, ..KubeConfigOptions::default() };
        let mut config =
            Config::from_custom_kubeconfig(merged, &options).await.map_err(|error| unusable(&files, &error))?;
        // As in kubectl, a proxy from the environment does not apply to this machine.
        config.proxy_url.take_if(|proxy| is_loopback(&config.cluster_url) && !named_proxies.contains(proxy));
        trim_token_file(&mut config.auth_info);
        Ok(config)
    }
}

/// kubectl writes empty text for what is unset.
fn without_blanks(mut config: Kubeconfig) -> Kubeconfig {
    let contexts = config.contexts.iter_mut().filter_map(|named| named.context.as_mut());
    for text in
        contexts.flat_map(|context| [&mut context.namespace, &mut context.user]).chain([&mut config.current_context])
    {
        text.take_if(|text| text.is_empty());
    }
    config
}

/// kube would connect anonymously instead.
fn missing_user<'a>(config: &'a Kubeconfig, context: Option<&String>) -> Option<&'a String> {
    let name = context.or(config.current_context.as_ref())?;
    let user = config.contexts.iter().find(|named| named.name == *name)?.context.as_ref()?.user.as_ref()?;
    config.auth_infos.iter().all(|named| named.name != *user).then_some(user)
}

/// kube would put the newline of a token file into the header, so such a file is read once and not followed.
fn trim_token_file(user: &mut AuthInfo) {
    if let Some(Ok(token)) = user.token_file.as_ref().map(std::fs::read_to_string)
        && token.trim() != token
    {
        (user.token, user.token_file) = (Some(token.trim().into()), None);
    }
}

fn build(config: Config) -> kube::Result<Client> {
    let server = config.cluster_url.to_string().trim_end_matches('/').to_owned();
    let name_server = MapErrLayer::new(move |error: BoxError| -> BoxError {
        // Callers can match on kube's own errors, such as a failed credential plugin.
        if error.is::<kube::Error>() { error } else { Box::new(Unreachable { server: server.clone(), cause: error }) }
    });
    Ok(ClientBuilder::try_from(config)?.with_layer(&name_server).build())
}

#[derive(Debug, thiserror::Error)]
#[error("cannot reach {server}: {}", innermost(&**cause))]
struct Unreachable {
    server: String,
    cause: BoxError,
}

fn is_loopback(url: &http::Uri) -> bool {
    let host = url.host().unwrap_or_default().trim_matches(['[', ']']);
    host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
}

fn default_paths() -> Vec<PathBuf> {
    match env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty()) {
        Some(paths) => env::split_paths(&paths).collect(),
        None => vec![env::home_dir().unwrap_or_default().join(".kube").join("config")],
    }
}

fn unusable(files: &[impl AsRef<Path>], error: &KubeconfigError) -> ConnectError {
    let cause = match error {
        KubeconfigError::ReadConfig(cause, _) => cause.to_string(),
        KubeconfigError::CurrentContextNotSet => "it has no current-context".into(),
        KubeconfigError::LoadContext(name) => format!("it has no context named {name:?}"),
        KubeconfigError::LoadClusterOfContext(name) => format!("it has no cluster named {name:?}"),
        // Later lines quote the file, which holds credentials.
        _ => report(error).lines().next().unwrap_or_default().into(),
    };
    ConnectError(format!("cannot use kubeconfig {}: {cause}", list(files)))
}

fn list(files: &[impl AsRef<Path>]) -> String {
    files.iter().map(|file| file.as_ref().display().to_string()).collect::<Vec<_>>().join(", ")
}
