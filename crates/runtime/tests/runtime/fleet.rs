//! A fleet of three real servers, each behind a proxy.

use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::LazyLock;
use std::time::Duration;

use futures::{Stream, StreamExt};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::api::ObjectMeta;
use kube_lookout::client::Connect;
use kube_lookout::context::Error;
use kube_lookout::controller::Trigger;
use kube_lookout::fleet::{ClusterEvent, ClusterKey, Fleet, FleetEvent};
use kube_lookout::{Action, Context, Controller, ObjectKey, Query, Scope};
use kube_lookout_testkit::proxy::{Fault, FaultProxy};
use kube_lookout_testkit::{ControlPlane, Kubectl, eventually};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::controller::passes;
use crate::rig::Rig;
use crate::{CLUSTER, PATIENCE, brief, run};

static OTHERS: LazyLock<[ControlPlane; 2]> = LazyLock::new(|| {
    [(); 2].map(|()| std::thread::spawn(|| ControlPlane::builder().start().unwrap())).map(|it| it.join().unwrap())
});

/// Each has a namespace of the name that the host's has.
struct Member {
    kubectl: Kubectl,
    proxy: FaultProxy,
}

async fn members(host: &Rig) -> [Member; 3] {
    let member = async |plane: &ControlPlane| {
        let kubectl = plane.kubectl().in_namespace(host.kubectl.namespace());
        kubectl
            .apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": kubectl.namespace()}}).to_string(),
            )
            .unwrap();
        Member { kubectl, proxy: FaultProxy::start(plane).await.unwrap() }
    };
    [member(&CLUSTER).await, member(&OTHERS[0]).await, member(&OTHERS[1]).await]
}

async fn fleet_of(members: &[Member; 3]) -> Fleet {
    let scope = Scope::namespaces([members[0].kubectl.namespace()]);
    let fleet = Fleet::new().cache::<ConfigMap>(scope.clone()).cache::<Secret>(scope);
    for (name, member) in ["a", "b", "c"].into_iter().zip(members) {
        fleet.insert(name, member.proxy.client().await.unwrap());
    }
    fleet
}

