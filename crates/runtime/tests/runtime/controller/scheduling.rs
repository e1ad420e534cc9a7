//! When reconciles run, on the in-memory API server and a paused clock.

use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube_lookout::controller::{Cleanup, Retry, Trigger};
use kube_lookout::manager::RunError;
use kube_lookout::queue::When;
use kube_lookout::{Action, Backoff, Context, Controller, Informers, Manager, Object, ObjectKey};
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::scripted::with;
use crate::served::{Served, Server, map, version};
use crate::{PATIENCE, expect};

const fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

/// Its client answers nothing, since these tests do not write.
fn run<
    T: 'static,
    S: 'static,
    E: kube_lookout::controller::ReconcileError,
    K: std::hash::Hash + Eq + Clone + std::fmt::Debug + Send + Sync + 'static,
>(
    informers: &Informers,
    controller: Controller<T, S, E, K>,
    stop: impl Future<Output = ()> + Send + 'static,
) -> tokio::task::JoinHandle<Result<(), RunError>> {
    let silence = |_| pending::<kube::Result<http::Response<kube::client::Body>>>();
    let builder = Manager::builder("test").client(kube::Client::new(tower::service_fn(silence), "default"));
    let manager = futures::FutureExt::now_or_never(builder.informers(informers.clone()).build()).unwrap().unwrap();
    manager.add(controller);
    tokio::spawn(manager.run_until(stop))
}

/// Ends the passes that come within a second, and gives their names.
async fn woken(calls: &mut mpsc::UnboundedReceiver<Call>) -> String {
    sleep(seconds(1)).await;
    let calls: Vec<_> = std::iter::from_fn(|| calls.try_recv().ok()).collect();
    let names: String = calls.iter().map(|call| &*call.name).collect();
    calls.into_iter().for_each(|call| call.end(Ok(Action::done())));
    names
}

/// A reconcile that waits for the test to give its outcome. Dropping it makes it panic.
struct Call {
    name: String,
    version: String,
    outcome: oneshot::Sender<Result<Action, &'static str>>,
}

impl Call {
    fn end(self, outcome: Result<Action, &'static str>) {
        self.outcome.send(outcome).unwrap();
    }
}

fn controller() -> (Controller<ConfigMap, (), &'static str>, mpsc::UnboundedReceiver<Call>) {
    let (sender, calls) = mpsc::unbounded_channel();
    let controller = Controller::new("test", move |map: Arc<ConfigMap>, _| {
        let (outcome, given) = oneshot::channel();
        _ = sender.send(Call { name: map.name_any(), version: map.resource_version().unwrap(), outcome });
        async { given.await.unwrap() }
    });
    (controller, calls)
}

/// The clock is paused, so this returns only when every task has run out of things to do.
async fn assert_no_call(calls: &mpsc::UnboundedReceiver<Call>) {
    sleep(Duration::from_secs(10)).await;
    assert!(calls.is_empty());
}

