use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube_lookout::{Informers, Scope};

async fn read(client: kube::Client) -> anyhow::Result<()> {
    // BLOCK docs/informers.md 1
    Ok(())
}
