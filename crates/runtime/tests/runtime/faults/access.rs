//! Resources that are forbidden or absent, and objects that do not fit.

use kube::CustomResource;
use kube_lookout::informer::{State, SyncError};
use kube_lookout::{Query, ResourceType};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::PATIENCE;
use crate::rig::{Rig, open_schema};

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "late.example", version = "v1", kind = "Widget", namespaced, schema = "disabled")]
struct WidgetSpec {
    size: u32,
}

fn install(rig: &Rig, group: &str) -> ResourceType {
    rig.kubectl.apply(open_schema::<Widget>().replace("late.example", group)).unwrap();
    ResourceType::namespaced(&format!("{group}/v1"), "Widget", "widgets")
}

/// A new resource is served a moment after its definition is accepted.
async fn create(rig: &Rig, group: &str, name: &str, size: impl Serialize) {
    let widget = json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": name}, "spec": {"size": size}});
    let path = format!("/apis/{group}/v1/namespaces/{}/widgets", rig.kubectl.namespace());
    eventually(true, async || {
        rig.kubectl.run_with_input(["create", "--raw", &path, "-f", "-"], widget.to_string()).is_ok()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_list_or_watch_is_named_paced_and_recovers_when_granted() {
    let rig = Rig::new().await;
    rig.fill(1).await;
    let mut maps = rig.watch_with(rig.reader().await, ResourceType::namespaced("v1", "ConfigMap", "configmaps"));
    let start = tokio::time::Instant::now();
    let Err(SyncError::Failed(failure)) = maps.informer.wait_for_sync(PATIENCE).await else { panic!() };
    assert!(failure.to_string().starts_with("cannot list configmaps in namespace"), "{failure}");

    rig.grant(rig.kubectl.namespace(), "--verb=list --resource=configmaps");
    eventually(true, async || matches!(maps.informer.state(), State::Forbidden(failure) if failure.verb == "watch"))
        .await;
    assert!(maps.failure().await.starts_with("cannot watch configmaps"));
    rig.run("create configmap later");
    rig.grant(rig.kubectl.namespace(), "--verb=watch --resource=configmaps");
    rig.converge(&mut maps).await;
    // Each round has two requests, and waits at least 0.4 s, then twice that, and so on.
    let rounds = (start.elapsed().as_secs_f64() / 0.4 + 1.0).log2() + 2.0;
    assert!(rig.proxy.take_requests().len() as f64 <= 2.0 * rounds + 1.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_definition_can_come_go_and_return_even_during_an_outage() {
    let rig = Rig::new().await;
    let mut widgets = rig.watch_with(rig.proxy.client().await.unwrap(), ResourceType::of::<Widget>());
    let is_absent = async || matches!(widgets.informer.state(), State::Absent(_));
    eventually(true, is_absent).await;
    assert!(matches!(widgets.informer.list(&Query::all()), Err(kube_lookout::informer::ReadError::NotInstalled(_))));

    for (name, during_outage) in [("first", false), ("second", true)] {
        install(&rig, "late.example");
        create(&rig, "late.example", name, 1).await;
        assert!(rig.converge(&mut widgets).await.contains(&format!("+{name}")));
        eventually(1, async || rig.proxy.open_watches()).await;

        if during_outage {
            rig.cut_off(&widgets).await;
        }
        rig.run("delete crd widgets.late.example");
        rig.proxy.heal();
        eventually((true, 0, 0), async || {
            widgets.mirror.catch_up();
            (
                matches!(widgets.informer.state(), State::Absent(_)),
                widgets.mirror.objects.len(),
                rig.proxy.open_watches(),
            )
        })
        .await;
        assert!(widgets.informer.list(&Query::all()).unwrap().is_empty());
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_404_from_a_gateway_deletes_nothing() {
    let rig = Rig::new().await;
    rig.fill(1).await;
    let mut maps = rig.watch().await;
    rig.converge(&mut maps).await;
    rig.proxy.inject(|request| request.path().ends_with("/configmaps").then_some(Fault::Status(404)));
    rig.proxy.cut();
    eventually(true, async || rig.proxy.take_requests().iter().any(|request| request.path() == "/apis")).await;
    rig.proxy.heal();
    assert_eq!(rig.converge(&mut maps).await, "Stale Live");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_does_not_fit_is_named_kept_and_returns_once_repaired() {
    let rig = Rig::new().await;
    let resource = install(&rig, "unfit.example");
    create(&rig, "unfit.example", "fit", 3).await;
    create(&rig, "unfit.example", "unfit", "large").await;
    let mut watched = rig.watch_with(rig.proxy.client().await.unwrap(), resource);
    assert_eq!(rig.converge(&mut watched).await, "+fit +unfit Synced(2)");

    let widgets = watched.informer.cast::<Widget>();
    let by_size = widgets.index(|widget: Widget| [widget.spec.size]);
    let read = |name| widgets.get(rig.kubectl.namespace(), name).unwrap().unwrap().decode();
    assert_eq!(read("fit").unwrap().spec.size, 3);
    for error in [read("unfit").unwrap_err().to_string(), by_size.get(3u32).unwrap_err().to_string()] {
        assert!(error.contains("/unfit") && error.contains("\"large\""), "{error}");
    }

    rig.run(r#"patch widgets.unfit.example unfit --type=merge -p {"spec":{"size":3}}"#);
    assert_eq!(rig.converge(&mut watched).await, "~unfit");
    assert_eq!((read("unfit").unwrap().spec.size, by_size.get(3u32).unwrap().len()), (3, 2));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_definition_that_serves_no_version_deletes_nothing() {
    let rig = Rig::new().await;
    let resource = install(&rig, "unserved.example");
    create(&rig, "unserved.example", "kept", 1).await;
    let mut widgets = rig.watch_with(rig.proxy.client().await.unwrap(), resource);
    rig.converge(&mut widgets).await;
    let patch = json!([{"op": "replace", "path": "/spec/versions/0/served", "value": false}]);
    rig.run(&format!("patch crd widgets.unserved.example --type=json -p {patch}"));
    // The second look at the definition shows that the first has been acted on.
    let looks = std::cell::Cell::new(0);
    eventually(true, async || {
        let requests = rig.proxy.take_requests();
        looks.update(|count| {
            count + requests.iter().filter(|it| it.path().ends_with("/widgets.unserved.example")).count()
        });
        looks.get() >= 2
    })
    .await;
    assert!(matches!(widgets.informer.state(), State::Absent(_)));
    assert_eq!(widgets.informer.cached().len(), 1);
}