/// Clusters may speak in any order, so this groups the events by cluster.
async fn expect(events: &mut (impl Stream<Item = FleetEvent<ConfigMap>> + Unpin), expected: &str) {
    let mut told = Vec::new();
    for _ in expected.split(' ') {
        let FleetEvent { cluster, event, .. } = tokio::time::timeout(PATIENCE, events.next()).await.unwrap().unwrap();
        told.push(match event {
            ClusterEvent::Object(event) => format!("{cluster}{}", brief(&event)),
            ClusterEvent::Unavailable(_) => format!("{cluster}:Unavailable"),
            ClusterEvent::Left(objects) => format!("{cluster}:Left({})", objects.len()),
            other => format!("{cluster}:{other:?}"),
        });
    }
    told.sort_by_key(|text| text.chars().next());
    assert_eq!(told.join(" "), expected);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unreachable_cluster_never_looks_empty_and_one_that_leaves_is_let_go() {
    let all = members(&Rig::new().await).await;
    let ([a, b, c], namespace) = (&all, all[0].kubectl.namespace());
    all.iter().for_each(|member| _ = run(&member.kubectl, "create configmap same"));
    c.proxy.inject(|_| Some(Fault::Status(503)));
    let fleet = fleet_of(&all).await;
    let maps = fleet.informer::<ConfigMap>(Scope::namespaces([namespace]));
    let mut events = maps.subscribe();
    expect(&mut events, "a+same a:Available b+same b:Available c:Unavailable").await;
    let counts = || Vec::from_iter(maps.list(&Query::all()).into_values().map(|found| found.ok().map(|it| it.len())));
    assert_eq!(counts(), [Some(1), Some(1), None]);
    assert!(maps.get(namespace, "same")["c"].is_err() && maps.cluster("d").is_err());

    c.proxy.heal();
    b.proxy.inject(|_| Some(Fault::Cut));
    b.proxy.cut();
    expect(&mut events, "b:Unavailable c+same c:Available").await;
    run(&a.kubectl, "delete configmap same");
    expect(&mut events, "a-same").await;
    assert_eq!(counts(), [Some(0), Some(1), Some(1)]);
    assert_eq!(Vec::from_iter(maps.states().values().map(|it| it.failure().is_some())), [false, true, false]);

    fleet.remove("a");
    fleet.insert("c", CLUSTER.client().await.unwrap());
    b.proxy.heal();
    expect(&mut events, "a:Left(0) b:Available c:Left(1) c:Available").await;
    assert_eq!(counts(), [Some(1), Some(0)]);
    eventually([0, 0], async || [a, c].map(|member| member.proxy.open_connections())).await;
}

/// Gives each ConfigMap one Secret with a generated name, which a stale read would make twice.
async fn give_secret(key: ClusterKey, cx: Context<(), Fleet>) -> Result<Action, Error> {
    let Some(there) = cx.in_cluster(cx.state(), key.cluster()).await? else { return Ok(Action::forget()) };
    let (namespace, prefix) = (key.object().namespace(), format!("{}-", key.object().name()));
    let secrets = there.list::<Secret>(&Query::namespace(namespace)).await?;
    if there.get::<ConfigMap>(key.object()).await?.is_none() || secrets.iter().any(|it| it.name().starts_with(&prefix))
    {
        return Ok(Action::done());
    }
    let metadata =
        ObjectMeta { namespace: Some(namespace.into()), generate_name: Some(prefix), ..ObjectMeta::default() };
    there.create(Secret { metadata, ..Secret::default() }).await?;
    Ok(Action::requeue_after(Duration::from_millis(1)))
}

#[tokio::test(flavor = "multi_thread")]
async fn reads_are_tracked_and_show_own_writes_in_each_cluster_while_one_is_frozen() {
    let host = Rig::new().await;
    let all = members(&host).await;
    let ([a, b, c], fleet) = (&all, fleet_of(&all).await);
    b.proxy.inject(|request| request.is_watch().then_some(Fault::Delay(Duration::from_millis(500))));
    c.proxy.inject(|request| request.is_write().then_some(Fault::Freeze));
    let stuck = (0..40)
        .map(|number| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": format!("m{number}")}}));
    c.kubectl.apply(json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(stuck)}).to_string()).unwrap();
    let manager = host.manager().await.build().await.unwrap();
    let controller = Controller::across("secrets", fleet.clone(), give_secret).workers(NonZeroUsize::MIN);
    manager.add(controller.trigger(Trigger::arrivals::<ConfigMap>(&fleet)));
    let _running = AbortOnDropHandle::new(tokio::spawn(manager.run_until(pending())));
    eventually(true, async || c.proxy.take_requests().iter().any(|request| request.is_write())).await;

    let secrets = |member: &Member| run(&member.kubectl, "get secrets -o name").lines().count();
    for step in ["create configmap same", "delete secrets --all"] {
        [a, b].into_iter().for_each(|member| _ = run(&member.kubectl, step));
        eventually([1, 1], async || [a, b].map(secrets)).await;
    }
    assert_eq!(secrets(c), 0);
    let creations = |member: &Member| member.proxy.take_requests().iter().filter(|it| it.is_write()).count();
    assert_eq!([a, b].map(creations), [2, 2]);
}

#[tokio::test(flavor = "multi_thread")]
async fn work_in_many_clusters_ends_by_one_deadline_with_a_result_for_each() {
    let host = Rig::new().await;
    let all = members(&host).await;
    all[1].proxy.inject(|_| Some(Fault::Freeze));
    all[2].proxy.inject(|_| Some(Fault::Status(403)));
    let (fleet, (sender, mut outcomes)) = (fleet_of(&all).await, passes());
    let key = ObjectKey::new(host.kubectl.namespace(), "everywhere");
    let reconcile = move |key: ObjectKey, cx: Context<(), Fleet>| {
        let (namespace, name) = (Some(key.namespace().into()), Some(key.name().into()));
        let (map, sender) = (
            ConfigMap { metadata: ObjectMeta { namespace, name, ..Default::default() }, ..Default::default() },
            sender.clone(),
        );
        async move {
            let create = async |there: Context<(), Fleet>| there.create(map.clone()).await;
            let done =
                cx.in_each_cluster(cx.state(), ["a", "b", "c", "d"], Duration::from_secs(10), |it, _| create(it)).await;
            _ = sender.send(Vec::from_iter(
                done.into_values().map(|it| it.map_or_else(|error| error.to_string(), |_| "made".into())),
            ));
            Ok::<_, Error>(Action::forget())
        }
    };
    let manager = host.manager().await.build().await.unwrap();
    manager.add(Controller::keyed("spread", fleet, reconcile).trigger(Trigger::stream(futures::stream::iter([key]))));
    let _running = AbortOnDropHandle::new(tokio::spawn(manager.run_until(pending())));
    let outcomes = outcomes.next().await;
    for (outcome, expected) in
        outcomes.iter().zip(["made", "it took over 10s", "an injected fault", "not in the fleet"])
    {
        assert!(outcome.contains(expected), "{outcomes:?}");
    }
}

