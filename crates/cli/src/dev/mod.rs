//! `lookout dev`

mod api_endpoints;
mod deferred;
mod definitions;
mod manifests;
mod progress;
mod storage;
mod tenants;
mod unserved;
mod upstream;

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Context;
use k8s_openapi::api::core::v1::ServiceAccount;
use kube_lookout::{Event, Informers, Manager, Scope};
use kube_lookout_controllers::{Config, Selection};
use kube_lookout_testkit::{ControlPlane, SimulatedMetrics, SimulatedNodes, Upstream};
use serde_json::json;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::deferred::Deferred;
use self::manifests::Manifests;
use self::upstream::Named;
use crate::config::ConfigFile;
use crate::output;

/// What `*` has here beside the defaults of `run`, which a cluster that runs those may leave to upstream.
const MORE_DEFAULTS: [&str; 10] = [
    "scheduler",
    "daemonset",
    "cronjob",
    "replicationcontroller",
    "endpointslicemirroring",
    "clusterrole-aggregation",
    "ephemeral-volume",
    TOKENS,
    "nodelifecycle",
    "taint-eviction",
];
const TOKENS: &str = "serviceaccount-token";
const READY_DEADLINE: Duration = Duration::from_secs(300);
const HEALTH_INTERVAL: Duration = Duration::from_millis(500);
const STOP_DEADLINE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
pub(crate) struct Dev {
    /// Keep the cluster in this folder, and write DIR/kubeconfig once it is ready [default: all is temporary]
    #[arg(long)]
    dir: Option<PathBuf>,
    /// How many simulated nodes to have
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=5000))]
    nodes: u16,
    /// Also start this many tenants, each an API server whose workloads run in this cluster
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u8).range(..=20))]
    tenants: u8,

    /// Start etcd and kube-apiserver alone, with no nodes or controllers
    #[arg(long, conflicts_with_all = ["nodes", "tenants", "controllers", "config", "upstream_controllers"])]
    bare: bool,
    /// Apply a file or folder of manifests once the cluster is up; `-` is standard input. Repeatable
    #[arg(long, value_name = "FILE", num_args = 1..)]
    apply: Vec<PathBuf>,
    /// The controllers to run, separated by commas: `*` is all that a cluster usually has, and `-NAME` removes one
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Selection,
    /// Run these in the real kube-controller-manager or kube-scheduler instead, by Lookout's names or by theirs; `*` is all of those chosen
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = Named::parse)]
    upstream_controllers: Vec<Named>,
    #[command(flatten)]
    config: ConfigFile,
    /// The release of Kubernetes to run, such as 1.33 [default: $KUBEBUILDER_ASSETS, else the newest known]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
}

/// What runs beside the servers. Each task ends when `stop` is cancelled.
struct Services {
    config: Config,
    client: kube::Client,
    informers: Informers,
    tasks: JoinSet<anyhow::Result<()>>,
    stop: CancellationToken,
}

impl Dev {
    pub(crate) async fn run(mut self, stop: CancellationToken) -> anyhow::Result<()> {
        self.controllers = MORE_DEFAULTS.into_iter().try_fold(self.controllers, Selection::with_default)?;
        self.upstream_controllers = upstream::expand(&self.upstream_controllers, &self.controllers);
        for named in &self.upstream_controllers {
            if let Named::Ours(controller) = named {
                self.controllers = self.controllers.without(controller);
            }
        }
        if self.tenants > 0 {
            self.controllers = format!("{},tenant-syncer", self.controllers.as_list()).parse()?;
        }
        let Some(config) = stop.run_until_cancelled(self.config.read()).await.transpose()? else { return Ok(()) };
        let Some(started) = stop.run_until_cancelled(self.start_servers()).await else { return Ok(()) };
        let (plane, tenants, manifests) = started?;
        let mut upstream = upstream::start(&plane, &self.upstream_controllers)?;

        let config =
            config.root_ca(plane.root_ca()).provisioner(storage::PROVISIONER, storage::Folders::within(&plane));
        let defaults = [
            (TOKENS, "privateKeyFile", json!(plane.service_account_key().to_string_lossy())),
            ("tenant-syncer", "ingresses", json!(true)),
            ("tenant-syncer", "priorityClasses", json!(true)),
        ];
        let config = defaults.into_iter().try_fold(config, |config, (controller, setting, value)| {
            if config.get(controller, setting).is_some() { Ok(config) } else { config.set(controller, setting, value) }
        })?;
        let client = plane.client().await?;
        let informers = Informers::new(client.clone());
        let mut services = Services { config, client, informers, tasks: JoinSet::new(), stop: stop.child_token() };
        let outcome = tokio::select! {
            biased;
            () = stop.cancelled() => Ok(()),
            ended = server_failure(&plane, &tenants, &mut upstream) => Err(ended),
            failed = self.serve(&plane, &tenants, manifests, &mut services) => failed,
        };
        services.stop.cancel();
        _ = timeout(STOP_DEADLINE, services.tasks.join_all()).await;
        // Before the servers, or each would report its broken watch.
        services.informers.stop();
        outcome
    }

