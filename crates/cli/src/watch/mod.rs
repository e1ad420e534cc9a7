//! `lookout watch`

mod deep;
mod difference;
mod events;
mod format;
mod target;
mod text;

use std::time::Duration;

use anyhow::anyhow;
use futures::stream::TryReadyChunksError;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use kube_lookout::client::Connect;
use kube_lookout::selector::{FieldSelector, LabelSelector};
use kube_lookout::{Informers, Scope};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use self::events::Watched;
use self::format::{Format, Origin, Printer};
use self::target::Targets;
use crate::cluster::Cluster;
use crate::{duration, output};

/// How many events that are already waiting may share a write.
const BATCH: usize = 64;
/// How long a stop waits for the reader to take the rest of a line.
const LAST_WRITE: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub(crate) struct Watch {
    /// As kubectl takes it: pods, po, Pod, deployments.apps, pod/NAME or pods,svc
    resource: String,
    /// Watch only the object with this name
    name: Option<String>,
    /// Watch this namespace. Repeatable [default: the context's]
    #[arg(short, long)]
    namespace: Vec<String>,
    /// Watch every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Watch the namespaces that have these labels, as they come and go
    #[arg(long, value_name = "SELECTOR", conflicts_with_all = ["namespace", "all_namespaces"])]
    namespace_selector: Option<LabelSelector>,
    /// Watch only objects with these labels, such as app=web,tier!=db
    #[arg(short = 'l', long)]
    selector: Option<LabelSelector>,
    /// Watch only objects with these fields, such as spec.nodeName=node-1
    #[arg(long, value_name = "SELECTOR")]
    field_selector: Option<FieldSelector>,
    /// How to print events
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    /// Print metadata.managedFields too
    #[arg(long)]
    show_managed_fields: bool,
    /// Fetch only each object's metadata
    #[arg(long)]
    metadata_only: bool,
    /// Stop once the current objects have been printed
    #[arg(long)]
    exit_after_sync: bool,
    /// How long --exit-after-sync waits; 0 is for ever
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration::parse)]
    timeout: Duration,
    /// Wait for an unknown resource to be installed, instead of failing
    #[arg(long)]
    wait_for_resource: bool,
    #[command(flatten)]
    cluster: Cluster,
}

impl Watch {
    pub(crate) async fn run(self, stop: CancellationToken) -> anyhow::Result<()> {
        let targets =
            Targets::parse(&self.resource, self.name.as_deref()).unwrap_or_else(|cause| crate::usage::refuse(cause));
        let stuck = async {
            stop.cancelled().await;
            sleep(LAST_WRITE).await;
        };
        tokio::select! {
            outcome = self.follow(&targets, &stop) => outcome,
            closed = output::closed() => Err(closed.into()),
            () = stuck => Ok(()),
        }
    }

    async fn follow(&self, targets: &Targets, stop: &CancellationToken) -> anyhow::Result<()> {
        let connections = self.cluster.connections();
        let mut printer = Printer::new(self.output, self.show_managed_fields, connections.len() > 1);
        // Each cluster is followed from its own first sync, so that a slow one delays no other.
        let of_cluster = |(cluster, connection)| {
            let events = move |watched: Watched| {
                let show_kinds = watched.has_several_resources();
                watched.into_events(self.exit_after_sync).map(move |event| Ok((Origin { cluster, show_kinds }, event)))
            };
            let named = move |error: anyhow::Error| match cluster {
                Some(name) => error.context(format!("in the context {name}")),
                None => error,
            };
            Box::pin(self.sync_in_time(connection, targets).map_ok(events).map_err(named).try_flatten_stream())
        };
        let mut batches = stream::select_all(connections.into_iter().map(of_cluster)).try_ready_chunks(BATCH);
        while let Some(events) = stop.run_until_cancelled(batches.next()).await.flatten() {
            let (events, failure) =
                events.map_or_else(|TryReadyChunksError(events, error)| (events, Some(error)), |it| (it, None));
            let text: String = events.iter().map(|(origin, event)| printer.render(*origin, event)).collect();
            if !text.is_empty() {
                output::print(text).await?;
            }
            failure.map_or(Ok(()), Err)?;
        }
        printer.finish()
    }

    async fn sync_in_time(&self, connection: Connect, targets: &Targets) -> anyhow::Result<Watched> {
        let limit = if self.exit_after_sync && !self.timeout.is_zero() { self.timeout } else { Duration::MAX };
        let mut obstacle = Obstacle { latest: None, is_logged: !self.exit_after_sync };
        let synced = timeout(limit, self.sync(connection, targets, &mut obstacle)).await;
        synced.unwrap_or_else(|_| {
            let cause = obstacle.latest.as_deref().unwrap_or("the server has not finished answering");
            Err(anyhow!("not synced after {limit:?}: {cause}"))
        })
    }

    async fn sync(&self, connection: Connect, targets: &Targets, obstacle: &mut Obstacle) -> anyhow::Result<Watched> {
        let client = connection.connect().await?;
        let resources = targets.resolve(&client, self.wait_for_resource, obstacle).await?;
        let scope = self.scope(client.default_namespace(), targets.name())?;
        let watched = Watched::new(&Informers::new(client), resources, &scope);
        watched.wait_for_sync(self.wait_for_resource, obstacle).await?;
        Ok(watched)
    }

    fn scope(&self, default_namespace: &str, name: Option<&str>) -> anyhow::Result<Scope> {
        let mut scope = match (&self.namespace_selector, &self.namespace[..]) {
            _ if self.all_namespaces => Scope::all_namespaces(),
            (Some(labels), _) => Scope::namespaces_labelled(&labels.to_string())?,
            (None, []) => Scope::namespaces([default_namespace]),
            (None, named) => Scope::namespaces(named),
        };
        if self.metadata_only {
            scope = scope.metadata_only();
        }
        if let Some(labels) = &self.selector {
            scope = scope.labels(&labels.to_string())?;
        }
        let by_name = name.map(|name| format!("metadata.name={}", FieldSelector::escape(name)));
        for fields in self.field_selector.iter().map(ToString::to_string).chain(by_name) {
            scope = scope.fields(&fields)?;
        }
        Ok(scope)
    }
}

/// What is holding up the first sync. With a time-out it is kept for the one error; without, it is logged.
struct Obstacle {
    latest: Option<String>,
    is_logged: bool,
}

impl Obstacle {
    fn note(&mut self, cause: &impl ToString) {
        let cause = cause.to_string();
        if self.is_logged && self.latest.as_ref() != Some(&cause) {
            tracing::warn!("{cause}; waiting");
        }
        self.latest = Some(cause);
    }
}
