//! Gives each ClusterRole that has an `aggregationRule` the rules of the ClusterRoles that it selects.

use std::sync::Arc;

use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::ResourceExt;
use kube_lookout::context::Patch;
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Context, Controller, Manager, Query};
use serde_json::json;

use crate::config::Settings;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "clusterrole-aggregation",
    group: "cluster",
    summary: "Fills ClusterRoles such as view, edit and admin from those that they select",
    upstream: &["clusterrole-aggregation-controller"],
    needs_every_namespace: true,
    permissions: &[
        may(&["get", "list", "watch", "patch", "escalate"], "rbac.authorization.k8s.io", "clusterroles"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    manager.add(settings.tune(Controller::new(REGISTRATION.name, reconcile))?);
    Ok(())
}

async fn reconcile(role: Arc<ClusterRole>, cx: Context<ClusterRole>) -> anyhow::Result<Action> {
    let Some(aggregation) = &role.aggregation_rule else { return Ok(Action::done()) };
    let mut sources = Vec::new();
    for selector in aggregation.cluster_role_selectors.iter().flatten() {
        for other in cx.list::<ClusterRole>(&Query::all().labels(LabelSelector::try_from(selector)?)).await? {
            sources.extend((other.name() != role.name_any()).then(|| other.decode()).transpose()?);
        }
    }
    let rules = distinct_rules(&sources);
    if !rules.iter().copied().eq(role.rules.iter().flatten()) {
        cx.patch(&role, Patch::Merge(json!({"rules": rules}))).if_unchanged().await?;
    }
    Ok(Action::done())
}

/// In the order of their first appearance, as upstream has them.
fn distinct_rules(sources: &[Arc<ClusterRole>]) -> Vec<&PolicyRule> {
    let mut rules = Vec::new();
    for rule in sources.iter().flat_map(|source| source.rules.iter().flatten()) {
        if !rules.contains(&rule) {
            rules.push(rule);
        }
    }
    rules
}
