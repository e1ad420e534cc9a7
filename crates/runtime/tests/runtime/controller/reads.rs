//! What a pass reads is what wakes it.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret, ServiceAccount};
use kube::{CustomResource, CustomResourceExt, ResourceExt};
use kube_lookout::context::{Error, Indexer, Manifest};
use kube_lookout::manager::Caching;
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Context, Controller, Query, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::mpsc::UnboundedSender;

use super::{Passes, install, name, open_schema, passes, start};
use crate::rig::Rig;

type Cx = Context<ServiceAccount, UnboundedSender<String>>;

#[derive(Deserialize, PartialEq)]
struct Data {
    data: Option<Value>,
}

impl Indexer for Data {
    type Of = ConfigMap;
    type Key = String;

    fn keys(self) -> impl IntoIterator<Item = String> {
        self.data.and_then(|data| Some(data["key"].as_str()?.to_owned()))
    }
}

/// Each object makes the read that it is named for.
async fn read(account: Arc<ServiceAccount>, cx: Cx) -> Result<Action, Error> {
    let web = Query::all().labels("app=web".parse().unwrap());
    let found = match name(&account) {
        _ if account.labels().contains_key("idle") => 0,
        "get" => cx.get::<ConfigMap>("wanted").await?.iter().count(),
        "other" => cx.get::<ConfigMap>("other").await?.iter().count(),
        "view" => cx.view::<ConfigMap, Data>("wanted").await?.iter().count(),
        "query" => cx.list::<ConfigMap>(&web).await?.len(),
        "views" => cx.list_views::<ConfigMap, Data>(&web).await?.len(),
        "index" => cx.lookup::<Data>("filed").await?.len(),
        "untracked" => cx.untracked().get::<ConfigMap>("wanted").await?.iter().count(),
        "live" => cx.live().list::<ConfigMap>(&Query::namespace(account.namespace().unwrap())).await?.len(),
        _ => usize::from(cx.get::<ConfigMap>("mark").await?.is_some()),
    };
    _ = cx.state().send(format!("{}={found}", name(&account)));
    Ok(Action::done())
}

/// One worker serves keys in order, so a pass for a later change shows that no other is on its way.
async fn woken_by(rig: &Rig, passes: &mut Passes, line: &str) -> String {
    rig.run(line);
    let mut woken = Vec::new();
    for (line, mark) in [("create configmap mark", "mark=1"), ("delete configmap mark", "mark=0")] {
        rig.run(line);
        woken.extend(passes.until(mark).await);
    }
    woken.sort();
    woken.join(" ")
}

