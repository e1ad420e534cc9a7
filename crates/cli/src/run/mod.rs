//! `lookout run`

mod election;
pub(crate) mod upstream;

use std::collections::BTreeSet;
use std::num::NonZeroU32;

use anyhow::bail;
use kube_lookout::manager::Builder;
use kube_lookout::{Manager, Scope};
use kube_lookout_controllers::{Config, Selection};
use tokio_util::sync::CancellationToken;

use self::election::Replicas;
use crate::cluster::{Cluster, discover};
use crate::config::ConfigFile;
use crate::usage;

#[derive(clap::Args)]
pub(crate) struct Run {
    /// The controllers to run, separated by commas: `*` is the defaults, and `-NAME` removes one
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Selection,
    #[command(flatten)]
    config: ConfigFile,
    /// Work only in this namespace. Repeatable [default: all]
    #[arg(long, short, value_name = "NS", value_delimiter = ',', value_parser = usage::label)]
    namespace: Vec<String>,
    /// Log each write, and have the server check it without storing it. No Lease is taken
    #[arg(long)]
    dry_run: bool,
    /// Serve /metrics, /healthz, /readyz and the inspector over plain HTTP, on HOST:PORT or :PORT [default: off]
    #[arg(long, value_name = "ADDR", value_parser = address)]
    admin_address: Option<String>,
    /// The most requests a second, besides watches and Leases [default: no limit]
    #[arg(long, value_name = "N", value_parser = rate)]
    kube_api_qps: Option<f64>,
    /// How many requests may go at once before that limit applies [default: one and a half seconds' worth]
    #[arg(long, value_name = "N", requires = "kube_api_qps")]
    kube_api_burst: Option<NonZeroU32>,
    /// Where `dns` listens, on IP:PORT or :PORT. Repeatable [default: 127.0.0.1:53]
    #[arg(long, value_name = "ADDR", value_delimiter = ',')]
    dns_address: Vec<String>,

    /// The network that `ingress-ip` takes addresses from. Repeatable
    #[arg(long, value_name = "CIDR", value_delimiter = ',')]
    ingress_ip_cidr: Vec<String>,

    #[command(flatten)]
    replicas: Replicas,
    #[command(flatten)]
    cluster: Cluster,
}

impl Run {
    pub(crate) async fn run(mut self, stop: CancellationToken) -> anyhow::Result<()> {
        if !self.namespace.is_empty() {
            let fitting = self.controllers.within_namespaces();
            self.controllers =
                fitting.unwrap_or_else(|error| usage::refuse(format_args!("{error}: drop it, or --namespace")));
        }
        let Some(manager) = stop.run_until_cancelled(self.prepare()).await.transpose()? else { return Ok(()) };
        tracing::info!(controllers = %self.controllers, dry_run = self.dry_run.then_some(true), "starting");
        let stopping = async {
            stop.cancelled().await;
            tracing::info!("stopping once the work in flight is done");
        };
        Ok(manager.run_until(stopping).await?)
    }

    /// Whatever can be found wrong without the server is found first.
    async fn prepare(&self) -> anyhow::Result<Manager> {
        let (builder, config) = (self.builder(), self.with_flags(self.config.read().await?));
        let connection = self.kube_api_qps.into_iter().fold(self.cluster.connection(), |connection, rate| {
            let usual = NonZeroU32::new((rate * 1.5).ceil() as u32).unwrap_or(NonZeroU32::MIN);
            connection.rate_limit(rate, self.kube_api_burst.unwrap_or(usual))
        });
        let config = connection.root_ca().await?.into_iter().fold(config, Config::root_ca);
        let client = connection.connect().await?;
        let manager = builder.client(client.clone()).build().await?;
        self.controllers.add_to(&manager, &config)?;

        discover(&client).await?;
        let has_rival = self.controllers.controllers().any(|controller| !controller.upstream.is_empty());
        if has_rival && (self.dry_run || !self.replicas.act_under_upstream_lease()) {
            self.check_upstream(client).await?;
        }
        Ok(manager)
    }

    fn with_flags(&self, config: Config) -> Config {
        let flags = [
            ("--dns-address", "dns", "address", &self.dns_address),
            ("--ingress-ip-cidr", "ingress-ip", "cidr", &self.ingress_ip_cidr),
        ];
        flags.into_iter().filter(|(.., values)| !values.is_empty()).fold(
            config,
            |config, (flag, controller, setting, values)| {
                let config = config.set(controller, setting, values.clone());
                config.unwrap_or_else(|error| {
                    usage::refuse(format_args!("invalid value {:?} for {flag}: {error}", values.join(",")))
                })
            },
        )
    }

    fn builder(&self) -> Builder {
        usage::require_some(&self.controllers);
        let mut scope = Scope::all_namespaces();
        let builder = self.admin_address.iter().fold(Manager::builder("lookout"), Builder::admin_address);
        let mut agreement = format!("the controllers {}", self.controllers);
        if !self.namespace.is_empty() {
            let names = Vec::from_iter(BTreeSet::from_iter(self.namespace.iter().cloned()));
            agreement += &format!(" in {}", names.join(","));
            scope = Scope::namespaces(names);
        }
        let builder = self.controllers.narrow(builder, scope);
        let builder = self.replicas.election(agreement).into_iter().fold(builder, Builder::election);
        if self.dry_run { builder.dry_run() } else { builder }
    }

    async fn check_upstream(&self, client: kube::Client) -> anyhow::Result<()> {
        let holder = upstream::lease_holder(client);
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
        Ok(())
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| (0.001..=1e9).contains(rate)).ok_or("expected a number from 0.001 up")
}

fn address(text: &str) -> Result<String, &'static str> {
    let has_port = text.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    has_port.then(|| text.into()).ok_or("expected HOST:PORT or :PORT")
}
