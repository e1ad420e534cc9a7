//! The certificate that webhooks are served with, kept up to date with its files.

use std::convert::Infallible;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use rustls::{Error as TlsError, ServerConfig};
use tokio::task::spawn_blocking;
use tokio::time::sleep;
use tokio_rustls::TlsAcceptor;

use super::WebhookError;

/// The files are read again rather than watched, since a kubelet replaces them by moving a link above them.
const RELOAD_PERIOD: Duration = Duration::from_secs(1);
const LARGEST_FILE: u64 = 1 << 20;

/// The PEM files of a certificate chain and its key.
///
/// They are read again every second. While they are missing, broken or do not match, the last good pair is served.
#[derive(Debug, Clone)]
pub struct Certificate {
    chain: PathBuf,
    key: PathBuf,
}

pub(super) struct Served {
    files: Certificate,
    current: Arc<Current>,
    config: Arc<ServerConfig>,
}

struct Current(Mutex<Arc<CertifiedKey>>);

impl Certificate {
    /// `tls.crt` and `tls.key`, as a mounted TLS Secret has them.
    pub fn in_directory(directory: impl AsRef<Path>) -> Self {
        Self::from_files(directory.as_ref().join("tls.crt"), directory.as_ref().join("tls.key"))
    }

    /// The two may be the same file.
    pub fn from_files(chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { chain: chain.into(), key: key.into() }
    }

    /// A PEM parser's own errors quote the file, so none is passed on.
    fn read(&self) -> Result<Arc<CertifiedKey>, WebhookError> {
        let chain = CertificateDer::pem_slice_iter(&contents(&self.chain)?).collect::<Result<Vec<_>, _>>();
        let chain = chain.ok().filter(|chain| !chain.is_empty());
        let chain = chain.ok_or_else(|| unusable(&self.chain, "it has no certificate in PEM"))?;
        let key = PrivateKeyDer::from_pem_slice(&contents(&self.key)?);
        let key = key.map_err(|_| unusable(&self.key, "it has no unencrypted private key in PEM"))?;
        CertifiedKey::from_der(chain, key, &provider()).map(Arc::new).map_err(|error| match error {
            TlsError::InconsistentKeys(_) => {
                unusable(&self.key, &format!("it is not the key of {}", self.chain.display()))
            }
            TlsError::InvalidCertificate(_) => unusable(&self.chain, &error.to_string()),
            other => unusable(&self.key, &other.to_string()),
        })
    }
}

impl Served {
    pub(super) fn load(files: Certificate) -> Result<Arc<Self>, WebhookError> {
        let current = Arc::new(Current(Mutex::new(files.read()?)));
        let builder = ServerConfig::builder_with_provider(Arc::new(provider())).with_safe_default_protocol_versions();
        let builder = builder.map_err(|error| unusable(&files.chain, &error.to_string()))?;
        let config = Arc::new(builder.with_no_client_auth().with_cert_resolver(current.clone()));
        Ok(Arc::new(Self { files, current, config }))
    }

    pub(super) fn acceptor(&self) -> TlsAcceptor {
        self.config.clone().into()
    }

    pub(super) async fn follow(&self) -> Infallible {
        let mut last_complaint = None;
        loop {
            sleep(RELOAD_PERIOD).await;
            let complaint = self.reload().await;
            if let Some(complaint) = complaint.as_ref().filter(|_| complaint != last_complaint) {
                tracing::warn!("{complaint}; still serving the last good certificate");
            }
            last_complaint = complaint;
        }
    }

    /// Gives what is wrong with the files.
    async fn reload(&self) -> Option<String> {
        let files = self.files.clone();
        let read = spawn_blocking(move || files.read()).await.ok()?;
        read.map(|pair| self.replace(pair)).err().map(|error| error.to_string())
    }

    fn replace(&self, pair: Arc<CertifiedKey>) {
        let mut current = self.current.0.lock();
        if current.cert != pair.cert {
            tracing::info!(path = %self.files.chain.display(), "serving a new certificate");
            *current = pair;
        }
    }
}

impl ResolvesServerCert for Current {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(self.0.lock().clone())
    }
}

impl std::fmt::Debug for Current {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Current").finish_non_exhaustive()
    }
}

fn contents(path: &Path) -> Result<Vec<u8>, WebhookError> {
    let mut bytes = Vec::new();
    let read = File::open(path).and_then(|file| file.take(LARGEST_FILE + 1).read_to_end(&mut bytes));
    match read.map_err(|error| unusable(path, &error.to_string()))? as u64 {
        ..=LARGEST_FILE => Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).into()),
        _ => Err(unusable(path, "it is over 1 MiB")),
    }
}

fn unusable(path: &Path, cause: &str) -> WebhookError {
    WebhookError::Certificate { path: path.into(), cause: cause.into() }
}

/// The process-wide default belongs to the user's program.
#[allow(deprecated, reason = "kube's TLS is built on ring")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_last_good_pair_is_served_until_both_new_files_are_there() {
        let folder = tempfile::tempdir().unwrap();
        let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".into()]).unwrap());
        let write = |name: &str, pem: String| std::fs::write(folder.path().join(name), pem).unwrap();
        write("tls.crt", format!("\u{feff}{}", old.cert.pem().replace('\n', "\r\n")));
        write("tls.key", old.signing_key.serialize_pem());
        let served = Served::load(Certificate::in_directory(&folder)).unwrap();
        let current = || served.current.0.lock().cert[0].clone();

        write("tls.crt", new.cert.pem());
        assert!(served.reload().await.unwrap().contains("is not the key of") && current() == *old.cert.der());
        write("tls.key", new.signing_key.serialize_pem());
        assert!(served.reload().await.is_none() && current() == *new.cert.der());
    }
}
