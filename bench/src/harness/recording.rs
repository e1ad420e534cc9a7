//! Pods as a real server sent them, as watch frames that can be varied by overwriting bytes in place.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::ops::Range;

use anyhow::Context;
use http_body_util::BodyExt;
use k8s_openapi::api::core::v1::Pod;
use kube_lookout_wire::{Encoding, Kind, ListDecoder, ManagedFields, RawObject};
use memchr::memmem;

use crate::contender::Resource;

/// Every replayed version has these 16 digits, as does the time in microseconds.
pub const FIRST_VERSION: u64 = 1_000_000_000_000_000;

pub struct Recording {
    protobuf: Vec<Template>,
    json: Vec<Template>,
}

/// Which of a recorded pod's many possible states to send. The default is the pod as it was recorded.
#[derive(Debug, Clone, Copy, Default)]
pub struct Variant {
    /// Another rollout is another pod of another ReplicaSet: its name, UID, owner, images and checksums all differ.
    pub rollout: u32,
    /// After a restart, the container IDs differ.
    pub restarts: u32,
}

struct Template {
    bytes: Vec<u8>,
    version: usize,
    /// Where each value is that a rollout changes.
    identity: Vec<Range<usize>>,
    container_ids: Vec<Range<usize>>,
}

impl Recording {
    pub async fn of_pods(client: &kube::Client) -> anyhow::Result<Self> {
        Ok(Self { protobuf: record(client, Encoding::Protobuf).await?, json: record(client, Encoding::Json).await? })
    }

    pub fn pods(&self) -> usize {
        self.protobuf.len()
    }

    /// Appends a watch frame about one pod.
    pub fn write(
        &self,
        encoding: Encoding,
        event_type: &str,
        pod: usize,
        variant: Variant,
        version: u64,
        output: &mut Vec<u8>,
    ) {
        let template = &(if encoding == Encoding::Json { &self.json } else { &self.protobuf })[pod];
        let start = write_frame(encoding, event_type, &template.bytes, output);
        let object = &mut output[start..];
        object[template.version..][..16].copy_from_slice(version.to_string().as_bytes());
        for (spans, salt) in
            [(&template.identity, (variant.rollout, 0)), (&template.container_ids, (variant.rollout, variant.restarts))]
        {
            spans.iter().filter(|_| salt != (0, 0)).for_each(|span| scramble(&mut object[span.clone()], salt));
        }
    }
}

/// Appends the bookmark that ends a streaming list.
pub fn write_end_of_list(encoding: Encoding, version: u64, output: &mut Vec<u8>) {
    let (version, key) = (version.to_string(), "k8s.io/initial-events-end");
    let object = match encoding {
        Encoding::Protobuf => {
            let annotation = [field(1, key.as_bytes()), field(2, b"true")].concat();
            field(1, &[field(6, version.as_bytes()), field(12, &annotation)].concat())
        }
        _ => {
            let metadata = serde_json::json!({"resourceVersion": version, "annotations": {key: "true"}});
            serde_json::json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata}).to_string().into()
        }
    };
    write_frame(encoding, "BOOKMARK", &object, output);
}

async fn record(client: &kube::Client, encoding: Encoding) -> anyhow::Result<Vec<Template>> {
    let request = http::Request::get(Resource::Pods.path()).header("Accept", encoding.media_type());
    let mut body = client.send(request.body(Vec::new().into())?).await?.into_body();
    let kind = Kind::new("v1", "Pod");
    let (mut decoder, mut templates) = (ListDecoder::new(&kind, encoding), Vec::new());
    while let Some(frame) = body.frame().await {
        decoder.push(&frame?.into_data().unwrap_or_default());
        while let Some(object) = decoder.next_item()? {
            templates
                .push(Template::new(object, &kind.decode(object, ManagedFields::Skip)?).context("an unusual pod")?);
        }
    }
    decoder.finish()?;
    Ok(templates)
}

