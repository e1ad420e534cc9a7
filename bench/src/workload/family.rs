//! Gives pods the ReplicaSets and Deployments that would have made them.

use std::collections::{BTreeMap, BTreeSet};

use futures::{TryStreamExt, stream};
use kube::Client;
use serde_json::{Value, json};

use super::load::{AT_ONCE, load, post};

const NODES: usize = 200;
const HASH: &str = "pod-template-hash";

/// A namespace and a `generateName`.
type Family = (String, String);

/// One Deployment, whose pods are on `node`.
pub fn deployment(name: &str, replicas: usize, like: &Value, node: Option<&str>) -> Value {
    let mut spec = like["spec"].clone();
    spec["nodeName"] = json!(node);
    let metadata = json!({"labels": {"app": name}, "annotations": like["metadata"]["annotations"]});
    let (selector, template) = (json!({"matchLabels": {"app": name}}), json!({"metadata": metadata, "spec": spec}));
    let spec = json!({"replicas": replicas, "revisionHistoryLimit": 1, "selector": selector, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec})
}

/// Pods with the same `generateName` are siblings. They are moved onto Nodes that exist.
pub async fn load_with_owners(client: &Client, lines: &[String]) -> anyhow::Result<()> {
    let pods = || lines.iter().filter_map(|line| line.parse::<Value>().ok());
    let family = |pod: &Value| {
        (
            pod["metadata"]["namespace"].as_str().unwrap_or("default").to_owned(),
            pod["metadata"]["generateName"].to_string(),
        )
    };
    let mut families = BTreeMap::new();
    pods().for_each(|pod| families.entry(family(&pod)).or_insert((pod, 0)).1 += 1);

    for number in 0..NODES {
        post(client, "/api/v1/nodes", &json!({"metadata": {"name": format!("node-{number}")}})).await?;
    }
    let namespaces: BTreeSet<_> =
        families.keys().map(|(namespace, _)| namespace).filter(|name| *name != "default").collect();
    for name in namespaces {
        post(client, "/api/v1/namespaces", &json!({"metadata": {"name": name}})).await?;
    }
    let create = async |(number, (key, (like, size))): (usize, (&Family, &(Value, usize)))| {
        let collection = format!("/apis/apps/v1/namespaces/{}", key.0);
        let parent = post(
            client,
            &format!("{collection}/deployments"),
            &deployment(&format!("app-{number}"), *size, like, None),
        )
        .await?;
        let mut spec = parent["spec"].clone();
        (spec["selector"]["matchLabels"][HASH], spec["template"]["metadata"]["labels"][HASH]) =
            (json!("1"), json!("1"));
        let labels = &spec["template"]["metadata"]["labels"];
        let metadata =
            json!({"name": format!("app-{number}-1"), "labels": labels, "ownerReferences": [reference(&parent)]});
        let set =
            post(client, &format!("{collection}/replicasets"), &json!({"metadata": metadata, "spec": spec})).await?;
        anyhow::Ok((key.clone(), (labels.clone(), reference(&set))))
    };
    let creating = stream::iter(families.iter().enumerate().map(|family| Ok(create(family))));
    let owners: BTreeMap<_, _> = creating.try_buffer_unordered(AT_ONCE).try_collect().await?;

    let owned = pods().enumerate().map(|(number, mut pod)| {
        let (labels, owner) = &owners[&family(&pod)];
        labels
            .as_object()
            .into_iter()
            .flatten()
            .for_each(|(key, value)| pod["metadata"]["labels"][key] = value.clone());
        (pod["metadata"]["ownerReferences"], pod["spec"]["nodeName"]) =
            (json!([owner]), json!(format!("node-{}", number % NODES)));
        pod
    });
    load(client, owned).await
}

fn reference(owner: &Value) -> Value {
    let (kind, metadata) = (&owner["kind"], &owner["metadata"]);
    json!({"apiVersion": "apps/v1", "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true, "blockOwnerDeletion": true})
}
