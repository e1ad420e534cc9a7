//! Reads a consistent list just as Lookout does, and discards the bytes.

use std::time::Duration;

use futures::TryStreamExt;
use k8s_openapi::api::core::v1::{Pod, Secret};
use kube_lookout::ResourceType;
use kube_lookout::client::Connect;
use kube_lookout::source::{Request, Source, Verb};
use lookout_bench::contender::{Application, List, Resource, Settings, reply};

const END_OF_STREAM: &[u8] = b"k8s.io/initial-events-end";
/// The closing bookmark is the last thing sent, and is shorter than this.
const TAIL_BYTES: usize = 512;

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let bytes = tokio::spawn(read(Settings::from_arguments()?)).await??;
    reply(vec![("bytes", bytes as f64)]);
    // The harness reads the peak memory from outside.
    std::io::stdin().lines().for_each(drop);
    Ok(())
}

async fn read(settings: Settings) -> anyhow::Result<usize> {
    let client = Connect::default().kubeconfig(settings.kubeconfig).connect().await?;
    let verb = match settings.list {
        List::Streaming => Verb::StreamList { timeout: Duration::from_secs(300) },
        _ => Verb::List { limit: None, continue_token: None },
    };
    let resource = match settings.resource {
        Resource::Pods => ResourceType::of::<Pod>(),
        Resource::Applications => ResourceType::of::<Application>(),
        Resource::Secrets => ResourceType::of::<Secret>(),
    };
    let mut response = client.open(Request::new(resource, verb)).await?;
    let (_batching, mut tail, mut bytes) = (response.read_in_batches(), Vec::new(), 0);
    while memchr::memmem::find(&tail, END_OF_STREAM).is_none()
        && let Some(chunk) = response.try_next().await?
    {
        bytes += chunk.len();
        tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    Ok(bytes)
}