impl Template {
    fn new(object: RawObject<'_>, pod: &Pod) -> Option<Self> {
        let meta = &pod.metadata;
        let wide = FIRST_VERSION.to_string();
        let bytes = with_version(object, meta.resource_version.as_ref()?, &wide)?;
        // The last `length` bytes of each place where `text` occurs.
        let ends = |(text, length): (&String, usize)| {
            let ends = memmem::find_iter(&bytes, text).map(|start| start + text.len());
            ends.map(|end| end - length.min(text.len())..end).collect::<Vec<_>>()
        };

        let images = pod.spec.iter().flat_map(|spec| &spec.containers).filter_map(|container| container.image.as_ref());
        let digests = images
            .filter(|image| image.contains("@sha256:"))
            .chain(meta.annotations.as_ref().and_then(|all| all.get("checksum/config")));
        let uids = meta.uid.iter().chain(meta.owner_references.iter().flatten().map(|owner| &owner.uid));
        let revision = meta.labels.as_ref().and_then(|labels| labels.get("pod-template-hash"));
        let identity = digests.chain(uids).chain(revision).map(|text| (text, 64)).chain([(meta.name.as_ref()?, 5)]);
        let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        Some(Self {
            version: memmem::find(&bytes, wide.as_bytes())?,
            identity: identity.flat_map(ends).collect(),
            container_ids: statuses
                .filter_map(|status| Some((status.container_id.as_ref()?, 64)))
                .flat_map(ends)
                .collect(),
            bytes,
        })
    }
}

/// Also gives a JSON item of a list the type that it has in a watch.
fn with_version(object: RawObject<'_>, old: &str, new: &str) -> Option<Vec<u8>> {
    let replace = |bytes: &[u8], old: &[u8], new: &[u8]| {
        memmem::find(bytes, old).map(|at| [&bytes[..at], new, &bytes[at + old.len()..]].concat())
    };
    match object.encoding {
        Encoding::Json => {
            let [old, new] = [old, new].map(|version| format!(r#""resourceVersion":"{version}""#));
            replace(
                &replace(object.bytes, old.as_bytes(), new.as_bytes())?,
                b"{",
                br#"{"kind":"Pod","apiVersion":"v1","#,
            )
        }
        _ => {
            let (length, rest) =
                object.bytes[1..].split_at(object.bytes[1..].iter().position(|&byte| byte < 0x80)? + 1);
            let (metadata, rest) =
                rest.split_at(length.iter().rfold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7f)));
            Some([&field(1, &replace(metadata, &field(6, old.as_bytes()), &field(6, new.as_bytes()))?), rest].concat())
        }
    }
}

/// Gives where in the output the object begins.
fn write_frame(encoding: Encoding, event_type: &str, object: &[u8], output: &mut Vec<u8>) -> usize {
    let ending: &[u8] = if encoding == Encoding::Json { b"}\n" } else { b"\x1a\0\x22\0" };
    if encoding == Encoding::Json {
        output.extend(format!(r#"{{"type":"{event_type}","object":"#).bytes());
    } else {
        let rest = object.len() + ending.len();
        let envelope =
            [&b"k8s\0"[..], &field(1, &[field(1, b"v1"), field(2, b"Pod")].concat()), &head(2, object.len())].concat();
        let extension = [head(1, envelope.len() + rest), envelope].concat();
        let event = [field(1, event_type.as_bytes()), head(2, extension.len() + rest), extension].concat();
        output.extend(((event.len() + rest) as u32).to_be_bytes().iter().chain(&event));
    }
    let start = output.len();
    output.extend_from_slice(object);
    output.extend_from_slice(ending);
    start
}

fn field(number: u8, value: &[u8]) -> Vec<u8> {
    [&head(number, value.len()), value].concat()
}

fn head(number: u8, mut length: usize) -> Vec<u8> {
    let mut head = vec![number << 3 | 2];
    while length >= 0x80 {
        head.push(length as u8 | 0x80);
        length >>= 7;
    }
    head.push(length as u8);
    head
}

/// Equal values stay equal under the same salt, so siblings stay siblings.
fn scramble(value: &mut [u8], salt: (u32, u32)) {
    let mut random = fastrand::Rng::with_seed(BuildHasherDefault::<DefaultHasher>::new().hash_one((&*value, salt)));
    let alphabet: &[u8] = if value.len() > 10 { b"0123456789abcdef" } else { b"bcdfghjklmnpqrstvwxz2456789" };
    value.iter_mut().filter(|byte| **byte != b'-').for_each(|byte| *byte = alphabet[random.usize(..alphabet.len())]);
}
