use std::io::Write;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::admin::axum::routing::get;
use kube_lookout::admin::axum::{self, Router};
use kube_lookout::admin::prometheus_client::metrics::counter::Counter;
use kube_lookout::controller::Retry;
use kube_lookout::webhook::Webhooks;
use kube_lookout::{Action, Controller, Manager};
use kube_lookout_testkit::proxy::Fault;
use kube_lookout_testkit::{WebhookHost, eventually};

use super::{Replica, answer, http, lasting_election};
use crate::controller::name;
use crate::rig::Rig;

/// `map-0` succeeds, `map-1` requeues, `map-2` fails for good, `map-3` panics, and `map-4` hangs.
fn moody(controller_name: &str) -> Controller<ConfigMap, (), &'static str> {
    let reconcile = async |map: Arc<ConfigMap>, _| match name(&map) {
        "map-1" => Ok(Action::requeue_after(Duration::from_secs(3600))),
        "map-2" => Err("on purpose"),
        "map-3" => panic!("on purpose"),
        "map-4" => std::future::pending().await,
        _ => Ok(Action::done()),
    };
    let never = kube_lookout::Backoff::new(Duration::from_secs(3600), Duration::MAX);
    Controller::new(controller_name, reconcile).limiter(never).on_error(|_, _| Retry::Never)
}

