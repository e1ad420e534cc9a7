use std::future::pending;
use std::num::NonZeroUsize;
use std::sync::{Arc, Barrier};
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::ResourceExt;
use kube_lookout::{Action, Backoff, Controller, Informer, Scope};
use serde_json::json;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, sleep};

use crate::scripted::{Scripted, map, with};
use crate::{PATIENCE, expect};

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

fn controller(maps: &Informer<ConfigMap>) -> (Controller<ConfigMap>, mpsc::UnboundedReceiver<Call>) {
    let (sender, calls) = mpsc::unbounded_channel();
    let controller = Controller::new("test", maps, move |map: Arc<ConfigMap>| {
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
    let (Scripted { maps, mut events, .. }, watch) = Scripted::synced(&[map("a", 1)]).await;
    let (controller, mut calls) = controller(&maps);
    tokio::spawn(controller.run(pending()));
    let first = calls.recv().await.unwrap();
    (11..14).for_each(|version| watch.send("MODIFIED", &map("a", version)));
    expect(&mut events, "~a ~a ~a").await;
    assert_no_call(&calls).await;

    first.end(Ok(Action::done()));
    let second = calls.recv().await.unwrap();
    assert_eq!(second.version, "13");
    second.end(Ok(Action::done()));
    watch.send("DELETED", &map("a", 14));
    assert_no_call(&calls).await;
}

#[tokio::test(start_paused = true)]
async fn errors_panics_and_time_outs_back_off_until_a_success() {
    let (Scripted { maps, .. }, _watch) = Scripted::synced(&[map("a", 1)]).await;
    let (controller, mut calls) = controller(&maps);
    let seconds = Duration::from_secs;
    tokio::spawn(controller.backoff(Backoff::new(seconds(1), seconds(6))).timeout(seconds(100)).run(pending()));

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
    let (Scripted { informers, maps, mut script, .. }, _watch) = Scripted::synced(&[map("a", 1), map("b", 2)]).await;
    let (controller, mut calls) = controller(&maps);
    tokio::spawn(controller.owns(&informers.get::<Secret>(Scope::all_namespaces())).run(pending()));
    assert_no_call(&calls).await;

    let secrets = script.next().await.stream_list(&[], "10");
    let child = |version, kind: &str, owner: &str| {
        let owners = json!([{"apiVersion": "v1", "kind": kind, "name": owner, "uid": owner, "controller": true}]);
        with(map("child", version), "metadata.ownerReferences", owners)
    };
    let mut woken = async || {
        sleep(Duration::from_secs(1)).await;
        let calls: Vec<_> = std::iter::from_fn(|| calls.try_recv().ok()).collect();
        let names: String = calls.iter().map(|call| &*call.name).collect();
        calls.into_iter().for_each(|call| call.end(Ok(Action::done())));
        names
    };
    assert_eq!(woken().await, "ab");
    for (child, expected) in
        [(child(11, "Pod", "a"), ""), (child(12, "ConfigMap", "a"), "a"), (child(13, "ConfigMap", "b"), "ab")]
    {
        secrets.send("MODIFIED", &child);
        assert_eq!(woken().await, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_finishes_work_in_flight_and_begins_no_more() {
    let (Scripted { maps, .. }, _watch) = Scripted::synced(&[map("a", 1), map("b", 2)]).await;
    let (controller, mut calls) = controller(&maps);
    let running = tokio::spawn(controller.workers(NonZeroUsize::MIN).run(sleep(Duration::from_secs(1))));
    let in_flight = calls.recv().await.unwrap();
    assert_no_call(&calls).await;
    assert!(!running.is_finished());

    in_flight.end(Ok(Action::done()));
    running.await.unwrap().unwrap();
    assert!(calls.recv().await.is_none());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn workers_run_on_several_threads_at_once() {
    let (Scripted { maps, .. }, _watch) = Scripted::synced(&[map("a", 1), map("b", 2), map("c", 3)]).await;
    let (barrier, (sender, mut passed)) = (Barrier::new(3), mpsc::unbounded_channel());
    let controller = Controller::new("test", &maps, move |_| {
        // Unless each has a task of its own, the first blocks the others.
        tokio::task::block_in_place(|| barrier.wait());
        std::future::ready(sender.send(()).map(|()| Action::done()))
    });
    tokio::spawn(controller.run(pending()));
    for _ in 0..3 {
        tokio::time::timeout(PATIENCE, passed.recv()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_cache_that_never_syncs_fails_the_run_by_name() {
    let Scripted { maps, script: _script, .. } = Scripted::new();
    let error = controller(&maps).0.sync_timeout(Duration::from_secs(5)).run(pending()).await.unwrap_err();
    assert_eq!(error.to_string(), "configmaps did not sync within 5s");
}
