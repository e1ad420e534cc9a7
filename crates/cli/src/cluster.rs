use std::collections::BTreeSet;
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
    /// The context to use. `watch` takes several [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Vec<String>,
}

impl Cluster {
    pub(crate) fn connection(&self) -> Connect {
        match &mut self.connections()[..] {
            [(_, only)] => only.clone(),
            _ => crate::usage::refuse("this command takes one --context"),
        }
    }

    /// Each has its context's name only if there are several.
    pub(crate) fn connections(&self) -> Vec<(Option<&str>, Connect)> {
        let connect = self.kubeconfig.iter().fold(Connect::default(), Connect::kubeconfig);
        let names = BTreeSet::from_iter(self.context.iter().map(String::as_str));
        let each = names.iter().map(|name| ((names.len() > 1).then_some(*name), connect.clone().context(*name)));
        if names.is_empty() { vec![(None, connect)] } else { each.collect() }
    }
}

/// As the first request, this is also where a wrong address or credential shows.
pub(crate) async fn discover(client: &kube::Client) -> anyhow::Result<Discovery> {
    Discovery::fetch(client).await.context("cannot get the server's resources")
}
