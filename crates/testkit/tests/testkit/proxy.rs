use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use kube::api::WatchEvent;
use kube_lookout::client::Connect;
use kube_lookout_testkit::ControlPlane;
use kube_lookout_testkit::proxy::{Fault, FaultProxy};

#[tokio::test(flavor = "multi_thread")]
async fn the_proxy_passes_cuts_expires_delays_and_lends_no_rights() {
    let cluster = ControlPlane::builder().start().unwrap();
    let proxy = FaultProxy::start(&cluster).await.unwrap();
    let namespaces = Api::<Namespace>::all(Connect::default().kubeconfig(proxy.kubeconfig()).connect().await.unwrap());
    let version = namespaces.list(&Default::default()).await.unwrap().metadata.resource_version.unwrap();
    let watch = async || namespaces.watch(&Default::default(), &version).await.unwrap().boxed();

    let mut events = watch().await;
    cluster.kubectl().in_new_namespace().unwrap();
    let first = events.next().await;
    assert!(matches!(first, Some(Ok(WatchEvent::Added(_)))), "{first:?}");
    proxy.cut();
    while let Some(Ok(_)) = events.next().await {}

    proxy.inject(|request| request.is_resumed_watch().then_some(Fault::Expire));
    assert!(matches!(watch().await.next().await, Some(Ok(WatchEvent::Error(status))) if status.code == 410));
    assert!(namespaces.get("default").await.is_ok());

    let (delay, start) = (Duration::from_millis(300), Instant::now());
    proxy.inject(move |_| Some(Fault::Delay(delay)));
    assert!(namespaces.get("default").await.is_ok() && start.elapsed() >= delay);
    assert_eq!(proxy.take_requests().last().unwrap().path(), "/api/v1/namespaces/default");

    let mut stranger = cluster.kubectl().command();
    stranger.arg("--kubeconfig").arg(proxy.kubeconfig()).args(["--token=wrong", "get", "--raw", "/api/v1/namespaces"]);
    let refused = String::from_utf8(stranger.output().unwrap().stderr).unwrap();
    assert!(refused.contains("logged in"), "{refused}");
}
