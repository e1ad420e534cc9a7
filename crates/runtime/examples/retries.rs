//! How do I choose what follows an error? This checks the `port` of each ConfigMap that has the label `checked`.

use std::num::ParseIntError;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::controller::Retry;
use kube_lookout::events::Event;
use kube_lookout::{Action, Context, Controller, Manager, Scope};

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("the port is no number: {0}")]
    Port(#[from] ParseIntError),
    #[error(transparent)]
    Cluster(#[from] kube_lookout::context::Error),
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tracing_subscriber::fmt().init();
    let manager = Manager::builder("checker").scope(Scope::all_namespaces().labels("checked")?).build().await?;
    manager.add(Controller::new("checker", reconcile).on_error(|error, _failures| match error {
        // Only an edit can mend this, and an edit runs the key again.
        Error::Port(_) => Retry::Never,
        Error::Cluster(_) => Retry::Backoff,
    }));
    Ok(manager.run().await?)
}

async fn reconcile(map: Arc<ConfigMap>, cx: Context<ConfigMap>) -> Result<Action, Error> {
    let port = map.data.as_ref().and_then(|data| data.get("port")).map_or("", |port| port).parse::<u16>();
    let port = port.inspect_err(|error| cx.record(Event::warning("BadPort", error.to_string())))?;
    cx.update(&map, |map: &mut ConfigMap| {
        map.metadata.labels.get_or_insert_default().insert("checked".into(), port.to_string());
    })
    .await?;
    Ok(Action::done())
}
