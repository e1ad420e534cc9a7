//! Pages, expiry, streaming lists, bookmarks, metadata-only replies and discovery.

use std::time::Duration;

use futures::StreamExt;
use kube_lookout::client::Discovery;
use kube_lookout_testkit::server::ApiServer;
use serde_json::{Value, json};

use super::{Http, JSON, MERGE, both, config_map, items, summary, text};

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

fn names(list: &Value) -> Vec<&str> {
    items(&list["items"]).iter().map(|item| text(&item["metadata"]["name"])).collect()
}

fn version(object: &Value) -> &str {
    text(&object["metadata"]["resourceVersion"])
}

#[tokio::test]
async fn the_pages_of_a_list_are_one_snapshot() {
    for (side, server) in both().await {
        server.create_namespace("pages").await;
        let maps = "/api/v1/namespaces/pages/configmaps";
        for name in ["a", "b", "c", "d", "e"] {
            server.create(maps, &config_map(name)).await;
        }
        let first = server.get(&format!("{maps}?limit=2")).await.body;
        assert_eq!((names(&first), &first["metadata"]["remainingItemCount"]), (vec!["a", "b"], &json!(3)), "{side}");

        server.send("DELETE", &format!("{maps}/c"), JSON, &Value::Null).await;
        server.send("PATCH", &format!("{maps}/d"), MERGE, &json!({"data": {"k": "v"}})).await;
        server.create(maps, &config_map("f")).await;
        let rest = server.get(&format!("{maps}?limit=3&continue={}", text(&first["metadata"]["continue"]))).await.body;
        assert_eq!(names(&rest), ["c", "d", "e"], "{side}");
        assert_eq!((&rest["items"][1]["data"], &rest["metadata"]["continue"]), (&Value::Null, &Value::Null), "{side}");
        assert_eq!(version(&rest), version(&first), "{side}");

        let at = async |rule: &str| server.get(&format!("{maps}?resourceVersion={}&{rule}", version(&first))).await;
        assert_eq!(names(&at("resourceVersionMatch=Exact").await.body), ["a", "b", "c", "d", "e"], "{side}");
        assert_eq!(at("resourceVersionMatch=Sometimes").await.code, 422, "{side}");
        assert_eq!(server.get(&format!("{maps}?continue=nonsense")).await.code, 400, "{side}");
        assert_eq!(server.get(&format!("{maps}?labelSelector=a+in")).await.code, 400, "{side}");
    }
}

#[tokio::test]
async fn compaction_expires_tokens_and_versions_but_ends_no_watch() {
    let memory = ApiServer::default();
    let server = Http(memory.client("admin"));
    let a = server.create(MAPS, &config_map("a")).await;
    server.create(MAPS, &config_map("b")).await;
    let page = server.get(&format!("{MAPS}?limit=1")).await.body;
    let open = server.watch(&format!("{MAPS}?watch=true&resourceVersion={}", version(&a)), JSON).await;
    let c = server.create(MAPS, &config_map("c")).await;
    memory.compact();

    let next = server.get(&format!("{MAPS}?limit=1&continue={}", text(&page["metadata"]["continue"]))).await;
    assert_eq!((next.code, text(&next.body["reason"])), (410, "Expired"));
    let late = server.watch(&format!("{MAPS}?watch=true&resourceVersion={}", version(&a)), JSON).await;
    let late: Vec<_> = late.collect().await;
    assert_eq!((late.len(), text(&late[0]["type"]), &late[0]["object"]["code"]), (1, "ERROR", &json!(410)));

    let current = server.watch(&format!("{MAPS}?watch=true&resourceVersion={}", version(&c)), JSON).await;
    server.create(MAPS, &config_map("d")).await;
    assert_eq!(open.take(3).map(|it| summary(&it)).collect::<Vec<_>>().await, ["ADDED b", "ADDED c", "ADDED d"]);
    assert_eq!(current.take(1).map(|it| summary(&it)).collect::<Vec<_>>().await, ["ADDED d"]);
    let future = server.get(&format!("{MAPS}?resourceVersion=99999999999")).await;
    assert_eq!((future.code, text(&future.body["details"]["causes"][0]["reason"])), (504, "ResourceVersionTooLarge"));
}