#[tokio::test(flavor = "multi_thread")]
async fn metrics_count_what_happened_under_the_standard_names() {
    let rig = Rig::new().await;
    rig.fill(5).await;
    let replica = Replica::start(rig.manager().await, |manager| manager.add(moody("test"))).await;
    let expected = [
        (r#"controller_runtime_reconcile_total{controller="test",result="success"}"#, 1.),
        (r#"controller_runtime_reconcile_total{controller="test",result="requeue_after"}"#, 1.),
        (r#"controller_runtime_reconcile_total{controller="test",result="error"}"#, 2.),
        ("controller_runtime_reconcile_errors_total", 2.),
        ("controller_runtime_terminal_reconcile_errors_total", 1.),
        ("controller_runtime_reconcile_panics_total", 1.),
        ("controller_runtime_reconcile_timeouts_total", 0.),
        ("controller_runtime_reconcile_time_seconds_count", 4.),
        ("controller_runtime_max_concurrent_reconciles", 5.),
        ("controller_runtime_active_workers", 1.),
        (r#"workqueue_adds_total{name="test",controller="test"}"#, 5.),
        ("workqueue_retries_total", 2.),
        ("workqueue_depth", 0.),
        ("workqueue_queue_duration_seconds_count", 5.),
        ("workqueue_work_duration_seconds_count", 4.),
        (r#"informer_queued_items{name="test",group="",version="v1",resource="configmaps"}"#, 0.),
        ("lookout_cache_objects", 5.),
        ("lookout_cache_undecodable_objects", 0.),
        ("lookout_controller_failing_keys", 2.),
    ];
    eventually(expected, async || expected.map(|(name, _)| (name, replica.metric(name)))).await;
    for name in [
        "workqueue_unfinished_work_seconds",
        "lookout_cache_bytes",
        "informer_store_resource_version",
        "rest_client_requests_total",
    ] {
        assert!(replica.metric(name) > 0., "{name}");
    }
    let text = replica.get("/metrics").1;
    assert!(!text.contains("map-") && !text.contains(rig.kubectl.namespace()), "{text}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs promtool"]
async fn promtool_finds_nothing_wrong() {
    let (rig, host) = (Rig::new().await, WebhookHost::new().unwrap());
    rig.fill(5).await;
    let webhooks = Webhooks::default().validate("/check", async |_: ConfigMap, _| Ok::<_, &str>(()));
    let server = webhooks.listen("127.0.0.1:0", host.certificate()).await.unwrap();
    let builder = rig.manager().await.election(lasting_election(&rig).shards(2.try_into().unwrap()));
    let address = server.address();
    let replica = Replica::start(builder, |manager| {
        manager.add(moody("a \"name\"\nwith\\everything"));
        manager.add(moody("sharded").sharded());
        manager.add_webhooks(server);
    });
    let replica = replica.await;
    super::webhooks::post(&host, address, "/check", "{}");
    eventually(4., async || replica.metric("controller_runtime_reconcile_errors_total")).await;

    let mut promtool =
        Command::new("promtool").args(["check", "metrics"]).stdin(Stdio::piped()).spawn().expect("promtool");
    promtool.stdin.take().unwrap().write_all(replica.get("/metrics").1.as_bytes()).unwrap();
    assert!(promtool.wait().unwrap().success());
}

#[tokio::test(flavor = "multi_thread")]
async fn an_unsynced_or_stale_cache_is_named_by_readyz_and_is_no_reason_to_restart() {
    let rig = Rig::new().await;
    rig.proxy.inject(|_| Some(Fault::Status(500)));
    let replica = Replica::start(rig.manager().await, |manager| manager.add(moody("test"))).await;
    let fails_with = async |text: &str| {
        eventually((503, true), async || {
            let (code, body) = replica.get("/readyz");
            (code, body.contains(text) && body.contains("500"))
        })
        .await;
        assert_eq!(
            [replica.get("/healthz"), replica.get("/readyz?exclude=caches")],
            [(200, "ok".into()), (200, "ok".into())]
        );
    };
    fails_with("[-]caches failed: the cache of configmaps has not synced").await;
    rig.proxy.heal();
    eventually((200, "[+]manager ok\n[+]caches ok\n".into()), async || replica.get("/readyz?verbose")).await;

    rig.proxy.inject(|_| Some(Fault::Status(500)));
    rig.proxy.cut();
    fails_with("the cache of configmaps has been stale for").await;
    assert!(replica.metric("lookout_cache_stale_seconds") > 0.);
    rig.proxy.heal();
    eventually((200, 0.), async || (replica.get("/readyz").0, replica.metric("lookout_cache_stale_seconds"))).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn healthz_fails_while_a_pass_blocks_its_thread_past_its_time_out() {
    let (rig, (release, blocked)) = (Rig::new().await, std::sync::mpsc::channel::<()>());
    rig.fill(1).await;
    let blocked = std::sync::Mutex::new(blocked);
    let block = move |_: Arc<ConfigMap>, _| {
        _ = tokio::task::block_in_place(|| blocked.lock().unwrap().recv());
        std::future::ready(Ok::<_, &str>(Action::done()))
    };
    let controller = Controller::new("test", block).timeout(Duration::from_millis(100));
    let replica = Replica::start(rig.manager().await, |manager| manager.add(controller)).await;
    eventually(503, async || replica.get("/healthz").0).await;
    assert!(replica.get("/healthz").1.contains("the test controller has blocked its thread"));
    drop(release);
    eventually(200, async || replica.get("/healthz").0).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn users_add_metrics_checks_and_routes_or_mount_ours() {
    let (rig, is_broken) = (Rig::new().await, Arc::new(AtomicBool::new(true)));
    let mut ours = None;
    let extend = |manager: &Manager| {
        let (admin, orders, is_broken) = (manager.admin(), Counter::<u64>::default(), is_broken.clone());
        orders.inc_by(3);
        admin.add_metric("shop_orders", "Orders", orders);
        admin.add_readiness_check("prices", move || {
            std::future::ready(if is_broken.load(Ordering::SeqCst) { Err("no\nprices") } else { Ok(()) })
        });
        admin.add_liveness_check("clumsy", async || -> Result<(), &str> { panic!("on purpose") });
        admin.add_routes(Router::new().route("/version", get("1.2.0")));
        ours = Some(admin.router());
    };
    let replica = Replica::start(rig.manager().await, extend).await;
    eventually((503, "[+]manager ok\n[+]caches ok\n[-]prices failed: no prices\n".into()), async || {
        replica.get("/readyz")
    })
    .await;
    is_broken.store(false, Ordering::SeqCst);
    assert_eq!(
        [replica.get("/readyz").0, replica.get("/healthz?exclude=clumsy").0, replica.get("/none").0],
        [200, 200, 404]
    );
    assert!(replica.get("/healthz").1.contains("[-]clumsy failed: panicked: on purpose"));
    assert_eq!((replica.metric("shop_orders_total"), replica.get("/version").1), (3., "1.2.0".into()));
    assert_eq!(answer(http().post(format!("{}/inspector.json", replica.url)).send("")).0, 405);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/debug/readyz", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, Router::new().nest("/debug", ours.unwrap())).into_future());
    assert_eq!(answer(http().get(&url).call()).0, 200);
    replica.stop.cancel();
    replica.outcome().await.unwrap();
    assert!(answer(http().get(&url).call()).1.contains("it is stopping"));
}
