//! A folder for each package. It appears by a rename, so one that exists is whole.

use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};

use rattler_conda_types::{Channel, ChannelConfig};

use super::download::download;
use super::pins::{PLATFORM, Package};
use super::unpack::unpack;
use super::variable;
use crate::error::Step;
use crate::{Error, Result};

pub(super) struct Cache {
    folder: PathBuf,
    channel_url: String,
}

impl Cache {
    pub(super) fn of_user() -> Result<Self> {
        let user_cache =
            || variable("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(std::env::home_dir()?.join(".cache")));
        let folder = variable("LOOKOUT_CACHE_DIR").map(PathBuf::from).or_else(|| Some(user_cache()?.join("lookout")));
        let folder =
            folder.ok_or_else(|| Error("there is no home folder for a cache: set LOOKOUT_CACHE_DIR".into()))?;
        let folder = std::path::absolute(folder).step("find the cache")?;
        let channel_url = match variable("LOOKOUT_CONDA_CHANNEL") {
            Some(mirror) => mirror.to_string_lossy().into(),
            None => Channel::from_name("conda-forge", &ChannelConfig::default_with_root_dir(folder.clone()))
                .base_url
                .to_string(),
        };
        Ok(Self { folder, channel_url })
    }

    /// Gives the folder that holds the package's programs.
    pub(super) fn install(&self, package: &Package) -> Result<PathBuf> {
        let installed = self.folder.join(&package.file);
        let is_installed = || package.programs.iter().all(|program| installed.join(program).is_file());
        if is_installed() {
            return Ok(installed);
        }
        let writing = format!("write to the cache in {} (LOOKOUT_CACHE_DIR moves it)", self.folder.display());
        let _lock = self.lock().step(&writing)?;
        if is_installed() {
            return Ok(installed);
        }

        let partial = self.folder.join("partial");
        remove(&partial).and_then(|()| fs::create_dir(&partial)).step(&writing)?;
        // It has no name, so it goes with this process, however that ends.
        let mut archive = tempfile::tempfile_in(&self.folder).step(&writing)?;
        download(
            &format!("{}/{PLATFORM}/{}", self.channel_url.trim_end_matches('/'), package.file),
            package,
            &mut archive,
        )?;
        unpack(archive, package, &partial).step(format_args!("unpack {}", package.file))?;
        remove(&installed).and_then(|()| fs::rename(&partial, &installed)).step(&writing)?;
        Ok(installed)
    }

    fn lock(&self) -> io::Result<File> {
        fs::create_dir_all(&self.folder)?;
        let lock = File::create(self.folder.join("lock"))?;
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            tracing::info!("waiting for another download to finish");
        }
        lock.lock().map(|()| lock)
    }
}

fn remove(folder: &Path) -> io::Result<()> {
    if folder.exists() { fs::remove_dir_all(folder) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;
    use std::thread;

    use super::*;
    use crate::binaries::download::sha256;

    fn archive() -> Vec<u8> {
        let mut tar = tar::Builder::new(bzip2::write::BzEncoder::new(Vec::new(), Default::default()));
        for path in ["bin/other", "bin/tool"] {
            let mut header = tar::Header::new_gnu();
            header.set_size(path.len() as u64);
            tar.append_data(&mut header, path, path.as_bytes()).unwrap();
        }
        tar.into_inner().unwrap().finish().unwrap()
    }

    fn package() -> Package {
        Package { file: "tool.tar.bz2".into(), sha256: sha256(&archive()[..]).unwrap().leak(), programs: &["tool"] }
    }

    /// Serves each body once, always announcing the whole archive's length, then stops listening.
    fn cache_served_by(bodies: Vec<Vec<u8>>) -> (tempfile::TempDir, Cache) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let channel_url = format!("http://{}", listener.local_addr().unwrap());
        thread::spawn(move || {
            for body in bodies {
                let (mut stream, _) = listener.accept().unwrap();
                BufReader::new(&stream).lines().map_while(io::Result::ok).find(String::is_empty);
                write!(stream, "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {}\r\n\r\n", archive().len())
                    .unwrap();
                stream.write_all(&body).unwrap();
            }
        });
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: folder.path().into(), channel_url };
        (folder, cache)
    }

    #[test]
    fn racing_callers_share_one_download() {
        let (_folder, cache) = cache_served_by(vec![archive()]);
        thread::scope(|scope| {
            for caller in [(); 8].map(|()| scope.spawn(|| cache.install(&package()).unwrap())) {
                let installed = caller.join().unwrap();
                assert_eq!(fs::read_to_string(installed.join("tool")).unwrap(), "bin/tool");
                assert!(!installed.join("other").exists());
            }
        });
    }

    #[test]
    fn a_cut_download_is_tried_again() {
        let (_folder, cache) = cache_served_by(vec![archive()[..20].to_vec(), archive()]);
        assert_eq!(fs::read_to_string(cache.install(&package()).unwrap().join("tool")).unwrap(), "bin/tool");
    }

    #[test]
    fn wrong_bytes_are_refused_and_leave_nothing_in_the_way() {
        let (folder, cache) = cache_served_by(vec![vec![0; archive().len()], archive()]);
        let error = cache.install(&package()).unwrap_err().to_string();
        assert!(error.contains("SHA-256") && error.contains(package().sha256), "{error}");
        assert!(!folder.path().join("tool.tar.bz2").exists());
        assert!(cache.install(&package()).unwrap().join("tool").is_file());
    }
}