/// The pinned etcd is too old for the real server to do this.
#[tokio::test(start_paused = true)]
async fn a_streaming_list_ends_in_a_bookmark_and_goes_on_until_its_timeout() {
    let server = Http(ApiServer::default().client("admin"));
    let a = server.create(MAPS, &config_map("a")).await;
    let query = "watch=true&sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true";
    let start = tokio::time::Instant::now();
    let watch = server.watch(&format!("{MAPS}?{query}&timeoutSeconds=100"), JSON).await;
    server.create(MAPS, &config_map("b")).await;
    let elsewhere = server.create_namespace("elsewhere").await;

    let events: Vec<_> = watch.map(|event| (event, start.elapsed().as_secs())).collect().await;
    let seen: Vec<_> = events.iter().map(|(event, second)| format!("{} at {second}", summary(event))).collect();
    assert_eq!(seen, ["ADDED a at 0", "BOOKMARK at 0", "ADDED b at 0", "BOOKMARK at 60", "BOOKMARK at 98"]);
    let end = json!({"resourceVersion": version(&a), "annotations": {"k8s.io/initial-events-end": "true"}});
    assert_eq!(events[1].0["object"]["metadata"], end);
    assert_eq!(events[3].0["object"]["metadata"], json!({"resourceVersion": version(&elsewhere)}));
    assert_eq!(start.elapsed(), Duration::from_secs(100));
    assert_eq!(server.get(&format!("{MAPS}?watch=true&sendInitialEvents=true")).await.code, 422);
}

#[tokio::test]
async fn a_client_can_ask_for_metadata_only() {
    for (side, server) in both().await {
        let start = server.create_namespace("partial").await;
        let maps = "/api/v1/namespaces/partial/configmaps";
        let whole = server.create(maps, &json!({"metadata": {"name": "a"}, "data": {"k": "v"}})).await;
        let partial =
            json!({"kind": "PartialObjectMetadata", "apiVersion": "meta.k8s.io/v1", "metadata": whole["metadata"]});
        let accept = |kind| format!("application/json;as={kind};g=meta.k8s.io;v=v1");
        let get = async |path: &str, kind| {
            server.exchange(http::Request::get(path).header("accept", accept(kind)), &Value::Null).await
        };

        assert_eq!(get(&format!("{maps}/a"), "PartialObjectMetadata").await.body, partial, "{side}");
        let list = get(maps, "PartialObjectMetadataList").await.body;
        assert_eq!((text(&list["kind"]), &list["items"]), ("PartialObjectMetadataList", &json!([partial])), "{side}");
        assert_eq!(get(maps, "PartialObjectMetadata").await.code, 406, "{side}");
        let path = format!("{maps}?watch=true&resourceVersion={}", version(&start));
        let event = server.watch(&path, &accept("PartialObjectMetadata")).await.next().await;
        assert_eq!(event, Some(json!({"type": "ADDED", "object": partial})), "{side}");
    }
}

#[tokio::test]
async fn discovery_describes_each_resource_as_the_real_server_does() {
    let [(_, real), (_, memory)] = both().await;
    let served = Discovery::fetch(&memory.0).await.unwrap();
    let all = Discovery::fetch(&real.0).await.unwrap();
    assert!(served.resources().len() > 30);
    let all: Vec<_> = all.resources().iter().map(|resource| format!("{resource:?}")).collect();
    for resource in served.resources() {
        assert!(all.contains(&format!("{resource:?}")), "{resource:?}");
    }

    let groups = memory.get("/apis").await.body;
    let versions =
        items(&groups["groups"]).iter().map(|it| format!("/apis/{}", text(&it["preferredVersion"]["groupVersion"])));
    for path in versions.chain(["/api/v1".into()]) {
        let mut expected = real.get(&path).await.body;
        for resource in expected["resources"].as_array_mut().unwrap() {
            resource.as_object_mut().unwrap().remove("storageVersionHash");
        }
        let listed = memory.get(&path).await.body;
        assert_eq!(listed["groupVersion"], expected["groupVersion"]);
        assert!(!items(&listed["resources"]).is_empty());
        for resource in items(&listed["resources"]) {
            assert!(items(&expected["resources"]).contains(resource), "{resource}");
        }
    }
}

#[tokio::test]
async fn a_seed_decides_all_that_is_random_and_a_fork_stands_alone() {
    let base = ApiServer::new(1);
    Http(base.client("admin")).create(MAPS, &config_map("shared")).await;
    let service = json!({"metadata": {"generateName": "web-"}, "spec": {"type": "NodePort", "ports": [{"port": 80}]}});
    let random_parts = async |seed| {
        let fork = Http(base.fork(seed).client("admin"));
        assert_eq!(fork.send("DELETE", &format!("{MAPS}/shared"), JSON, &Value::Null).await.code, 200);
        let made = fork.create("/api/v1/namespaces/default/services", &service).await;
        ["/metadata/name", "/metadata/uid", "/metadata/resourceVersion", "/spec/clusterIP", "/spec/ports/0/nodePort"]
            .map(|pointer| made.pointer(pointer).unwrap().clone())
    };
    let first = random_parts(1).await;
    assert_eq!(random_parts(1).await, first);
    assert!(random_parts(2).await.iter().zip(&first).all(|(other, first)| other != first));
}