    async fn start_servers(&self) -> anyhow::Result<(ControlPlane, Vec<ControlPlane>, Manifests)> {
        let builder = ControlPlane::builder().service_account_admission(self.runs("serviceaccount"));
        let builder =
            self.kubernetes_version.iter().fold(builder, |builder, version| builder.kubernetes_version(version));
        let (paths, dir, count) = (self.apply.clone(), self.dir.clone(), self.tenants);
        let start = move || {
            let manifests = Manifests::read(&paths)?;
            tracing::info!("starting etcd and kube-apiserver");
            let plane = dir.iter().fold(builder.clone(), |builder, dir| builder.directory(dir)).start()?;
            Ok((plane, tenants::start(&builder, dir.as_deref(), count)?, manifests))
        };
        spawn_blocking(start).await?
    }

    /// Returns only on failure.
    async fn serve(
        &self,
        plane: &ControlPlane,
        tenants: &[ControlPlane],
        manifests: Manifests,
        services: &mut Services,
    ) -> anyhow::Result<()> {
        let mut deferred = Deferred::default();
        let client = services.client.clone();
        let _metrics = if self.bare {
            deferred.attempt(async move || Ok(SimulatedMetrics::unregister(client.clone()).await?)).await?;
            None
        } else {
            deferred.attempt(async || Ok(SimulatedMetrics::start(plane).await?)).await?
        };
        if !self.bare {
            let ready = async {
                self.start_services(services, &mut deferred).await?;
                deferred.attempt(async || api_endpoints::publish(plane).await).await?;
                tenants::attach(tenants, services, &mut deferred).await
            };
            timeout(READY_DEADLINE, ready).await.context("the nodes and controllers did not start in time")??;
        }
        // From before the manifests, so that no step of their pods is missed.
        let progress = (!self.bare).then(|| progress::follow(&services.informers));
        services.informers.start();

        let kubectl = plane.kubectl();
        let applied = spawn_blocking(move || manifests.apply(&kubectl)).await??;
        let of_tenants = tenants::instructions(tenants)?;
        output::print(applied + &of_tenants + &instructions(&plane.export_kubeconfig()?, &plane.binaries().kubectl))
            .await?;
        if let Some(progress) = progress {
            let stop = services.stop.clone();
            services.tasks.spawn(async move { stop.run_until_cancelled(progress).await.unwrap_or(Ok(())) });
        }
        let mut retries = std::pin::pin!(deferred.retry());
        loop {
            tokio::select! {
                Some(ended) = services.tasks.join_next() => ended??,
                never = &mut retries => match never {},
            }
        }
    }

    async fn start_services(
        &self,
        Services { config, client, informers, tasks, stop }: &mut Services,
        deferred: &mut Deferred<'_>,
    ) -> anyhow::Result<()> {
        definitions::install(client, self.controllers.definitions()).await?;
        let manager = Manager::builder("lookout").client(client.clone()).informers(informers.clone()).build().await?;
        self.controllers.add_to(&manager, config)?;
        let stopped = stop.clone().cancelled_owned();
        tasks.spawn(async move { Ok(manager.run_until(stopped).await?) });
        tokio::spawn(unserved::warn(informers, &|name| self.runs(name)));

        let nodes = SimulatedNodes::new(client.clone(), informers);
        let nodes = if self.runs("nodelifecycle") { nodes.with_heartbeats() } else { nodes };
        let nodes = if self.runs("vmi") { nodes.booting_guests() } else { nodes };
        let (running, stopped) = (nodes.clone(), stop.clone().cancelled_owned());
        tasks.spawn(async move { Ok(running.run(stopped).await?) });
        let count = self.nodes;
        deferred
            .attempt(async move || Ok(nodes.add((1..=count).map(|number| format!("node-{number}"))).await?))
            .await?;

        if self.controllers.includes("volume-binder") {
            let client = client.clone();
            deferred.attempt(async move || storage::install_class(client.clone()).await).await?;
        } else if self.runs("volume-binder") {
            tracing::warn!("upstream's volume binder cannot use {}, so no claim gets a folder", storage::PROVISIONER);
        }
        if self.runs("serviceaccount") {
            let account = Scope::namespaces(["default"]).fields("metadata.name=default")?;
            let mut events = informers.get::<ServiceAccount>(account).subscribe();
            while !matches!(events.next().await, Some(Event::Added(_)) | None) {}
        }
        Ok(())
    }

    fn runs(&self, name: &str) -> bool {
        !self.bare && (self.controllers.includes(name) || self.upstream_controllers.iter().any(|named| named.is(name)))
    }
}

async fn server_failure(plane: &ControlPlane, tenants: &[ControlPlane], upstream: &mut [Upstream]) -> anyhow::Error {
    loop {
        match tenants
            .iter()
            .chain([plane])
            .try_for_each(ControlPlane::check_running)
            .and_then(|()| upstream.iter_mut().try_for_each(Upstream::check_running))
        {
            Ok(()) => sleep(HEALTH_INTERVAL).await,
            Err(error) => return error.into(),
        }
    }
}

fn instructions(kubeconfig: &Path, kubectl: &Path) -> String {
    format!(
        "\nThe cluster is ready. Ctrl-C stops it. To use it from another terminal:\n\n  \
         export KUBECONFIG={}\n  kubectl get pods -A\n\nIf you have no kubectl, there is one at {}\n\n",
        output::quoted(kubeconfig),
        output::quoted(kubectl),
    )
}
