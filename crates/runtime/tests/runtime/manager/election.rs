use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::manager::RunsOn;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::{Fault, Request};
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::{BRIEF_DEADLINE, Replica, brief_election, is_renewal, lasting_election};
use crate::controller::passes;
use crate::rig::Rig;

const LEADS: &str = "leader_election_master_status{name=\"test\"}";

fn idle(manager: &Manager) {
    manager.add(Controller::new("idle", async |_: Arc<ConfigMap>, _| Ok::<_, Infallible>(Action::done())));
}

fn lease(rig: &Rig, field: &str) -> String {
    rig.run(&format!("get lease test -o jsonpath={{.spec.{field}}}"))
}

async fn next_renewal(rig: &Rig) {
    let before = lease(rig, "renewTime");
    eventually(true, async || lease(rig, "renewTime") != before).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn work_ends_before_the_release_and_a_warm_standby_sees_it_though_its_watch_is_silent() {
    let (rig, other, (sender, mut passes), gate) =
        (Rig::new().await, Rig::new().await, passes(), Arc::new(Semaphore::new(0)));
    rig.run("create configmap job");
    let controller = |who: &'static str| {
        let (sender, gate) = (sender.clone(), gate.clone());
        Controller::new("test", move |map: Arc<ConfigMap>, cx: Context<ConfigMap>| {
            _ = sender.send(format!("{who} saw {:?}", map.data.as_ref().map(|data| &data["by"])));
            let gate = gate.clone();
            async move {
                let _permit = gate.acquire().await;
                cx.patch(&map, Patch::Merge(json!({"data": {"by": who}}))).await.map(|_| Action::done())
            }
        })
        .reads::<Secret>()
    };
    let retry_period = Duration::from_secs(6);
    let election = lasting_election(&rig).retry_period(retry_period);
    let first = Replica::start(rig.manager().await.election(election.clone()), |it| it.add(controller("first"))).await;
    assert_eq!(passes.next().await, "first saw None");

    let silence = Fault::Reply { code: 200, content_type: "application/json", body: Default::default(), ends: false };
    other.proxy.inject(move |request| request.is_resumed_watch().then(|| silence.clone()));
    let builder = rig.manager().await.client(other.proxy.client().await.unwrap()).election(election);
    let second = Replica::start(builder, |it| it.add(controller("second"))).await;
    eventually(200, async || second.get("/readyz").0).await;
    assert_eq!([LEADS, "lookout_cache_objects{"].map(|name| second.metric(name)), [0., 1.]);
    assert!(second.get("/metrics").1.contains("resource=\"secrets\""));

    let holder = lease(&rig, "holderIdentity");
    first.stop.cancel();
    next_renewal(&rig).await;
    assert_eq!((lease(&rig, "holderIdentity"), first.get("/readyz").0), (holder, 503));
    gate.add_permits(1);
    first.outcome().await.unwrap();
    let stopped = jiff::Timestamp::now();
    assert_eq!(passes.next().await, "second saw Some(\"first\")");
    assert!(lease(&rig, "acquireTime").parse::<jiff::Timestamp>().unwrap() < stopped + retry_period);
    assert_eq!((lease(&rig, "leaseTransitions"), second.metric(LEADS)), ("1".into(), 1.));
}

#[tokio::test(flavor = "multi_thread")]
async fn one_renewal_that_hangs_or_loses_its_reply_does_not_lose_the_lease() {
    let rig = Rig::new().await;
    let leader = Replica::start(rig.manager().await.election(brief_election(&rig)), idle).await;
    eventually(1., async || leader.metric(LEADS)).await;
    for fault in [Fault::Freeze, Fault::LoseReply] {
        let ((sender, mut struck), mut fault) = (passes(), Some(fault));
        rig.proxy
            .inject(move |request| fault.take_if(|_| is_renewal(request)).inspect(|_| _ = sender.send(Instant::now())));
        let deadline = struck.next().await + BRIEF_DEADLINE;
        while Instant::now() < deadline {
            next_renewal(&rig).await;
        }
        assert_eq!((leader.metric(LEADS), lease(&rig, "leaseTransitions")), (1., "0".into()));
    }
    assert!(leader.metric("leader_election_slowpath_total") >= 1.);
}

