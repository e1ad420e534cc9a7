use std::path::PathBuf;

use anyhow::Context;
use kube_lookout::client::{Connect, Discovery};

/// The flags that choose a cluster.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub(crate) struct Cluster {
    /// The kubeconfig to use [default: $KUBECONFIG, else ~/.kube/config, else the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The context to use [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

impl Cluster {
    pub(crate) async fn connect(&self) -> anyhow::Result<kube::Client> {
        Ok(self.connection().connect().await?)
    }

    pub(crate) fn connection(&self) -> Connect {
        let connect = self.kubeconfig.iter().fold(Connect::default(), Connect::kubeconfig);
        self.context.iter().fold(connect, Connect::context)
    }
}

/// As the first request, this is also where a wrong address or credential shows.
pub(crate) async fn discover(client: &kube::Client) -> anyhow::Result<Discovery> {
    Discovery::fetch(client).await.context("cannot get the server's resources")
}
