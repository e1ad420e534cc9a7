//! `lookout decode`

use std::io::Read;
use std::path::PathBuf;

use anyhow::{Context, bail};
use kube_lookout_wire::{ManagedFields, RawObject};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

use crate::input::{Input, read_to_limit};
use crate::output;

const LIMIT_MIB: u64 = 1024;

#[derive(clap::Args)]
pub(crate) struct Decode {
    /// The file to read, of up to 1 GiB; `-` is standard input
    #[arg(default_value = "-")]
    file: PathBuf,
}

impl Decode {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let input = Input(self.file);
        let convert = move || read(&input).and_then(|bytes| to_json(&bytes)).context(format!("cannot decode {input}"));
        output::print(tokio::task::spawn_blocking(convert).await??).await
    }
}

/// Looks at the start first, so that the wrong file is refused without being read.
fn read(input: &Input) -> anyhow::Result<Vec<u8>> {
    let (mut reader, mut start) = (input.open()?, Vec::new());
    reader.by_ref().take(8).read_to_end(&mut start)?;
    match &start[..] {
        [] => bail!("it is empty"),
        [b'{', ..] => bail!("it is already JSON, not protobuf; custom resources are always JSON"),
        b"k8s:enc:" => bail!("the API server encrypted it before it reached etcd"),
        _ => {}
    }
    match RawObject::from_envelope(&start[..start.len().min(4)]) {
        Err(error) if !error.is_truncated() => Err(error.into()),
        _ => read_to_limit(start.chain(reader), LIMIT_MIB),
    }
}

fn to_json(document: &[u8]) -> anyhow::Result<Vec<u8>> {
    // etcdctl ends a value with a newline.
    let trimmed = || RawObject::from_envelope(document.strip_suffix(b"\n")?).ok();
    let (kind, object) = RawObject::from_envelope(document).or_else(|error| trimmed().ok_or(error))?;
    kind.check(object)?;
    Ok(kind.decode::<PrettyJson>(object, ManagedFields::Keep)?.0)
}

/// Written as it is decoded: a `serde_json::Value` of a large list would take many times the memory.
struct PrettyJson(Vec<u8>);

impl<'de> Deserialize<'de> for PrettyJson {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let mut json = Vec::new();
        serde_transcode::transcode(deserializer, &mut serde_json::Serializer::pretty(&mut json))
            .map_err(D::Error::custom)?;
        json.push(b'\n');
        Ok(Self(json))
    }
}
