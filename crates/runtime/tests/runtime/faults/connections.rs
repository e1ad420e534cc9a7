//! Connections that freeze, and servers that stay down. These take real minutes, so their cases run side by side.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures::future::join_all;
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::{Informers, ResourceType, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use tokio::time::sleep;

use crate::rig::Rig;
use crate::{CLUSTER, PATIENCE};

const OUTAGE: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Moment {
    BeforeHeaders,
    MidList,
    MidWatch,
}

#[tokio::test(flavor = "multi_thread")]
async fn freezes_and_long_outages_are_noticed_bounded_and_survived() {
    std::sync::LazyLock::force(&CLUSTER);
    let moments = [Moment::BeforeHeaders, Moment::MidList, Moment::MidWatch];
    let freezes = moments.into_iter().flat_map(|moment| [freeze(moment, true), freeze(moment, false)]);
    let page = Fault::Reply { code: 200, content_type: "text/html", body: "<html>Sign in</html>".into(), ends: true };
    let outages = [Fault::Cut, Fault::Status(503), Fault::Throttle(1), page].map(outage);
    tokio::join!(join_all(freezes), join_all(outages), stay_quiet(true), stay_quiet(false));
}

async fn client(rig: &Rig, is_http2: bool) -> kube::Client {
    if is_http2 { rig.proxy.client().await.unwrap() } else { rig.plain_client().await }
}

async fn freeze(moment: Moment, is_http2: bool) {
    let rig = Rig::new().await;
    rig.fill(10).await;
    let mut maps = rig.watch_with(client(&rig, is_http2).await, ResourceType::of::<ConfigMap>());
    rig.converge(&mut maps).await;
    eventually(1, async || rig.proxy.open_watches()).await;
    assert!(rig.proxy.take_requests().iter().all(|request| request.is_http2() == is_http2));

    let (mut expire, mut freeze) = (Some(Fault::Expire), Some(Fault::FreezeAfter(5000)));
    match moment {
        Moment::BeforeHeaders => {
            let mut freeze = Some(Fault::Freeze);
            rig.proxy.inject(move |_| freeze.take());
        }
        Moment::MidList => rig.proxy.inject(move |request| match request {
            _ if request.is_resumed_watch() => expire.take(),
            _ if request.is_streaming_list() => Some(Fault::Status(422)),
            _ => freeze.take_if(|_| !request.is_history_check()),
        }),
        Moment::MidWatch => {}
    }
    if moment == Moment::MidWatch {
        rig.proxy.freeze()
    } else {
        rig.proxy.cut()
    }
    rig.run("delete configmap map-0");

    // The documented bounds, and time to reconnect.
    let limit = Duration::from_secs(if is_http2 { 60 } else { 115 });
    let gone = maps.informer.wait_until_gone(rig.kubectl.namespace(), "map-0", limit).await;
    assert!(gone.is_ok(), "{moment:?}, HTTP/2 {is_http2}: {gone:?}");
    let told = rig.converge(&mut maps).await;
    assert!(told.starts_with("Stale") && told.matches("map-").count() == 1, "{moment:?}, HTTP/2 {is_http2}: {told}");
}

async fn stay_quiet(is_http2: bool) {
    let rig = Rig::new().await;
    let mut maps = rig.watch_with(client(&rig, is_http2).await, ResourceType::of::<ConfigMap>());
    rig.converge(&mut maps).await;
    rig.proxy.take_requests();
    sleep(OUTAGE).await;
    rig.run("create configmap later");
    assert_eq!(rig.converge(&mut maps).await, "+later");
    assert!(rig.proxy.take_requests().iter().all(|request| request.is_history_check() || request.is_resumed_watch()));
}

async fn outage(fault: Fault) {
    let rig = Rig::new().await;
    let client = rig.proxy.client().await.unwrap();
    let mut maps = rig.watch_with(client.clone(), ResourceType::of::<ConfigMap>());
    rig.converge(&mut maps).await;

    let (injected, is_cut) = (fault.clone(), matches!(fault, Fault::Cut));
    rig.proxy.inject(move |request| (is_cut || request.path().ends_with("/configmaps")).then(|| injected.clone()));
    rig.proxy.take_requests();
    rig.proxy.cut();
    maps.failure().await;
    rig.run("create configmap later");
    if !is_cut {
        let other = Informers::new(client).get::<Secret>(Scope::namespaces([rig.kubectl.namespace()]));
        other.wait_for_sync(PATIENCE).await.unwrap();
    }

    let most_sockets = AtomicUsize::new(0);
    let count_sockets = async {
        loop {
            most_sockets.fetch_max(rig.proxy.open_connections(), Ordering::Relaxed);
            sleep(Duration::from_millis(100)).await;
        }
    };
    _ = tokio::time::timeout(OUTAGE, count_sockets).await;
    let (requests, sockets) = (rig.proxy.take_requests().len(), most_sockets.into_inner());
    assert!(requests <= 32 && sockets <= 2, "{fault:?}: {requests} requests, {sockets} sockets");
    rig.proxy.heal();
    assert_eq!(rig.converge(&mut maps).await.replace(" Live", ""), "Stale +later", "{fault:?}");
}
