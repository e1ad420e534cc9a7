use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use sha2::{Digest, Sha256};
use ureq::tls::RootCerts;

use super::pins::Package;
use crate::error::Step;
use crate::{Error, Result};

const ATTEMPTS: u32 = 3;
const SILENCE_LIMIT: Duration = Duration::from_secs(60);
/// Several times the largest package.
const SIZE_LIMIT: u64 = 512 << 20;

/// Fills `archive` with the package's checked bytes, and rewinds it.
pub(super) fn download(url: &str, package: &Package, archive: &mut File) -> Result<()> {
    tracing::info!("downloading {}", package.file);
    let mut outcome = fetch(url, package, archive);
    for _ in 1..ATTEMPTS {
        let Err(error @ (ureq::Error::Io(_) | ureq::Error::Timeout(_) | ureq::Error::StatusCode(500..))) = outcome
        else {
            break;
        };
        tracing::warn!("the download of {} failed: {error}; retrying", package.file);
        outcome = fetch(url, package, archive);
    }
    let advice = "LOOKOUT_CONDA_CHANNEL names a mirror, and KUBEBUILDER_ASSETS avoids the download";
    outcome.step(format_args!("download {} ({advice})", package.file))?;

    let mut check = || {
        archive.rewind()?;
        let digest = sha256(&*archive)?;
        archive.rewind().map(|()| digest)
    };
    match check().step(format_args!("check {}", package.file))? {
        digest if digest == package.sha256 => Ok(()),
        digest => {
            Err(Error(format!("the download of {} has the SHA-256 {digest}, not {}", package.file, package.sha256)))
        }
    }
}

fn fetch(url: &str, package: &Package, archive: &mut File) -> std::result::Result<(), ureq::Error> {
    // The defaults follow the proxy variables of the environment.
    let config = ureq::config::Config::builder().tls_config(crate::tls::trusting(RootCerts::PlatformVerifier));
    let agent = config.timeout_connect(Some(SILENCE_LIMIT)).timeout_per_read(Some(SILENCE_LIMIT)).build().new_agent();
    let body = agent.get(url).call()?.into_body();

    let style = ProgressStyle::with_template("{msg} {wide_bar} {bytes}/{total_bytes}").expect("the template is valid");
    // It draws only on a terminal.
    let bar = body.content_length().map_or_else(ProgressBar::no_length, ProgressBar::new);
    let bar = bar.with_style(style).with_message(package.file.clone());
    archive.set_len(0)?;
    archive.rewind()?;
    let copied = io::copy(&mut bar.wrap_read(body.into_with_config().limit(SIZE_LIMIT).reader()), archive);
    bar.finish_and_clear();
    Ok(copied.map(drop)?)
}

pub(super) fn sha256(mut bytes: impl Read) -> io::Result<String> {
    let (mut hasher, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
    while let read @ 1.. = bytes.read(&mut buffer)? {
        hasher.update(&buffer[..read]);
    }
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
