//! Upstream's round-trip data sets every field. Real objects leave most unset, where protobuf and JSON differ most.

use std::collections::BTreeMap;

use kube_lookout::client::Discovery;
use kube_lookout::source::Encoding;
use kube_lookout::{Informers, Query, ResourceType, Scope};
use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::Value;

use crate::PATIENCE;

#[tokio::test]
async fn protobuf_equals_json_for_sparse_objects_of_every_listable_resource() {
    let cluster = ControlPlane::builder().start().unwrap();
    let client = cluster.client().await.unwrap();
    let discovery = Discovery::fetch(&client).await.unwrap();
    let listable = discovery.resources().iter().filter(|served| served.supports("list"));
    let resources: Vec<_> = listable.map(|served| served.resource().clone()).collect();
    assert!(resources.len() > 50, "{}", resources.len());

    // An older server lacks the newest kinds.
    let is_served = |manifest: &&str| {
        let mut kinds = resources.iter().map(ResourceType::api);
        kinds.any(|api| manifest.contains(&format!("apiVersion: {}\nkind: {}\n", api.api_version, api.kind)))
    };
    let manifests: Vec<_> = include_str!("sparse.yaml").split("---\n").filter(is_served).collect();
    cluster.kubectl().run_with_input(["create", "--validate=false", "-f", "-"], manifests.join("---\n")).unwrap();

    let informers = Informers::new(client.clone());
    for resource in resources {
        let cache = informers.get_as::<Value>(resource.clone(), Scope::all_namespaces());
        cache.wait_for_sync(PATIENCE).await.unwrap();
        // The server goes on writing some of its own objects.
        eventually(Vec::<String>::new(), async || {
            let listed = list_as_json(&client, &resource).await;
            let cached = cache.list(&Query::all()).unwrap();
            assert!(cached.iter().all(|object| object.encoding() == Encoding::Protobuf), "{resource}");
            let cached = by_key(cached.iter().map(|object| object.view_with_managed_fields().unwrap()));
            if listed.is_empty() || listed.len() != cached.len() {
                return vec![format!("{resource}: {} listed, {} cached", listed.len(), cached.len())];
            }
            let differing = listed.values().zip(cached.values()).filter(|(listed, cached)| listed != cached);
            differing.map(|(listed, cached)| format!("{listed} != {cached}")).collect()
        })
        .await;
    }
}

async fn list_as_json(client: &kube::Client, resource: &ResourceType) -> BTreeMap<String, Value> {
    let api = resource.api();
    let path = format!("/{}/{}/{}", if api.group.is_empty() { "api" } else { "apis" }, api.api_version, api.plural);
    let list: Value = client.request(http::Request::get(path).body(Vec::new()).unwrap()).await.unwrap();
    by_key(list["items"].as_array().unwrap().iter().cloned().map(|mut item| {
        (item["apiVersion"], item["kind"]) = (api.api_version.as_str().into(), api.kind.as_str().into());
        item
    }))
}

fn by_key(objects: impl Iterator<Item = Value>) -> BTreeMap<String, Value> {
    let key = |object: &Value| format!("{}/{}", object["metadata"]["namespace"], object["metadata"]["name"]);
    objects.map(normalised).map(|object| (key(&object), object)).collect()
}

/// Removes the three differences that are allowed.
fn normalised(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(normalised).collect(),
        Value::Object(mut members) => {
            members.retain(|_, member| !member.is_null() && member.as_array().is_none_or(|items| !items.is_empty()));
            for claim in members.get_mut("volumeClaimTemplates").and_then(Value::as_array_mut).into_iter().flatten() {
                claim.as_object_mut().unwrap().retain(|key, _| key != "apiVersion" && key != "kind");
            }
            members.into_iter().map(|(key, member)| (key, normalised(member))).collect()
        }
        scalar => scalar,
    }
}