#[tokio::test(flavor = "multi_thread")]
async fn a_change_wakes_the_keys_that_read_it_and_no_other() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    let readers = ["get", "other", "view", "query", "views", "index", "untracked", "live", "mark"];
    readers.iter().for_each(|reader| _ = rig.run(&format!("create serviceaccount {reader}")));
    let manager = rig.manager().await.build().await.unwrap();
    let tracked_reads = manager.tracked_reads();
    let _running = start(manager, Controller::with_state("test", sender, read).workers(NonZeroUsize::MIN));
    for _ in readers {
        assert!(passes.next().await.ends_with("=0"));
    }
    // The cache's first events may still be on their way.
    woken_by(&rig, &mut passes, "get configmaps").await;
    for (line, expected) in [
        ("create configmap wanted", "get=1 view=1"),
        ("label configmap wanted app=web", "get=1 query=1 views=1"),
        ("annotate configmap wanted note=a", "get=1 query=1"),
        (r#"patch configmap wanted -p {"data":{"key":"filed"}}"#, "get=1 index=1 query=1 view=1 views=1"),
        ("label configmap wanted app-", "get=1 index=1 query=0 views=0"),
        ("create configmap unread", ""),
    ] {
        assert_eq!(woken_by(&rig, &mut passes, line).await, expected, "{line}");
    }
    rig.run("label serviceaccount get idle=yes");
    passes.until("get=0").await;
    assert_eq!(woken_by(&rig, &mut passes, "delete configmap wanted").await, "index=0 view=0");

    rig.run("delete serviceaccounts --all");
    eventually(0, async || tracked_reads()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_child_deleted_in_an_outage_wakes_its_owner_after_a_relist_of_several_pages() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.fill(600).await;
    let uid = rig.run("create serviceaccount owner -o jsonpath={.metadata.uid}");
    let owners =
        json!([{"apiVersion": "v1", "kind": "ServiceAccount", "name": "owner", "uid": uid, "controller": true}]);
    for child in ["map-0", "map-99"] {
        rig.run(&format!("patch configmap {child} -p {}", json!({"metadata": {"ownerReferences": owners}})));
    }
    let count = async |_, cx: Cx| {
        _ = cx.state().send(format!(
            "{} of {}",
            cx.children::<ConfigMap>().await?.len(),
            cx.untracked().list::<ConfigMap>(&Query::all()).await?.len()
        ));
        Ok::<_, Error>(Action::done())
    };
    let _running = rig.start(Controller::with_state("test", sender, count)).await;
    passes.until("2 of 600").await;

    rig.proxy.inject(|_| Some(Fault::Cut));
    rig.proxy.cut();
    rig.run("delete configmap map-0 map-98");
    rig.proxy.take_requests();
    let mut expire = Some(Fault::Expire);
    rig.proxy.inject(move |request| match request {
        _ if request.is_streaming_list() => Some(Fault::Status(422)),
        _ => expire.take_if(|_| request.is_resumed_watch() && request.path().ends_with("/configmaps")),
    });
    assert!(passes.until("1 of 598").await.iter().all(|earlier| earlier == "2 of 600"));
    assert!(rig.proxy.take_requests().iter().any(|request| request.parameter("continue").is_some()));
}

#[tokio::test(flavor = "multi_thread")]
async fn waiting_for_a_first_sync_takes_neither_a_worker_nor_the_time_out() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create serviceaccount get");
    rig.proxy.inject(|request| request.path().ends_with("/configmaps").then_some(Fault::Status(503)));
    let controller = Controller::with_state("test", sender, read).workers(NonZeroUsize::MIN);
    let _running = rig.start(controller.timeout(Duration::from_millis(300)).retry_limit(0)).await;
    let mut lists = 0;
    eventually(true, async || {
        lists += rig.proxy.take_requests().iter().filter(|request| request.path().ends_with("/configmaps")).count();
        lists > 4
    })
    .await;
    rig.kubectl
        .apply(
            json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "free", "labels": {"idle": ""}}})
                .to_string(),
        )
        .unwrap();
    assert_eq!(passes.next().await, "free=0");
    rig.proxy.heal();
    assert_eq!(passes.next().await, "get=0");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_get_that_the_scope_cannot_answer_goes_to_the_server() {
    let (rig, other) = (Rig::new().await, Rig::new().await);
    let here = Scope::namespaces([rig.kubectl.namespace()]);
    for place in [&rig, &other] {
        place.run("create secret generic key --from-literal=a=b");
    }
    let has_data = |secret: Result<Option<Arc<Secret>>, Error>| secret.unwrap().unwrap().data.is_some();
    for (caching, watches) in [
        (Caching::never(), false),
        (here.clone().labels("mine").unwrap().into(), true),
        (here.metadata_only().into(), true),
    ] {
        let cx = rig.manager().await.cache::<Secret>(caching).build().await.unwrap().contexts("test", RunsOn::Leader)();
        for place in [&rig, &other] {
            assert!(has_data(cx.get((place.kubectl.namespace(), "key")).await));
        }
        assert_eq!(cx.list::<Secret>(&Query::namespace(other.kubectl.namespace())).await.unwrap().len(), 1);
        assert_eq!(cx.live().list::<Secret>(&Query::all()).await.unwrap().len(), 1);
        assert_eq!(cx.get::<Secret>((rig.kubectl.namespace(), "../../other")).await.unwrap(), None);
        assert!(cx.get::<Secret>("key").await.unwrap_err().to_string().contains("no namespace"));
        assert_eq!(rig.proxy.take_requests().iter().any(|request| request.is_watch()), watches);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_forbidden_kind_fails_the_read_and_its_grant_wakes_the_key() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    let client = rig.reader().await;
    rig.grant(rig.kubectl.namespace(), "--verb=list,watch --resource=serviceaccounts");
    let errors = sender.clone();
    let controller = Controller::with_state("test", sender, read).on_error(move |error, _| {
        _ = errors.send(error.status().unwrap().code.to_string());
        kube_lookout::controller::Retry::Never
    });
    let _running = start(rig.manager().await.client(client).build().await.unwrap(), controller);
    assert_eq!(passes.next().await, "403");
    rig.grant(rig.kubectl.namespace(), "--verb=list,watch --resource=configmaps");
    passes.until("reader=0").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_optional_kind_reads_as_empty_until_its_arrival_wakes_its_readers() {
    #[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
    #[kube(group = "optional.example", version = "v1", kind = "Monitor", namespaced, schema = "disabled")]
    struct MonitorSpec {}

    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create serviceaccount reader");
    let look = async |_, cx: Cx| {
        _ = cx.state().send(format!(
            "{} {}",
            cx.is_installed::<Monitor>().await?,
            cx.get::<Monitor>("a").await?.is_some()
        ));
        Ok::<_, Error>(Action::done())
    };
    let manager = rig.manager().await.cache::<Monitor>(Caching::default().optional()).build().await.unwrap();
    let contexts = manager.contexts("test", RunsOn::Leader);
    let _running = start(manager, Controller::with_state("test", sender, look));
    assert_eq!(passes.next().await, "false false");
    let undeclared = rig.context(rig.manager().await).await.is_installed::<Monitor>().await;
    assert!(undeclared.unwrap_err().to_string().ends_with("is not `optional`"));
    // The informer hears nothing of the installation, but a write does.
    rig.proxy.inject(|request| {
        (request.method() == "GET" && request.path().ends_with("/monitors")).then_some(Fault::Status(404))
    });
    install(&open_schema::<Monitor>(), Monitor::crd_name());
    let (cx, place) = (contexts(), (rig.kubectl.namespace(), "own"));
    let own = json!({"metadata": {"namespace": place.0, "name": place.1}, "spec": {}});
    eventually(true, async || cx.create(Manifest::<Monitor>::partial(own.clone())).await.is_ok()).await;
    assert!(cx.get::<Monitor>(place).await.unwrap().is_some());
    rig.proxy.heal();
    passes.until("true false").await;
    rig.kubectl.apply(json!(Monitor::new("a", MonitorSpec {})).to_string()).unwrap();
    passes.until("true true").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_expectation_holds_a_key_back_until_it_is_met() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create serviceaccount asker");
    let ask = async |account: Arc<ServiceAccount>, cx: Cx| {
        let is_there = cx.untracked().get::<Secret>("ordered").await?.is_some();
        if name(&account) == "asker" {
            cx.expect::<Secret>("ordered", |secret| secret.is_some(), crate::PATIENCE * 2)?;
        }
        _ = cx.state().send(format!("{} {is_there}", name(&account)));
        Ok::<_, Error>(Action::done())
    };
    let _running = rig.start(Controller::with_state("test", sender, ask).workers(NonZeroUsize::MIN)).await;
    assert_eq!(passes.next().await, "asker false");
    rig.run("label serviceaccount asker poked=yes");
    rig.run("create serviceaccount mark");
    assert_eq!(passes.next().await, "mark false");
    rig.run("create secret generic ordered");
    assert_eq!(passes.next().await, "asker true");
}
