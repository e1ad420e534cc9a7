use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Node, Secret};
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::election::{Election, shard_of};
use kube_lookout::{Action, Context, Controller, Scope};
use kube_lookout_testkit::eventually;
use kube_lookout_testkit::proxy::Fault;
use serde_json::json;
use tokio::sync::mpsc::UnboundedSender;

use super::{Replica, brief_election, is_renewal, lasting_election};
use crate::controller::{Passes, passes};
use crate::rig::Rig;

const TWO: NonZeroUsize = NonZeroUsize::new(2).unwrap();
const HELD: &str = "lookout_shards_held";
const STORED: &str = "lookout_cache_objects{name=\"test-share\"";

/// One namespace in each of two shards, each with a ConfigMap. Their passes also read a Secret in the first.
struct Fleet {
    rig: Rig,
    namespaces: [String; 2],
    sender: UnboundedSender<String>,
}

impl Fleet {
    async fn new() -> (Self, Passes) {
        let (rig, (sender, passes)) = (Rig::new().await, passes());
        let namespaces = [0, 1].map(|shard| {
            let mut names = (0..).map(|number| format!("{}-{number}", rig.kubectl.namespace()));
            let namespace = names.find(|name| shard_of(name, TWO) == shard).unwrap();
            rig.run(&format!("create namespace {namespace}"));
            rig.run(&format!("-n {namespace} create configmap of-{shard}"));
            namespace
        });
        (Self { rig, namespaces, sender }, passes)
    }

    async fn join(&self, who: &'static str, election: Election) -> Replica {
        let (sender, first) = (self.sender.clone(), self.namespaces[0].clone());
        let reconcile = move |map: Arc<ConfigMap>, cx: Context<ConfigMap>| {
            let (sender, first) = (sender.clone(), first.clone());
            async move {
                let secret =
                    if cx.get::<Secret>((&first, "shared")).await?.is_some() { " with the secret" } else { "" };
                _ = sender.send(format!("{who} ran {}{secret}", map.name_any()));
                Ok::<_, Error>(Action::done())
            }
        };
        let builder =
            self.rig.manager().await.scope(Scope::namespaces(self.namespaces.clone())).election(election.shards(TWO));
        Replica::start(builder, |manager| manager.add(Controller::new("test", reconcile).sharded())).await
    }

    fn stored_maps(replica: &Replica) -> f64 {
        replica.metric(&format!("{STORED},group=\"\",version=\"v1\",resource=\"configmaps\""))
    }
}

async fn next_two(passes: &mut Passes) -> Vec<String> {
    BTreeSet::from([passes.next().await, passes.next().await]).into_iter().collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn shards_follow_replicas_as_they_join_and_leave_and_reads_across_them_still_wake() {
    let (fleet, mut passes) = Fleet::new().await;
    let first = fleet.join("a", lasting_election(&fleet.rig)).await;
    assert_eq!(next_two(&mut passes).await, ["a ran of-0", "a ran of-1"]);

    let second = fleet.join("b", lasting_election(&fleet.rig)).await;
    let moved = passes.next().await.strip_prefix("b ran ").unwrap().to_owned();
    let kept = if moved == "of-0" { "of-1" } else { "of-0" };
    eventually([(1., 1.); 2], async || [&first, &second].map(|it| (it.metric(HELD), Fleet::stored_maps(it)))).await;

    fleet.rig.run(&format!("-n {} create secret generic shared", fleet.namespaces[0]));
    assert_eq!(
        next_two(&mut passes).await,
        [format!("a ran {kept} with the secret"), format!("b ran {moved} with the secret")]
    );

    first.stop.cancel();
    first.outcome().await.unwrap();
    assert_eq!(passes.next().await, format!("b ran {kept} with the secret"));
    assert_eq!((second.metric(HELD), second.metric("lookout_replicas"), Fleet::stored_maps(&second)), (2., 1., 2.));
    assert_eq!(fleet.rig.run("get leases -o name").matches("-replica-").count(), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_shard_in_doubt_is_dropped_and_what_it_missed_is_done_when_it_returns() {
    let (fleet, mut passes) = Fleet::new().await;
    let replica = fleet.join("a", brief_election(&fleet.rig)).await;
    next_two(&mut passes).await;
    fleet
        .rig
        .proxy
        .inject(|request| (is_renewal(request) && request.path().ends_with("shard-0")).then_some(Fault::Status(500)));
    eventually((1., 1.), async || (replica.metric(HELD), Fleet::stored_maps(&replica))).await;

    for (namespace, name) in fleet.namespaces.iter().zip(["missed", "served"]) {
        fleet.rig.run(&format!("-n {namespace} create configmap {name}"));
    }
    assert_eq!(passes.next().await, "a ran served");
    fleet.rig.proxy.heal();
    assert_eq!(next_two(&mut passes).await, ["a ran missed", "a ran of-0"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cluster_scoped_kind_cannot_be_sharded() {
    let nodes = Controller::new("nodes", async |_: Arc<Node>, _| Ok::<_, Error>(Action::done())).sharded();
    let replica = Replica::start(Rig::new().await.manager().await, |manager| manager.add(nodes)).await;
    assert_eq!(
        replica.outcome().await.unwrap_err(),
        "the nodes controller cannot be sharded, since nodes have no namespace"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn of_two_that_differ_and_join_at_once_one_is_refused_even_if_neither_can_lead() {
    let (fleet, _passes) = Fleet::new().await;
    let spec = json!({"holderIdentity": "go", "leaseDurationSeconds": 3600});
    let lease =
        json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": "test"}, "spec": spec});
    fleet.rig.kubectl.apply(lease.to_string()).unwrap();
    // Each then has listed before the other has joined.
    fleet
        .rig
        .proxy
        .inject(|request| request.path().ends_with("/leases").then_some(Fault::Delay(Duration::from_millis(200))));
    let join = |who| fleet.join(who, lasting_election(&fleet.rig).agreement(who));
    let (first, second) = tokio::join!(join("a"), join("b"));
    eventually(true, async || first.task.is_finished() || second.task.is_finished()).await;
    let (refused, other) = if first.task.is_finished() { (first, second) } else { (second, first) };
    assert!(refused.outcome().await.unwrap_err().contains("must agree"));
    eventually(2., async || other.metric(HELD)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_replica_that_is_still_draining_stops_at_once_for_a_leader_without_shards() {
    let (rig, (sender, mut contexts)) = (Rig::new().await, passes());
    rig.fill(1).await;
    let hang = move |_: Arc<ConfigMap>, cx: Context<ConfigMap>| {
        _ = sender.send(cx);
        std::future::pending::<Result<Action, Error>>()
    };
    let builder = rig.manager().await.election(lasting_election(&rig).shards(TWO));
    let draining = Replica::start(builder, |manager| manager.add(Controller::new("test", hang).sharded())).await;
    let cx = contexts.next().await;
    draining.stop.cancel();
    eventually(503, async || draining.get("/readyz").0).await;
    let annotations = json!({"lookout/shards": "0", "lookout/written-by": "plain"});
    let takeover = json!({"metadata": {"annotations": annotations}, "spec": {"holderIdentity": "plain"}});
    rig.run(&format!("patch lease test --type=merge -p {takeover}"));
    draining.outcome().await.unwrap();
    assert!(cx.delete(&cx.object()).await.unwrap_err().to_string().contains("is left to other replicas"));
}