#[tokio::test(start_paused = true)]
async fn changes_during_a_reconcile_bring_one_more_with_the_latest_state() {
    let Served { server, informers, maps: _maps, mut events, .. } = Served::synced(&[map("a")]).await;
    let (controller, mut calls) = controller();
    run(&informers, controller, pending());
    let first = calls.recv().await.unwrap();
    let mut latest = Value::Null;
    for step in ["1", "2", "3"] {
        latest = server.put(&with(map("a"), "data.step", step)).await;
    }
    expect(&mut events, "~a ~a ~a").await;
    assert_no_call(&calls).await;

    first.end(Ok(Action::done()));
    let second = calls.recv().await.unwrap();
    assert_eq!(second.version, version(&latest));
    second.end(Ok(Action::done()));
    server.delete(&map("a")).await;
    assert_no_call(&calls).await;
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_time_outs_back_off_until_a_success() {
    let Served { informers, maps: _maps, .. } = Served::synced(&[map("a")]).await;
    let (controller, mut calls) = controller();
    run(&informers, controller.limiter(Backoff::new(seconds(1), seconds(6))).timeout(seconds(100)), pending());

    let (start, mut times, mut hung) = (Instant::now(), Vec::new(), Vec::new());
    for step in ["fail", "panic", "hang", "fail", "requeue", "fail", "fail"] {
        let call = calls.recv().await.unwrap();
        times.push(start.elapsed().as_secs());
        match step {
            "fail" => call.end(Err("no")),
            "requeue" => call.end(Ok(Action::requeue_after(seconds(50)))),
            "hang" => hung.push(call),
            _ => drop(call),
        }
    }
    assert_eq!(times.windows(2).map(|pair| pair[1] - pair[0]).collect::<Vec<_>>(), [1, 2, 100 + 4, 6, 50, 1]);
}

#[tokio::test(start_paused = true)]
async fn work_waits_for_every_cache_and_a_child_wakes_its_old_and_new_owner() {
    let Served { informers, maps, server, .. } = Served::synced(&[map("a"), map("b")]).await;
    let held = server.hold().await;
    let (controller, mut calls) = controller();
    run(&informers, controller.trigger(Trigger::owned::<Secret>()), pending());
    assert_no_call(&calls).await;

    drop(held);
    assert_eq!(woken(&mut calls).await, "ab");
    for (kind, owner, expected) in [("Pod", "a", ""), ("ConfigMap", "a", "a"), ("ConfigMap", "b", "ab")] {
        let uid = maps.get("default", owner).unwrap().unwrap().uid().to_owned();
        let owners = json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": uid, "controller": true}]);
        server.put(&with(with(map("child"), "kind", "Secret"), "metadata.ownerReferences", owners)).await;
        assert_eq!(woken(&mut calls).await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_work_in_flight_and_begins_no_more() {
    let Served { informers, maps: _maps, .. } = Served::synced(&[map("a"), map("b")]).await;
    let (controller, mut calls) = controller();
    let running = run(&informers, controller.workers(NonZeroUsize::MIN), sleep(seconds(1)));
    let in_flight = calls.recv().await.unwrap();
    assert_no_call(&calls).await;
    assert!(!running.is_finished());

    in_flight.end(Ok(Action::done()));
    running.await.unwrap().unwrap();
    assert!(calls.recv().await.is_none());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn workers_run_on_several_threads_at_once() {
    let Served { informers, maps: _maps, .. } = Served::synced(&[map("a"), map("b"), map("c")]).await;
    let (barrier, (sender, mut passed)) = (Barrier::new(3), mpsc::unbounded_channel());
    let controller = Controller::new("test", move |_: Arc<ConfigMap>, _| {
        // Unless each has a task of its own, the first blocks the others.
        tokio::task::block_in_place(|| barrier.wait());
        std::future::ready(sender.send(()).map(|()| Action::done()))
    });
    run(&informers, controller, pending());
    for _ in 0..3 {
        tokio::time::timeout(PATIENCE, passed.recv()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_never_syncs_fails_the_run_by_name() {
    let server = Server::new(&[]).await;
    let _held = server.hold().await;
    let informers = Informers::new(server);
    let error = run(&informers, controller().0.sync_timeout(seconds(5)), pending()).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the test controller cannot start: configmaps did not sync within 5s");
}

#[tokio::test(start_paused = true)]
async fn a_predicate_never_swallows_a_deletion_or_a_new_uid_and_a_successor_waits_for_the_news() {
    let Served { server, informers, maps: _maps, .. } = Served::synced(&[map("a")]).await;
    let ((controller, mut calls), (sender, mut gone)) = (controller(), mpsc::unbounded_channel());
    let controller = controller.only_if(|_, _| false).including_deleting().on_gone(move |map: Object<ConfigMap>, _| {
        std::future::ready(sender.send(map.uid().to_owned()).map_err(|_| "closed"))
    });
    run(&informers, controller, pending());
    assert_eq!(woken(&mut calls).await, "a");
    let mut effects = async || (woken(&mut calls).await, gone.try_recv().ok());

    let first = server.put(&with(map("a"), "metadata.finalizers", json!(["test.example/a"]))).await;
    assert_eq!(effects().await, ("".into(), None));
    server.delete(&map("a")).await;
    assert_eq!(effects().await, ("a".into(), None));
    server.put(&map("a")).await;
    let second = server.put(&map("a")).await;
    assert_eq!(effects().await, ("a".into(), first["metadata"]["uid"].as_str().map(String::from)));
    server.delete(&map("a")).await;
    assert_eq!(effects().await, ("".into(), second["metadata"]["uid"].as_str().map(String::from)));
}

#[tokio::test(start_paused = true)]
async fn an_error_hook_chooses_the_delay_and_a_key_that_is_given_up_waits_for_a_change() {
    let Served { server, informers, maps: _maps, .. } = Served::synced(&[map("a")]).await;
    let (controller, mut calls) = controller();
    let hook = |error: &&str, failures| {
        if *error == "terminal" { Retry::Never } else { Retry::After(seconds(u64::from(failures))) }
    };
    run(&informers, controller.on_error(hook).retry_limit(2), pending());
    for (errors, expected) in [(&["no", "no", "no"][..], 3), (&["terminal"], 0)] {
        let start = Instant::now();
        for error in errors {
            calls.recv().await.unwrap().end(Err(error));
        }
        assert_eq!(start.elapsed(), seconds(expected));
        assert_no_call(&calls).await;
        server.put(&with(map("a"), "data.step", expected.to_string())).await;
    }
}

#[tokio::test(start_paused = true)]
async fn any_value_can_be_a_key_and_streams_delays_and_periods_wake_it_until_it_is_forgotten() {
    let Served { server, informers, maps: _maps, .. } = Served::synced(&[]).await;
    let ((sender, mut runs), start) = (mpsc::unbounded_channel(), Instant::now());
    let reconcile = move |key: u32, _: Context<()>| {
        std::future::ready(
            sender
                .send((key, start.elapsed().as_secs()))
                .map(|()| if key == 2 { Action::forget() } else { Action::done() }),
        )
    };
    let controller = Controller::keyed("test", (), reconcile)
        .trigger(Trigger::stream(futures::stream::iter([1, 2])))
        .trigger(Trigger::mapped(|_: &Object<ConfigMap>| [2]).timing(When::after(seconds(5))))
        .trigger(Trigger::every(seconds(20)..seconds(20)));
    run(&informers, controller, sleep(seconds(50)));
    sleep(seconds(1)).await;
    server.put(&map("a")).await;
    let mut all = Vec::new();
    while runs.recv_many(&mut all, 10).await > 0 {}
    assert_eq!(all, [(1, 0), (2, 0), (2, 6), (1, 20), (1, 40)]);
}

#[tokio::test(start_paused = true)]
async fn an_operation_holds_no_worker_backs_off_when_it_fails_and_ends_with_its_key() {
    let Served { server, informers, maps: _maps, .. } = Served::synced(&[map("a"), map("b")]).await;
    let ((sender, mut log), start) = (mpsc::unbounded_channel(), Instant::now());
    let reconcile = move |map: Arc<ConfigMap>, cx: Context<ConfigMap, mpsc::UnboundedSender<String>>| async move {
        let (name, log) = (map.name_any(), cx.state().clone());
        let work = async move {
            sleep(seconds(10)).await;
            _ = log.send(format!("{name} ends at {}", start.elapsed().as_secs()));
            if name == "a" { Ok(7) } else { Err("no") }
        };
        if let Some(result) = cx.operation((), || work)? {
            _ = cx.state().send(format!("got {result}"));
        }
        Ok::<_, &str>(Action::done())
    };
    let controller = Controller::with_state("test", sender, reconcile).workers(NonZeroUsize::MIN).timeout(seconds(1));
    let poke = Trigger::stream(futures::stream::once(async {
        sleep(seconds(15)).await;
        ObjectKey::new("default", "a")
    }));
    run(&informers, controller.limiter(Backoff::new(seconds(1), seconds(60))).trigger(poke), pending());
    sleep(seconds(40)).await;
    server.delete(&map("b")).await;
    sleep(seconds(40)).await;
    let mut log: Vec<_> = std::iter::from_fn(|| log.try_recv().ok()).collect();
    log.sort();
    assert_eq!(log, ["a ends at 10", "b ends at 10", "b ends at 21", "b ends at 33", "got 7", "got 7"]);
}

#[tokio::test(start_paused = true)]
async fn operations_take_turns_and_a_deletion_ends_them_and_any_expectation() {
    let finalized = with(map("a"), "metadata.finalizers", json!(["test.example/a"]));
    let Served { server, informers, maps: _maps, .. } = Served::synced(&[finalized]).await;
    let (sender, mut log) = mpsc::unbounded_channel();
    type Cx = Context<ConfigMap, mpsc::UnboundedSender<&'static str>>;
    let reconcile = async |_, cx: Cx| {
        let step = |name| {
            let log = cx.state().clone();
            cx.operation(name, || async move {
                sleep(seconds(10)).await;
                anyhow::Ok(log.send(name)?)
            })
        };
        if [step("dump")?, step("upload")?, step("late")?][1].is_some() {
            cx.expect::<ConfigMap>("never", |map| map.is_some(), seconds(3600))?;
        }
        anyhow::Ok(Action::done())
    };
    let cleanup = async |_, cx: Cx| Ok(cx.state().send("cleanup").map(|()| Cleanup::NotYet(seconds(3600)))?);
    run(&informers, Controller::with_state("test", sender, reconcile).finalizer("test.example/a", cleanup), pending());
    sleep(seconds(25)).await;
    server.delete(&map("a")).await;
    sleep(seconds(25)).await;
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| log.try_recv().ok())), ["dump", "upload", "cleanup"]);
}

#[tokio::test(start_paused = true)]
async fn a_controller_that_loses_an_informer_fails_its_manager() {
    let Served { informers, maps: _maps, .. } = Served::synced(&[]).await;
    let running = run(&informers, controller().0, pending());
    sleep(seconds(1)).await;
    informers.stop();
    assert_eq!(
        kube_lookout::report(&running.await.unwrap().unwrap_err()),
        "test cannot go on: an informer was stopped"
    );
}