#[tokio::test]
async fn a_gateways_404_is_not_taken_for_absence() {
    let rig = Rig::new().await;
    let cx = rig.context(rig.manager().await).await.live();
    assert!(cx.get::<Secret>("none").await.unwrap().is_none());
    rig.proxy.inject(|_| Some(Fault::Status(404)));
    assert!(cx.get::<ConfigMap>("owner").await.is_err());
}

fn kubeconfig_of(member: &Member) -> Value {
    serde_json::to_value(kube::config::Kubeconfig::read_from(member.proxy.kubeconfig()).unwrap()).unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn secrets_add_repoint_and_remove_clusters() {
    let host = Rig::new().await;
    let ([_, b, c], fleet, manager) = (members(&host).await, Fleet::new(), host.manager().await.build().await.unwrap());
    fleet.follow_secrets(&manager, "fleet=yes".parse().unwrap(), "value");
    let _maps = fleet.informer::<ConfigMap>(Scope::namespaces([host.kubectl.namespace()]));
    let _running = AbortOnDropHandle::new(tokio::spawn(manager.run_until(pending())));
    let enrol = |kubeconfig: &Value| {
        let metadata = json!({"name": "edge", "labels": {"fleet": "yes"}});
        let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {"value": kubeconfig.to_string()}});
        host.kubectl.apply(secret.to_string()).unwrap();
    };
    let state = async || {
        (fleet.names().len(), [&b, &c].map(|it| (it.proxy.open_watches(), it.proxy.open_connections().min(1))))
    };

    enrol(&kubeconfig_of(&b));
    eventually((1, [(1, 1), (0, 0)]), state).await;
    assert_eq!(fleet.names(), [format!("{}/edge", host.kubectl.namespace())]);
    enrol(&kubeconfig_of(&c));
    eventually((1, [(0, 0), (1, 1)]), state).await;

    let mut with_plugin = kubeconfig_of(&c);
    with_plugin["users"][0]["user"]["exec"] = json!({"command": "true"});
    enrol(&with_plugin);
    eventually((0, [(0, 0); 2]), state).await;
    let note = "cannot use the kubeconfig: it has exec, which is not allowed from this source";
    host.prints("get events -o jsonpath={.items[*].message}", note).await;
    enrol(&kubeconfig_of(&b));
    eventually((1, [(1, 1), (0, 0)]), state).await;
    host.run("delete secret edge");
    eventually((0, [(0, 0); 2]), state).await;
}

#[tokio::test]
async fn an_untrusted_kubeconfig_may_run_no_program_and_read_no_file() {
    let sound: Value = serde_json::from_slice(&std::fs::read(CLUSTER.kubeconfig()).unwrap()).unwrap();
    let connect =
        async |text: String| Connect::default().untrusted(text).connect().await.map(drop).map_err(|it| it.to_string());
    assert_eq!(connect(format!("\u{feff}{sound}\r\n")).await, Ok(()));
    for (side, field, value) in [
        ("user", "exec", json!({"command": "true"})),
        ("user", "auth-provider", json!({"name": "oidc"})),
        ("user", "tokenFile", json!("token")),
        ("user", "client-certificate", json!("client.crt")),
        ("user", "client-key", json!("client.key")),
        ("cluster", "certificate-authority", json!("ca.crt")),
    ] {
        let mut unsound = sound.clone();
        unsound[format!("{side}s")][0][side][field] = value;
        assert!(connect(unsound.to_string()).await.unwrap_err().contains(&format!("it has {field},")));
    }
    assert!(!connect("users: hunter2".into()).await.unwrap_err().contains("hunter2"));
    assert!(connect(" ".repeat(2 << 20)).await.unwrap_err().contains("larger than 1 MiB"));
}
