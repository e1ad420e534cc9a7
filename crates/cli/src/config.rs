//! The file of `--config`.

use std::path::PathBuf;

use anyhow::{Context, bail};
use kube_lookout_controllers::Config;
use serde_json::{Map, Value};
use tokio::task::spawn_blocking;

use crate::input::Input;

const LIMIT_MIB: u64 = 1;

#[derive(clap::Args, Clone)]
pub(crate) struct ConfigFile {
    /// The controllers' settings in YAML, which `lookout controllers NAME` lists; `-` is standard input
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
}

impl ConfigFile {
    pub(crate) async fn read(&self) -> anyhow::Result<Config> {
        let Some(file) = self.config.clone().map(Input) else { return Ok(Config::default()) };
        let folder = file.0.parent().map(PathBuf::from).unwrap_or_default();
        let config =
            spawn_blocking(move || parse(&file.read(LIMIT_MIB)?).with_context(|| format!("cannot use {file}")))
                .await??;
        Ok(config.relative_to(folder))
    }
}

/// Several documents are taken together, as long as no two name the same controller.
fn parse(bytes: &[u8]) -> anyhow::Result<Config> {
    // A snippet would quote the file, which may be the wrong one and hold secrets.
    let options = serde_saphyr::options! { with_snippet: false, strict_booleans: true };
    let documents: Vec<Value> = serde_saphyr::from_str_multiple_with_options(&text_of(bytes)?, options)
        .map_err(|error| anyhow::anyhow!("{error}"))?;
    let mut parts = Map::new();
    for document in documents {
        let Value::Object(members) = document else {
            Config::try_from(document)?;
            continue;
        };
        for (name, part) in members {
            if parts.insert(name.clone(), part).is_some() {
                bail!("two documents have the key {name:?}");
            }
        }
    }
    Ok(Config::try_from(Value::Object(parts))?)
}

/// PowerShell's `>` writes UTF-16. Only comments can be other than ASCII, so one in an old code page does no harm.
fn text_of(bytes: &[u8]) -> anyhow::Result<String> {
    let (encoding, marked) = encoding_rs::Encoding::for_bom(bytes).unwrap_or((encoding_rs::UTF_8, 0));
    let text = encoding.decode_without_bom_handling(&bytes[marked..]).0;
    if text.contains('\0') {
        bail!("it is not text in UTF-8, or in UTF-16 with a byte order mark");
    }
    Ok(text.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn files_are_read_as_people_save_them() {
        let plain = "replicaset:\n  workers: 7\nscheduler:\n";
        let utf16 = |bytes: fn(u16) -> [u8; 2]| format!("\u{feff}{plain}").encode_utf16().flat_map(bytes).collect();
        let files: [Vec<u8>; _] = [
            plain.into(),
            format!("\u{feff}{}", plain.replace('\n', "\r\n")).into(),
            utf16(u16::to_le_bytes),
            utf16(u16::to_be_bytes),
            [b"# caf\xe9\n", plain.as_bytes()].concat(),
            "---\n# nothing\n---\nreplicaset: {workers: 7, timeout: ~}\n---\nscheduler: {}\n...\n".into(),
            "{\n\t\"replicaset\": {\"workers\": 7},\n\t\"scheduler\": null\n}".into(),
            "scheduler: &none {}\nreplicaset:\n  <<: *none\n  workers: 7 # more".into(),
        ];
        let expected = Config::try_from(json!({"replicaset": {"workers": 7}, "scheduler": {}})).unwrap();
        for file in files {
            assert_eq!(parse(&file).unwrap(), expected, "{}", String::from_utf8_lossy(&file));
        }
        assert_eq!(parse(b"# nothing yet\n").unwrap(), Config::default());
    }

    #[test]
    fn mistakes_are_refused_by_name_and_no_value_is_quoted() {
        for (file, cause) in [
            ("replicasets: {}", "no controller \"replicasets\""),
            ("replicaset: {Workers: hunter2}", "replicaset has no setting \"Workers\"; it has workers, timeout"),
            ("replicaset: {workers: hunter2}", "replicaset.workers must be a whole number"),
            ("replicaset: {workers: 0}", "replicaset.workers must be"),
            ("replicaset: {workers: 1.5}", "replicaset.workers must be"),
            ("replicaset: {timeout: 30}", "replicaset.timeout must be a duration"),
            ("scheduler: {firstRetryDelay: 9999999h}", "scheduler.firstRetryDelay must be a duration"),
            ("replicaset: hunter2", "replicaset must map names of settings"),
            ("hunter2", "must map names of controllers"),
            ("replicaset:\n  workers: 1\n  workers: hunter2", "workers"),
            ("replicaset:\n---\nreplicaset:", "two documents have the key \"replicaset\""),
            ("token: hunter2\n  bad: [", "line 2"),
        ] {
            let error = format!("{:#}", parse(file.as_bytes()).unwrap_err());
            assert!(error.contains(cause) && !error.contains("hunter2"), "{file}: {error}");
        }
    }
}
