//! Reads a consistent list over the same client as Lookout, and discards the bytes.

use anyhow::ensure;
use http_body_util::BodyExt;
use kube_lookout::client::Connect;
use lookout_bench::contender::{List, Settings, reply};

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
    let query = match settings.list {
        List::Streaming => {
            "?watch=true&allowWatchBookmarks=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan"
        }
        _ => "",
    };
    let request = http::Request::get(format!("{}{query}", settings.resource.path()))
        .header("Accept", "application/vnd.kubernetes.protobuf,application/json");
    let response = client.send(request.body(Vec::new().into())?).await?;
    ensure!(response.status().is_success(), "the server answered {}", response.status());

    let (mut body, mut tail, mut bytes) = (response.into_body(), Vec::new(), 0);
    while memchr::memmem::find(&tail, END_OF_STREAM).is_none()
        && let Some(frame) = body.frame().await
    {
        let chunk = frame?.into_data().unwrap_or_default();
        bytes += chunk.len();
        tail.extend_from_slice(&chunk[chunk.len().saturating_sub(TAIL_BYTES)..]);
        tail.drain(..tail.len().saturating_sub(TAIL_BYTES));
    }
    Ok(bytes)
}
