use std::num::NonZeroU32;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::header::{HeaderValue, USER_AGENT};
use kube::Client;

use super::kubeconfig::{self, Target};
use super::sender::Sender;
use super::session::Sessions;
use super::traffic::Host;
use crate::TokenBucket;

const AGENT: &str = concat!("lookout/", env!("CARGO_PKG_VERSION"));

/// Finds a cluster as kubectl does: in the files of `KUBECONFIG`, else in `~/.kube/config`, else from within a pod.
/// Unlike `kube::Client::try_default`, it never moves on to the next place because a file is broken.
///
/// The client that it builds:
///
/// - speaks HTTP/2 where the server does, and notices a frozen connection within 35 seconds;
/// - takes the certificates and keys that kubectl takes, and sends no credentials to an `http://` server;
/// - follows token, certificate, key and CA files as they change;
/// - runs a credential plugin again when its credential expires, and after a 401;
/// - refreshes the tokens of the `oidc` auth provider, and saves them in the kubeconfig;
/// - obeys a `Retry-After` of up to 30 seconds, five times. After a 429 it repeats any request, since the server has not
///   carried that one out. After a server error it repeats only a get, list, replace or server-side apply.
#[derive(Debug, Clone, Default)]
#[must_use]
pub struct Connect {
    kubeconfig: Option<PathBuf>,
    untrusted: Option<Concealed>,
    context: Option<String>,
    program: Option<String>,
    rate_limit: Option<(f64, NonZeroU32)>,
}

#[derive(Clone)]
struct Concealed(Vec<u8>);

impl std::fmt::Debug for Concealed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("..")
    }
}

/// Why no client could be built.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{0}")]
pub struct ConnectError(pub(super) String);

impl Connect {
    /// Reads this file, and no other.
    pub fn kubeconfig(self, path: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(path.into()), ..self }
    }

    /// Uses this kubeconfig, of up to 1 MiB, and no file. It is refused if it has `exec` or `auth-provider`, or names a file,
    /// since whoever wrote it could then run a program or send out this process's own credentials.
    ///
    /// It still chooses the address, so it can make this process connect to anything that it can reach.
    pub fn untrusted(self, kubeconfig: impl Into<Vec<u8>>) -> Self {
        Self { untrusted: Some(Concealed(kubeconfig.into())), ..self }
    }

    /// Uses this context instead of the current one.
    pub fn context(self, name: impl Into<String>) -> Self {
        Self { context: Some(name.into()).filter(|name| !name.is_empty()), ..self }
    }

    /// Names the program in the server's logs, such as `website-operator/1.2`. Lookout's own name follows it.
    pub fn user_agent(self, program: impl Into<String>) -> Self {
        Self { program: Some(program.into()), ..self }
    }

    /// Sends at most `per_second` requests a second, after a first `burst`. Watches and leader election are not counted.
    ///
    /// By default there is no limit, since the server shares itself out by priority and fairness.
    pub fn rate_limit(self, per_second: f64, burst: NonZeroU32) -> Self {
        Self { rate_limit: Some((per_second, burst)), ..self }
    }

    /// The certificates that the server is checked against, in PEM form. `None` if those are the system's.
    pub async fn root_ca(&self) -> Result<Option<String>, ConnectError> {
        let Some(authority) = self.find()?.authority else { return Ok(None) };
        let mut text = String::new();
        for certificate in authority.bundle().map_err(ConnectError)? {
            let pem = certificate.to_pem().map_err(|error| ConnectError(format!("cannot encode a CA: {error}")))?;
            text += &String::from_utf8_lossy(&pem);
        }
        Ok(Some(text))
    }

    fn find(&self) -> Result<Target, ConnectError> {
        match &self.untrusted {
            Some(Concealed(bytes)) => super::untrusted::load(bytes, self.context.as_deref()),
            None => kubeconfig::find(self.kubeconfig.as_deref(), self.context.as_deref()),
        }
    }

    /// Builds a client. It runs any credential plugin and refreshes an expired OIDC token, but sends nothing to the server.
    pub async fn connect(self) -> Result<Client, ConnectError> {
        let limiter = self.rate_limit.map(limiter).transpose()?.map(Into::into);
        let agent = self.program.as_ref().map_or(AGENT.into(), |program| format!("{program} {AGENT}"));
        let agent =
            HeaderValue::try_from(&agent).map_err(|_| ConnectError(format!("{agent:?} cannot be a User-Agent")))?;
        let mut target = self.find()?;
        let config = &mut target.config;
        config.headers.push((USER_AGENT, agent));

        let (url, namespace) = (without_login(&config.cluster_url), config.default_namespace.clone());
        if !matches!(config.cluster_url.scheme_str(), Some("http" | "https")) {
            return Err(ConnectError(format!("the server address {url} must begin with https:// or http://")));
        }
        let proxy = config.proxy_url.as_ref().map(host_and_port);
        let route = proxy.map(|proxy| format!(" through the proxy {proxy}")).unwrap_or_default();
        let traffic = Host::new(host_and_port(&config.cluster_url));
        let sessions = Sessions::open(target).await;
        let sessions = sessions.map_err(|cause| ConnectError(format!("cannot set up a client for {url}: {cause}")))?;
        let sender = Arc::new(Sender { server: format!("{url}{route}"), traffic, sessions, limiter });
        let send = move |request| {
            let sender = sender.clone();
            async move { sender.send(request).await }
        };
        Ok(Client::new(tower::service_fn(send), namespace))
    }
}

fn host_and_port(url: &http::Uri) -> &str {
    url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

fn without_login(url: &http::Uri) -> String {
    let scheme = url.scheme_str().map(|scheme| format!("{scheme}://")).unwrap_or_default();
    format!("{scheme}{}{}", host_and_port(url), url.path().trim_end_matches('/'))
}

fn limiter((per_second, burst): (f64, NonZeroU32)) -> Result<TokenBucket, ConnectError> {
    if per_second >= 0.001 {
        Ok(TokenBucket::new(Duration::from_secs_f64(per_second.recip()), burst))
    } else {
        Err(ConnectError(format!("a rate limit must be at least 0.001 requests a second, not {per_second}")))
    }
}