#[tokio::test(flavor = "multi_thread")]
async fn once_the_lease_is_in_doubt_passes_are_cancelled_and_no_write_begins() {
    let (rig, (sender, mut contexts)) = (Rig::new().await, passes());
    rig.run("create configmap job");
    let hang = move |map: Arc<ConfigMap>, cx: Context<ConfigMap>| {
        _ = sender.send((map, cx));
        std::future::pending::<Result<Action, Error>>()
    };
    let mut lone = None;
    let leader = Replica::start(rig.manager().await.election(brief_election(&rig)), |manager| {
        manager.add(Controller::new("test", hang));
        lone = Some(manager.contexts("task", RunsOn::Leader));
    });
    let leader = leader.await;
    let ((map, cx), lone) = (contexts.next().await, lone.unwrap()());
    let new_map = || {
        Manifest::<ConfigMap>::partial(json!({"metadata": {"namespace": rig.kubectl.namespace(), "generateName": "a"}}))
    };
    lone.create(new_map()).await.unwrap();

    rig.proxy.inject(|request| is_renewal(request).then_some(Fault::Status(500)));
    let error = leader.outcome().await.unwrap_err();
    assert!(error.contains("no longer the leader") && error.contains("was not renewed within 6s"), "{error}");
    rig.take_writes();
    let plain = kube::Api::<ConfigMap>::namespaced(cx.client(), rig.kubectl.namespace());
    let refusals = [
        kube_lookout::report(&cx.patch(&map, Patch::Merge(json!({"data": {"a": "b"}}))).await.unwrap_err()),
        kube_lookout::report(&lone.create(new_map()).await.unwrap_err()),
        kube_lookout::report(&plain.delete("job", &Default::default()).await.unwrap_err()),
    ];
    assert!(refusals.iter().all(|refusal| refusal.contains("the Lease")), "{refusals:?}");
    assert_eq!(rig.take_writes().iter().map(Request::path).collect::<Vec<_>>(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_leader_whose_lease_is_taken_ends_and_leaves_it_alone() {
    let rig = Rig::new().await;
    let leader = Replica::start(rig.manager().await.election(lasting_election(&rig)), idle).await;
    eventually(1., async || leader.metric(LEADS)).await;
    rig.run(r#"patch lease test --type=merge -p {"spec":{"holderIdentity":"thief"}}"#);
    assert!(leader.outcome().await.unwrap_err().contains("was taken by \"thief\""));
    assert_eq!(lease(&rig, "holderIdentity"), "thief");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_may_not_use_the_lease_says_so_and_ends() {
    let rig = Rig::new().await;
    let builder = rig.manager().await.client(rig.reader().await).election(brief_election(&rig));
    rig.grant(rig.kubectl.namespace(), "--verb=list,watch --resource=configmaps");
    let error = Replica::start(builder, idle).await.outcome().await.unwrap_err();
    assert!(error.contains("cannot use the Lease") && error.contains("forbidden"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_runs_only_what_is_for_every_replica() {
    let (rig, (sender, mut passes)) = (Rig::new().await, passes());
    rig.run("create configmap job");
    let start = async |who: &'static str| {
        Replica::start(rig.manager().await.election(lasting_election(&rig)), |manager| {
            for (name, runs_on) in [("leader", RunsOn::Leader), ("all", RunsOn::EveryReplica)] {
                let (of_task, of_pass) = (sender.clone(), sender.clone());
                manager.add_task(name, runs_on, async move |stop| {
                    _ = of_task.send(format!("{who} {name} task"));
                    stop.await;
                    Ok::<_, Infallible>(())
                });
                let controller = Controller::new(name, move |_: Arc<ConfigMap>, _| {
                    std::future::ready(of_pass.send(format!("{who} {name} pass")).map(|()| Action::done()))
                });
                manager.add(if runs_on == RunsOn::Leader { controller } else { controller.on_every_replica() });
            }
        })
        .await
    };
    let mut take = async |count| {
        let mut taken = Vec::new();
        for _ in 0..count {
            taken.push(passes.next().await);
        }
        taken.sort();
        taken
    };
    let first = start("a").await;
    assert_eq!(take(4).await, ["a all pass", "a all task", "a leader pass", "a leader task"]);
    let _second = start("b").await;
    assert_eq!(take(2).await, ["b all pass", "b all task"]);
    rig.run("label configmap job x=y");
    assert_eq!(take(3).await, ["a all pass", "a leader pass", "b all pass"]);
    first.stop.cancel();
    assert_eq!(take(2).await, ["b leader pass", "b leader task"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn what_cannot_work_is_refused_with_its_cause() {
    let rig = Rig::new().await;
    let twins = Replica::start(rig.manager().await, |manager| [idle, idle].iter().for_each(|add| add(manager))).await;
    assert_eq!(twins.outcome().await.unwrap_err(), "two controllers are named \"idle\"");

    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for (builder, cause) in [
        (rig.manager().await.election(lasting_election(&rig).name("No")), "\"No\" cannot name a Lease"),
        (
            rig.manager().await.election(lasting_election(&rig).lease_duration(BRIEF_DEADLINE)),
            "longer than the renew deadline",
        ),
        (rig.manager().await.admin_address(taken.local_addr().unwrap().to_string()), "in use"),
        (rig.manager().await.admin_address("8080"), "cannot listen on \"8080\""),
    ] {
        let error = kube_lookout::report(&builder.build().await.err().unwrap());
        assert!(error.contains(cause), "{error}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pass_that_outlasts_a_stop_can_write_no_more() {
    let (rig, (sender, mut contexts)) = (Rig::new().await, passes());
    rig.fill(1).await;
    let hang = move |_: Arc<ConfigMap>, cx: Context<ConfigMap>| {
        _ = sender.send(cx);
        std::future::pending::<Result<Action, Error>>()
    };
    let replica = Replica::start(rig.manager().await, |manager| manager.add(Controller::new("test", hang))).await;
    let cx = contexts.next().await;
    replica.stop.cancel();
    replica.outcome().await.unwrap();
    assert!(cx.delete(&cx.object()).await.unwrap_err().to_string().contains("the manager has stopped"));
    rig.run("get configmap map-0");
}
