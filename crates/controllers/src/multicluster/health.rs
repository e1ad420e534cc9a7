//! Probes the cluster of each ClusterProfile, and writes what it finds to the status.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::Node;
use kube::core::PartialObjectMeta;
use kube_lookout::context::Error;
use kube_lookout::fleet::{ClusterProfile, Fleet};
use kube_lookout::{Action, Controller, Manager, Query};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{Instant, timeout};

use super::{INVENTORY, MAY_READ_KUBECONFIGS, MAY_READ_PROFILES};
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_SINGLE_KEY, WORKERS};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "cluster-health",
    group: "multicluster",
    summary: "Probes the cluster of each ClusterProfile, and reports its health, version and zones",
    permissions: &[
        MAY_READ_PROFILES,
        MAY_READ_KUBECONFIGS,
        may(&["patch"], INVENTORY, "clusterprofiles/status"),
        MAY_RECORD_EVENTS,
    ],
    // A cluster that has frozen holds a worker until its probe times out.
    settings: &[&[PERIOD.setting, PATIENCE.setting, WORKERS.with_default("100").setting], OF_A_SINGLE_KEY],
    definitions: super::profile_definition,
    ..Registration::of(add_to)
};

const PERIOD: Key<Duration> = Key::new("period", "40s", "How often each cluster is probed");
const PATIENCE: Key<Duration> = Key::new("probeTimeout", "10s", "How long a cluster has to answer");
pub(super) const HEALTHY: &str = "ControlPlaneHealthy";
const PLACES: [&str; 2] = ["topology.kubernetes.io/zone", "topology.kubernetes.io/region"];
const LONGEST_PROPERTY: usize = 1024;

struct State {
    fleet: Fleet,
    period: Duration,
    patience: Duration,
    began: Instant,
}

type Context = kube_lookout::Context<ClusterProfile, State>;

/// Other managers add properties too, and the list may be atomic. So it is edited, and not applied.
#[derive(Serialize, Deserialize, Default)]
#[serde(default)]
struct Properties {
    properties: Vec<Value>,
}

#[derive(Deserialize, PartialEq)]
struct Labelled {
    metadata: Labels,
}

#[derive(Deserialize, PartialEq)]
struct Labels {
    #[serde(default)]
    labels: BTreeMap<String, String>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let state = State {
        fleet: super::members(manager, settings)?,
        period: settings.get(&PERIOD)?,
        patience: settings.get(&PATIENCE)?,
        began: Instant::now(),
    };
    let controller = Controller::with_state(REGISTRATION.name, state, reconcile);
    manager.add(settings.tune(controller.only_if(|old, new| old.generation() != new.generation()))?);
    Ok(())
}

async fn reconcile(profile: Arc<ClusterProfile>, cx: Context) -> anyhow::Result<Action> {
    let (State { fleet, period, patience, began }, name) = (cx.state(), cx.object().key().to_string());
    let mut properties = serde_json::from_value::<Option<Properties>>(profile.status.clone())?.unwrap_or_default();
    let mut version = profile.status["version"].clone();
    let client = cx.in_cluster(fleet, &name).await?.map(|there| there.client());
    let (is_healthy, reason, message) = match &client {
        Some(client) => probe(client, *patience).await,
        // After a restart, it may be about to join, which wakes this.
        None if began.elapsed() < *patience => return Ok(Action::requeue_after(*patience)),
        None => (
            None,
            "NoKubeconfig",
            format!("there is no usable kubeconfig in the Secret {}-kubeconfig", cx.object().name()),
        ),
    };
    // What cannot be learnt now stays as it was last seen.
    if let Some(client) = client.filter(|_| is_healthy == Some(true)) {
        if let Ok(Ok(served)) = timeout(*patience, client.apiserver_version()).await {
            version = json!({"kubernetes": served.git_version.chars().take(LONGEST_PROPERTY).collect::<String>()});
        }
        let nodes = async |there: kube_lookout::Context<(), State>| {
            there.list_views::<PartialObjectMeta<Node>, Labelled>(&Query::all()).await
        };
        let found: BTreeMap<_, Result<_, Error>> =
            cx.in_each_cluster(fleet, [name], *patience, |there, _| nodes(there)).await;
        for nodes in found.into_values().flatten() {
            PLACES.into_iter().for_each(|label| {
                properties.set(label, nodes.iter().filter_map(|(_, it)| it.metadata.labels.get(label)))
            });
        }
    }
    let condition = cx.condition(HEALTHY, is_healthy, reason, &message);
    cx.apply_status(json!({"conditions": [condition], "version": version})).await?;
    cx.set_status(&properties).await?;
    Ok(Action::requeue_after(*period))
}

async fn probe(client: &kube::Client, patience: Duration) -> (Option<bool>, &'static str, String) {
    let answer = async {
        let response = client.send(http::Request::get("/healthz").body(Vec::new().into())?).await?;
        // The body is not read: it is a stranger's, and the code says as much.
        anyhow::Ok(response.status())
    };
    match timeout(patience, answer).await {
        Ok(Ok(http::StatusCode::OK)) => (Some(true), "ClusterReady", "/healthz is ok".into()),
        Ok(Ok(code)) => (Some(false), "ClusterNotReady", format!("/healthz answers {code}")),
        Ok(Err(error)) => (Some(false), "ClusterNotReachable", error.root_cause().to_string()),
        Err(_) => (Some(false), "ClusterNotReachable", format!("/healthz gave no answer within {patience:?}")),
    }
}

impl Properties {
    /// A property with the distinct values, separated by commas, as far as they fit.
    fn set<'a>(&mut self, name: &str, values: impl Iterator<Item = &'a String>) {
        let mut list = Vec::from_iter(BTreeSet::from_iter(values.map(String::as_str).filter(|it| !it.is_empty())));
        while list.iter().map(|value| value.len() + 1).sum::<usize>() > LONGEST_PROPERTY {
            list.pop();
        }
        let property = json!({"name": name, "value": list.join(",")});
        if !self.properties.contains(&property) {
            self.properties.retain(|it| it["name"] != name);
            self.properties.extend((!list.is_empty()).then_some(property));
        }
    }
}
