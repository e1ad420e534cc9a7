//! Empties a namespace that is being deleted, and then lets it go.

mod content;

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{Namespace, Pod};
use kube::ResourceExt;
use kube_lookout::client::Discovery;
use kube_lookout::{Action, Controller, Manager, ResourceType, clock};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use self::content::Leftovers;
use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::{Key, OF_A_QUEUE};

pub(crate) const REGISTRATION: Registration = Registration {
    name: "namespace",
    group: "cluster",
    on_by_default: true,
    summary: "Empties and removes the namespaces that are deleted",
    upstream: &["namespace-controller"],
    permissions: &[
        may(&["get", "list", "delete"], "*", "*"),
        may(&["watch"], "", "namespaces"),
        may(&["patch"], "", "namespaces/status"),
        may(&["update"], "", "namespaces/finalize"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE, &[GRACE.setting, LONGEST_RECHECK.setting]],
    ..Registration::of(add_to)
};

const GRACE: Key<Duration> =
    Key::new("gracePeriod", "5s", "How long every API server has to learn of a deletion, and so to refuse new objects");
const LONGEST_RECHECK: Key<Duration> =
    Key::new("longestRecheckDelay", "1m", "The longest wait for objects that are still being deleted");
const SHORTEST_RECHECK: Duration = Duration::from_secs(1);
const FINALIZER: &str = "kubernetes";

struct State {
    client: kube::Client,
    grace: Duration,
    longest_recheck: Duration,
}

type Context = kube_lookout::Context<Namespace, State>;

#[derive(Serialize, Deserialize)]
struct Status {
    /// Those of other writers may have nothing but a type and a status.
    #[serde(default)]
    conditions: Vec<Value>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let state = State {
        client: manager.client(),
        grace: settings.get(&GRACE)?,
        longest_recheck: settings.get(&LONGEST_RECHECK)?,
    };
    manager.add(
        settings.tune(Controller::with_state(REGISTRATION.name, state, reconcile).including_deleting().sharded())?,
    );
    Ok(())
}

async fn reconcile(namespace: Arc<Namespace>, cx: Context) -> anyhow::Result<Action> {
    let mut finalizers = namespace.spec.as_ref().and_then(|spec| spec.finalizers.clone()).unwrap_or_default();
    let Some(deleted) = &namespace.metadata.deletion_timestamp else { return Ok(Action::done()) };
    if finalizers.is_empty() || !cx.is_in_scope::<Pod>(&namespace.name_any()) {
        return Ok(Action::done());
    }
    let &State { ref client, grace, longest_recheck } = cx.state();
    let waiting = async move {
        tokio::time::sleep(grace).await;
        Ok::<_, Infallible>(())
    };
    if cx.operation(namespace.uid(), || waiting)?.is_none() {
        return Ok(Action::done());
    }

    let discovery = Discovery::fetch(client).await?;
    let mut left = Leftovers::default();
    // A pod must not outlive the policies and credentials that confine it.
    content::remove(&ResourceType::of::<Pod>(), &mut left, &cx).await;
    if left.is_empty() {
        for resource in content::resources(&discovery) {
            content::remove(resource, &mut left, &cx).await;
        }
    }
    if cx.fetch(&namespace).await?.is_none() {
        return Ok(Action::done());
    }
    cx.set_status(&status(&namespace, &left, discovery.unavailable(), &cx)?).await?;
    if !left.is_empty() || !discovery.unavailable().is_empty() {
        let age = Duration::try_from(clock::now().duration_since(deleted.0)).unwrap_or_default();
        return Ok(Action::requeue_after((age / 4).max(SHORTEST_RECHECK).min(longest_recheck)));
    }
    if finalizers.extract_if(.., |finalizer| finalizer == FINALIZER).count() > 0 {
        let mut finalized: Value = cx.object().view()?;
        finalized["spec"]["finalizers"] = json!(finalizers);
        cx.replace_subresource(&cx.object(), "finalize", finalized).await?;
    }
    Ok(Action::done())
}

fn status(namespace: &Namespace, left: &Leftovers, unavailable: &[String], cx: &Context) -> anyhow::Result<Status> {
    let condition = |type_, [well, ill]: [&str; 2], what: &str, items: &[String]| match items {
        [] => json!(cx.condition(type_, false, well, &format!("{what}: none"))),
        _ => json!(cx.condition(type_, true, ill, &format!("{what}: {}", items.join(", ")))),
    };
    let mut conditions = vec![
        condition(
            "NamespaceDeletionDiscoveryFailure",
            ["ResourcesDiscovered", "DiscoveryFailed"],
            "API versions that do not answer",
            unavailable,
        ),
        condition(
            "NamespaceDeletionGroupVersionParsingFailure",
            ["ParsedGroupVersions", ""],
            "malformed API versions",
            &[],
        ),
        condition(
            "NamespaceDeletionContentFailure",
            ["ContentDeleted", "ContentDeletionFailed"],
            "failures",
            &left.failures,
        ),
        condition(
            "NamespaceContentRemaining",
            ["ContentRemoved", "SomeResourcesRemain"],
            "objects that remain",
            &left.objects,
        ),
        condition(
            "NamespaceFinalizersRemaining",
            ["ContentHasNoFinalizers", "SomeFinalizersRemain"],
            "finalizers that hold objects",
            &left.finalizers(),
        ),
    ];
    let Status { conditions: stored } = serde_json::from_value(json!(namespace.status.clone().unwrap_or_default()))?;
    let foreign =
        Vec::from_iter(stored.into_iter().filter(|it| conditions.iter().all(|ours| ours["type"] != it["type"])));
    conditions.splice(..0, foreign);
    Ok(Status { conditions })
}
