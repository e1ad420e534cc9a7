//! A ServiceAccount, and no more RBAC than its controllers declare.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube_lookout_controllers::Config;
use serde_json::{Value, json};

use super::Manifests;
use crate::run::upstream;

const RBAC: &str = "rbac.authorization.k8s.io";

/// These lie outside the namespace, so their names must tell installations in two namespaces apart.
fn unique_name(Manifests { name, namespace, .. }: &Manifests) -> String {
    format!("{name}:{namespace}")
}

pub(super) fn of_controllers(manifests: &Manifests, config: &Config) -> [Value; 3] {
    let metadata = manifests.metadata(Some(&manifests.namespace), &manifests.name);
    let [role, binding] = grant(manifests, None, &unique_name(manifests), &controller_rules(manifests, config));
    [json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}), role, binding]
}

pub(super) fn of_election(manifests: &Manifests) -> Vec<Value> {
    let Manifests { name, namespace, .. } = manifests;
    let leases = |verbs: &[&str], only: Option<&str>| {
        let mut rule = json!({"apiGroups": ["coordination.k8s.io"], "resources": ["leases"], "verbs": verbs});
        only.inspect(|name| rule["resourceNames"] = json!([name]));
        rule
    };
    let election = match manifests.shards {
        // Each replica has a Lease with a random name.
        Some(_) => vec![leases(&["get", "list", "create", "update", "delete"], None)],
        // RBAC cannot tie a create to a name.
        None => vec![leases(&["get", "update"], Some(name)), leases(&["create"], None)],
    };
    let rival = [leases(&["get"], Some(upstream::LEASE))];
    let own = grant(manifests, Some(namespace), name, &election);
    own.into_iter().chain(grant(manifests, Some(upstream::NAMESPACE), &unique_name(manifests), &rival)).collect()
}

fn controller_rules(manifests: &Manifests, config: &Config) -> Vec<Value> {
    let mut verbs = BTreeMap::<_, BTreeSet<String>>::new();
    for rule in manifests.controllers.controllers().flat_map(|controller| controller.rules(config)) {
        verbs.entry((rule.api_groups, rule.resources, rule.resource_names)).or_default().extend(rule.verbs);
    }
    let rules = verbs.into_iter().map(|((api_groups, resources, resource_names), verbs)| {
        json!(PolicyRule { api_groups, resources, resource_names, verbs: Vec::from_iter(verbs), ..Default::default() })
    });
    rules.collect()
}

/// A role and its binding, in a namespace or throughout the cluster.
fn grant(manifests: &Manifests, namespace: Option<&str>, name: &str, rules: &[Value]) -> [Value; 2] {
    let (version, metadata) = (format!("{RBAC}/v1"), manifests.metadata(namespace, name));
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let binding = json!({
        "apiVersion": version,
        "kind": format!("{kind}Binding"),
        "metadata": metadata,
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": manifests.name, "namespace": manifests.namespace}],
    });
    [json!({"apiVersion": version, "kind": kind, "metadata": metadata, "rules": rules}), binding]
}
