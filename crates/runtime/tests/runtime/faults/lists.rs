//! Lists that are refused, cut short or without end.

use kube_lookout_testkit::proxy::{Fault, Request};
use serde_json::json;

use crate::rig::Rig;

#[tokio::test(flavor = "multi_thread")]
async fn a_stream_that_is_refused_or_never_ends_falls_back() {
    let rig = Rig::new().await;
    rig.fill(2).await;
    let metadata = json!({"namespace": rig.kubectl.namespace(), "name": "partial", "resourceVersion": "1"});
    let body = json!({"type": "ADDED", "object": {"metadata": metadata}}).to_string();
    let partial = |ends| Fault::Reply { code: 200, content_type: "application/json", body: body.clone().into(), ends };

    for fault in [Fault::Status(422), Fault::Status(403), Fault::StreamError(500), partial(true), partial(false)] {
        rig.proxy.inject(move |request| request.is_streaming_list().then(|| fault.clone()));
        assert_eq!(rig.converge(&mut rig.watch().await).await, "+map-0 +map-1 Synced(2)");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_truncated_list_is_never_taken_for_a_whole_one() {
    let rig = Rig::new().await;
    rig.fill(10).await;
    rig.proxy.inject(|_| Some(Fault::Truncate(5000)));
    let mut maps = rig.watch().await;
    assert!(maps.failure().await.contains("the list ends early"));
    maps.mirror.catch_up();
    assert!(maps.mirror.told.is_empty());
    rig.proxy.heal();
    assert!(rig.converge(&mut maps).await.ends_with("Synced(10)"));
}

#[tokio::test(flavor = "multi_thread")]
async fn tokens_that_always_expire_and_versions_that_stay_too_large_end_in_a_consistent_list() {
    let rig = Rig::new().await;
    rig.fill(520).await;
    let no_pages = |request: &Request| match request.parameter("continue") {
        Some(_) => Some(Fault::Expire),
        None => request.is_streaming_list().then_some(Fault::Status(422)),
    };
    rig.proxy.inject(no_pages);
    let mut maps = rig.watch().await;
    assert!(rig.converge(&mut maps).await.ends_with("Synced(520)"));

    // No watch works, so only a list can bring this.
    rig.proxy.inject(move |request| no_pages(request).or(request.is_watch().then_some(Fault::StreamError(504))));
    rig.proxy.cut();
    rig.run("delete configmap map-7");
    let namespace = rig.kubectl.namespace();
    maps.informer.wait_until_gone(namespace, "map-7", crate::PATIENCE).await.unwrap();
    rig.proxy.heal();
    assert_eq!(rig.converge(&mut maps).await.matches("map-").count(), 1);

    let requests = rig.proxy.take_requests();
    assert!(requests.iter().any(|request| request.parameter("continue").is_some()));
    assert!(
        requests.iter().all(|request| request.is_resumed_watch() || request.parameter("resourceVersion").is_none())
    );
}
