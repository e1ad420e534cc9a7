//! What only a simulation can ask of the server.

use futures::StreamExt;
use http::Request;
use serde_json::json;

use super::*;

const MAPS: &str = "/api/v1/namespaces/default/configmaps";

async fn send(server: &ApiServer, request: http::request::Builder, body: &Value) -> Reply {
    server.handle("alice", request.body(body.to_string().into()).unwrap()).await.into_body()
}

#[tokio::test]
async fn only_a_read_that_allows_it_is_answered_from_a_stale_revision() {
    let server = ApiServer::default();
    send(&server, Request::post(MAPS), &json!({"metadata": {"name": "a"}})).await;
    let stale = StaleAt(server.revision());
    send(&server, Request::delete(format!("{MAPS}/a")), &json!({})).await;
    let get =
        async |rest| send(&server, Request::get(format!("{MAPS}{rest}")).extension(stale.clone()), &json!({})).await;

    for (rest, has_object) in [("?resourceVersion=0", true), ("/a?resourceVersion=0", true), ("", false), ("/a", false)]
    {
        let Reply::Whole(body) = get(rest).await else { panic!("{rest} is no watch") };
        assert_eq!(String::from_utf8_lossy(&body).contains("creationTimestamp"), has_object, "{rest}");
    }
    let Reply::Events(lines) = get("?watch=true&resourceVersion=0").await else { panic!("it is a watch") };
    let types = lines.take(2).map(|line| serde_json::from_slice::<Value>(&line).unwrap()["type"].take());
    assert_eq!(types.collect::<Vec<_>>().await, ["ADDED", "DELETED"]);
}

#[tokio::test]
async fn an_observer_sees_each_stored_change() {
    let server = ApiServer::default();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    server.on_change(move |Change { id, before, after }| {
        log.lock().push(format!("{} {} {}", id.name, before.is_some(), after.is_some()));
    });
    let map = json!({"metadata": {"name": "a"}});
    send(&server, Request::post(format!("{MAPS}?dryRun=All")), &map).await;
    send(&server, Request::post(MAPS), &map).await;
    send(&server, Request::put(format!("{MAPS}/a")), &map).await;
    send(&server, Request::delete(format!("{MAPS}/a")), &json!({})).await;
    assert_eq!(*seen.lock(), ["a false true", "a true false"]);
}
