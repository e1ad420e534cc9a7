//! `lookout run`

mod upstream;

use anyhow::{bail, ensure};
use kube_lookout::Manager;
use kube_lookout_controllers::Selection;
use tokio_util::sync::CancellationToken;

use crate::cluster::{Cluster, discover};

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The controllers to run, separated by commas: `*` is the defaults, and `-NAME` removes one
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Selection,
    /// Only `false` is supported: run a single replica
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    leader_elect: Option<bool>,
    #[command(flatten)]
    cluster: Cluster,
}

impl Run {
    pub(crate) async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let Some(client) = stop.run_until_cancelled(self.prepare()).await.transpose()? else { return Ok(()) };
        if self.leader_elect.is_none() {
            tracing::warn!("there is no leader election, so run only one replica");
        }
        tracing::info!(controllers = %self.controllers, "starting");
        let manager = Manager::builder("lookout").client(client).build().await?;
        self.controllers.add_to(&manager);
        let stopping = async {
            stop.cancelled().await;
            tracing::info!("stopping once the work in flight is done");
        };
        Ok(manager.run_until(stopping).await?)
    }

    async fn prepare(&self) -> anyhow::Result<kube::Client> {
        ensure!(self.leader_elect != Some(true), "leader election is not supported: use --leader-elect=false");
        let client = self.cluster.connect().await?;
        discover(&client).await?;

        let holder = upstream::lease_holder(client.clone());
        if !self.controllers.has_defaults() {
            tokio::spawn(async {
                if let Some(holder) = holder.await {
                    tracing::warn!(
                        holder,
                        "kube-controller-manager is running; turn off its copies of these controllers"
                    );
                }
            });
        } else if let Some(holder) = holder.await {
            bail!(
                "kube-controller-manager is running ({holder:?} holds its Lease), and the default controllers would \
                 fight with it; stop it, or name controllers with --controllers"
            );
        }
        Ok(client)
    }
}
