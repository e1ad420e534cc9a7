use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::Api;
use kube_lookout::client::Discovery;
use kube_lookout::informer::State;
use kube_lookout::source::Encoding;
use kube_lookout::{Event, Informers, Query, Scope};
use kube_lookout_testkit::{ControlPlane, eventually};
use serde_json::json;

use crate::{CLUSTER, PATIENCE, brief, expect};

#[tokio::test]
async fn the_server_filters_by_namespace_label_and_field() {
    let [first, second, outside] = [(); 3].map(|()| CLUSTER.kubectl().in_new_namespace().unwrap());
    let scope = Scope::namespaces([first.namespace(), second.namespace()]);
    let scope = scope.labels("app in (web, api)").unwrap().fields("metadata.name!=excluded").unwrap();
    let mut events = Informers::new(CLUSTER.client().await.unwrap()).get::<Pod>(scope).subscribe();
    expect(&mut events, "Synced(0)").await;

    for (kubectl, name, app) in
        [(&outside, "a", "web"), (&first, "excluded", "web"), (&first, "b", "db"), (&first, "c", "web")]
    {
        kubectl.run(["run", name, "--image=none", &format!("--labels=app={app}")]).unwrap();
    }
    first.run(["label", "pod", "b", "app=api", "--overwrite"]).unwrap();
    first.run(["label", "pod", "c", "app-"]).unwrap();
    first.run(["annotate", "pod", "b", "note=new"]).unwrap();
    let told = expect(&mut events, "+c +b -c ~b").await;
    let Event::Updated { old, new } = &told[3] else { unreachable!() };
    assert_eq!(new.encoding(), Encoding::Protobuf);
    assert_eq!([old, new].map(|pod| pod.decode().unwrap().metadata.annotations.is_some()), [false, true]);

    second.run(["run", "d", "--image=none", "--labels=app=web"]).unwrap();
    expect(&mut events, "+d").await;
}

#[tokio::test]
async fn a_list_of_several_pages_arrives_whole() {
    let (kubectl, client) = (CLUSTER.kubectl().in_new_namespace().unwrap(), CLUSTER.client().await.unwrap());
    let api = Api::<ConfigMap>::namespaced(client.clone(), kubectl.namespace());
    let create = async |number: u32| {
        let map = json!({"metadata": {"name": format!("map-{number}")}, "data": {"number": number.to_string()}});
        api.create(&Default::default(), &serde_json::from_value(map).unwrap()).await.unwrap()
    };
    let created: Vec<_> = stream::iter(0..1100).map(create).buffer_unordered(8).collect().await;

    let maps = Informers::new(client).get::<ConfigMap>(Scope::namespaces([kubectl.namespace()]));
    maps.wait_for_sync(PATIENCE).await.unwrap();
    assert_eq!(maps.list(&Query::all()).unwrap().len(), created.len());
    for map in created {
        let cached = maps.get(kubectl.namespace(), map.metadata.name.as_ref().unwrap()).unwrap().unwrap();
        assert_eq!(cached.view_with_managed_fields::<ConfigMap>().unwrap(), map);
    }
}

#[tokio::test]
async fn discovery_takes_the_names_that_kubectl_takes() {
    let discovery = Discovery::fetch(&CLUSTER.client().await.unwrap()).await.unwrap();
    let resolve = |name| discovery.resolve(name).map(|served| served.resource().api().api_version.clone()).ok();
    for (names, api_version) in [
        (&["pods", "po", "Pod", "pod", "events"][..], Some("v1")),
        (&["deploy", "deployments.apps", "deploy.app", "Deployment.v1.apps"], Some("apps/v1")),
        (&["hpa"], Some("autoscaling/v2")),
        (&["hpa.v1.autoscaling"], Some("autoscaling/v1")),
        (&["events.events.k8s.io"], Some("events.k8s.io/v1")),
        (&["pods.apps", "pods/log", "nothing", ""], None),
    ] {
        names.iter().for_each(|name| assert_eq!(resolve(name).as_deref(), api_version, "{name}"));
    }
}

#[tokio::test]
async fn an_outage_is_reported_and_what_follows_it_arrives() {
    let cluster = ControlPlane::builder().start().unwrap();
    let maps = Informers::new(cluster.client().await.unwrap()).get::<ConfigMap>(Scope::namespaces(["default"]));
    let mut events = maps.subscribe();
    expect(&mut events, "Synced(0)").await;

    cluster.kill_api_server();
    expect(&mut events, "Stale").await;
    cluster.restart_api_server().unwrap();
    cluster.kubectl().run(["create", "configmap", "later"]).unwrap();
    eventually(true, async || matches!(maps.state(), State::Live) && maps.get("default", "later").unwrap().is_some())
        .await;

    let mut told = Vec::new();
    while events.lag().events > 0 {
        told.push(brief(&events.next().await.unwrap()));
    }
    assert_eq!(told.iter().filter(|event| *event == "+later").count(), 1, "{told:?}");
    assert_eq!(told.iter().rfind(|event| *event != "+later").unwrap(), "Live");
}
