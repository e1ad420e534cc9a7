//! Reads and saves one user's `auth-provider` settings in a kubeconfig file, as kubectl does.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::document;

const LOCK_PATIENCE: Duration = Duration::from_secs(2);
const LOCK_INTERVAL: Duration = Duration::from_millis(20);

/// Where a user is defined.
#[derive(Clone, PartialEq)]
pub(super) struct UserEntry {
    pub(super) file: PathBuf,
    pub(super) name: String,
}

/// kubectl's lock: a file beside the kubeconfig.
struct Lock(PathBuf);

impl UserEntry {
    /// `None` if the file cannot be read, or no longer has them.
    pub(super) fn provider_config(&self) -> Option<HashMap<String, String>> {
        let user = document::read(&self.file).ok()?.auth_infos.into_iter().find(|user| user.name == self.name)?;
        Some(user.auth_info?.auth_provider?.config)
    }

    /// Rewrites the file as YAML, without its comments. It is written in place, and so keeps its owner, mode and links.
    pub(super) fn save_provider_config(&self, settings: &HashMap<String, String>) -> Result<(), String> {
        let save = || {
            let _lock = Lock::take(&self.file)?;
            let original = document::read_bytes(&self.file)?;
            let mut documents = document::documents(&original)?;
            let users = documents.iter_mut().filter_map(|document| document.get_mut("users")?.as_array_mut());
            let user = users.flatten().find(|user| user["name"] == self.name);
            let config = user.and_then(|user| user.pointer_mut("/user/auth-provider/config"));
            *config.ok_or("the user is no longer in it")? = json!(settings);
            overwrite(&self.file, to_yaml(&documents)?.as_bytes()).map_err(|error| {
                // A full disk must not cost the user the file.
                overwrite(&self.file, &original).ok();
                error.to_string()
            })
        };
        save().map_err(|cause: String| format!("cannot write {}: {cause}", self.file.display()))
    }
}

/// Unlike `fs::write`, it does not empty the file first.
fn overwrite(path: &Path, content: &[u8]) -> io::Result<()> {
    let mut file = File::options().write(true).open(path)?;
    file.write_all(content)?;
    file.set_len(content.len() as u64)
}

fn to_yaml(documents: &[Value]) -> Result<String, String> {
    let yaml = serde_saphyr::to_string_multiple(documents).ok();
    let is_faithful = |yaml: &String| document::documents(yaml.as_bytes()).is_ok_and(|read| read == documents);
    yaml.filter(is_faithful).ok_or_else(|| "writing it as YAML would change other values".into())
}

impl Lock {
    fn take(kubeconfig: &Path) -> Result<Self, String> {
        let path = kubeconfig.with_added_extension("lock");
        let start = Instant::now();
        let is_held = |error: &io::Error| error.kind() == ErrorKind::AlreadyExists;
        loop {
            match File::create_new(&path) {
                Ok(_) => return Ok(Self(path)),
                Err(error) if is_held(&error) && start.elapsed() < LOCK_PATIENCE => std::thread::sleep(LOCK_INTERVAL),
                Err(error) => return Err(format!("cannot create {}: {error}", path.display())),
            }
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_file(&self.0) {
            tracing::warn!("cannot remove {}: {error}", self.0.display());
        }
    }
}
