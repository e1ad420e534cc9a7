//! What the explorer injects, checks and says.

use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Namespace, Secret};
use kube::ResourceExt;
use kube_lookout::context::{Manifest, Propagation};
use kube_lookout::election::Election;
use kube_lookout::webhook::{Admission, Webhooks};
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{Check, Cluster, Failure, Fault, Simulation};
use parking_lot::Mutex;
use serde_json::json;

use crate::store::{CRD, Outcome, Store, config_map, manager, operator, put, secret};

async fn two_children(store: Arc<Store>, cx: Context<Store>) -> Outcome {
    cx.apply_child(config_map("config", &store.spec.value)).await?;
    cx.apply_child(secret("copy", &store.spec.value)).await?;
    Ok(Action::done())
}

async fn one_edit(cluster: &Cluster) -> Outcome<()> {
    put(cluster, 1, "old").await?;
    put(cluster, 1, "new").await
}

#[track_caller]
fn assert_fails(failure: &Failure, check: Check, words: &str) {
    assert!(failure.check() == check && failure.to_string().contains(words), "{:?}: {failure}", failure.check());
}

#[test]
fn every_fault_is_injected_and_a_second_replica_takes_over() {
    let operator = async |client| -> Outcome<Manager> {
        let election = Election::default().shards(NonZeroUsize::new(2).unwrap());
        let manager = Manager::builder("stores").client(client).election(election).build().await?;
        manager.add(Controller::new("stores", two_children).sharded());
        Ok(manager)
    };
    let traces = Arc::new(Mutex::new(String::new()));
    let all = traces.clone();
    let simulation =
        Simulation::new(operator).install(CRD).runs(60).on_trace(move |_, trace| all.lock().push_str(trace));
    let report = simulation.explore(one_edit);
    assert_eq!(report.faults.len(), 17, "{:?}", report.faults);
    let traces = traces.lock();
    for words in ["replica 2 changes Secret default/copy", "cannot reach its Leases", "the operator stops"] {
        assert!(traces.contains(words), "{words}");
    }
}

#[test]
fn a_failure_is_shrunk_told_and_replayed_by_its_seed() {
    use Fault::*;
    let others = [
        StaleRestart,
        Conflict,
        TooManyRequests,
        ServerError,
        Timeout,
        LateRequest,
        DelayedWatch,
        Relist,
        Handover,
        UserEdit,
    ];
    let simulation = || {
        others.into_iter().fold(operator((), two_children), Simulation::without).invariant(
            "the config is the current Store's",
            |state| {
                let pair = state.get::<Store>("db").zip(state.get::<ConfigMap>("config"));
                pair.is_none_or(|(store, map)| Some(&map.owner_references()[0].uid) == store.metadata.uid.as_ref())
            },
        )
    };
    // Every third seed has several faults. Only a delete and re-create breaks the invariant.
    let has_kill = Arc::new(Mutex::new(false));
    let failure = (2..300).step_by(3).find_map(|seed| {
        let noted = has_kill.clone();
        let simulation = simulation().seed(seed).on_trace(move |_, trace| *noted.lock() = trace.contains("is killed"));
        simulation.try_explore(one_edit).err().filter(|failure| *has_kill.lock() && failure.faults().len() == 1)
    });
    let failure = failure.unwrap();
    println!("{failure}");
    assert_fails(&failure, Check::Invariant, "the config is the current Store's");
    assert!(failure.faults() == [Fault::Recreate] && !failure.to_string().contains("is killed"));
    let seed = failure.seed().unwrap();
    assert!(failure.to_string().ends_with(&format!("replay with LOOKOUT_SEED={seed}")));
    assert_eq!(simulation().seed(seed).try_explore(one_edit).unwrap_err().to_string(), failure.to_string());
    simulation().without(Fault::Recreate).seed(seed).explore(one_edit);
}

#[test]
fn a_cold_cache_that_cancels_a_reconcile_between_two_writes_is_a_disturbance() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        if cx.get::<ConfigMap>("config").await?.is_some() { Ok(Action::done()) } else { two_children(store, cx).await }
    }
    let failure = operator((), reconcile).try_explore(async |cluster| put(cluster, 1, "").await).unwrap_err();
    assert_fails(&failure, Check::EndState, "Secret default/copy is missing");
    assert!(failure.faults().is_empty() && failure.to_string().contains("cancelled at its first read of a kind"));
}

#[test]
fn an_operator_that_remembers_a_name_fails_when_its_object_is_made_again() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Arc<Mutex<bool>>>) -> Outcome {
        if !*cx.state().lock() {
            cx.apply_child(config_map("config", &store.spec.value)).await?;
            *cx.state().lock() = true;
        }
        Ok(Action::done())
    }
    let operator = async |client| -> Outcome<Manager> {
        let manager = manager(client).await?;
        manager.add(Controller::with_state("stores", Arc::default(), reconcile));
        Ok(manager)
    };
    let failure =
        Simulation::new(operator).install(CRD).try_explore(async |cluster| put(cluster, 1, "").await).unwrap_err();
    assert_fails(&failure, Check::EndState, "ConfigMap default/config is missing");
    assert_eq!(failure.faults(), [Fault::Recreate]);
}

#[test]
fn two_copies_of_a_random_value_must_agree() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        let password = format!("{:x}", fastrand::u128(..));
        cx.create_child_once(secret("server", &password)).await?;
        cx.create_child_once(secret("client", &password)).await?;
        Ok(Action::done())
    }
    let simulation = operator((), reconcile).without(Fault::Recreate);
    let failure = simulation.try_explore(async |cluster| put(cluster, 1, "").await).unwrap_err();
    assert_fails(&failure, Check::EndState, "Secret default/client has another data.value than Secret default/server");
}

#[test]
fn a_write_that_is_refused_for_ever_and_a_crash_loop_fail_though_the_state_is_right() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        if store.reported("phase").is_null() {
            cx.create_child(config_map("config", "")).await?;
            cx.set_status(&json!({"phase": "Done"})).await?;
        }
        Ok(Action::done())
    }
    let scenario = async |cluster: &Cluster| put(cluster, 1, "").await;
    let failure = operator((), reconcile).ignoring("status").try_explore(scenario).unwrap_err();
    assert_fails(&failure, Check::Settles, "keeps trying its create of configmaps in default, which is refused");

    let creates_at_start = async |client: kube::Client| -> Outcome<Manager> {
        let marker = serde_json::from_value(json!({"metadata": {"name": "started"}}))?;
        kube::Api::<ConfigMap>::default_namespaced(client.clone()).create(&Default::default(), &marker).await?;
        let manager = manager(client).await?;
        manager.add(Controller::new("stores", two_children));
        Ok(manager)
    };
    let failure = Simulation::new(creates_at_start).install(CRD).try_explore(scenario).unwrap_err();
    assert_fails(&failure, Check::Exit, "at each start, the operator exits");
}

#[test]
fn a_loop_that_writes_nothing_is_ended() {
    async fn polls(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        cx.live().get::<ConfigMap>("config").await?;
        Ok(Action::requeue_after(Duration::ZERO))
    }
    let failure = operator((), polls).write_limit(10).try_explore(one_edit).unwrap_err();
    assert_fails(&failure, Check::Settles, "has not settled after 100 requests");

    async fn spins(_: Arc<Store>, _: Context<Store>) -> Outcome {
        loop {
            // Blocking keeps the test from using a whole core.
            std::thread::sleep(Duration::from_millis(1));
            tokio::task::consume_budget().await;
        }
    }
    assert_fails(&operator((), spins).try_explore(one_edit).unwrap_err(), Check::Settles, "a task never waits");
}

#[test]
fn an_operator_that_is_not_deterministic_is_told_so() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        for number in HashSet::<u32>::from_iter(0..16) {
            cx.apply_child(config_map(&format!("part-{number}"), "")).await?;
        }
        Ok(Action::done())
    }
    let scenario = async |cluster: &Cluster| put(cluster, 1, "").await;
    let failure = operator((), reconcile).try_explore(scenario).unwrap_err();
    assert_fails(&failure, Check::Determinism, "the operator creates ConfigMap default/part-");
    assert_eq!(operator((), reconcile).allowing_nondeterminism().runs(5).explore(scenario).runs, 5);
}

#[test]
fn the_clock_is_simulated_and_a_long_timer_is_waited_for() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        let age = cx.now().duration_since(store.metadata.creation_timestamp.as_ref().ok_or("no time")?.0);
        let Some(left) = Duration::from_secs(600).checked_sub(age.try_into()?) else {
            cx.apply_child(config_map("expired", "yes")).await?;
            return Ok(Action::done());
        };
        Ok(Action::requeue_after(left + Duration::from_secs(1)))
    }
    let report = operator((), reconcile).runs(10).explore(async |cluster| {
        put(cluster, 1, "").await?;
        cluster.sleep(Duration::from_secs(590)).await;
        assert!(cluster.get::<ConfigMap>("expired").await?.is_none());
        cluster.settle().await?;
        assert_eq!(cluster.list::<ConfigMap>().await?.len(), 1);
        Ok(())
    });
    assert!(report.simulated > Duration::from_secs(6000));
}

#[test]
fn a_periodic_write_never_settles_even_if_it_changes_nothing() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        let patch = kube::api::Patch::Merge(json!({"status": {"seen": store.spec.value}}));
        kube::Api::<Store>::default_namespaced(cx.client()).patch_status("db", &Default::default(), &patch).await?;
        Ok(Action::requeue_after(Duration::from_secs(300)))
    }
    let failure = operator((), reconcile).try_explore(one_edit).unwrap_err();
    assert_fails(&failure, Check::Settles, "the operator's patch of stores/status default/db succeeds");
    operator((), reconcile).quiet_period(Duration::from_secs(60)).runs(5).explore(one_edit);
}

#[test]
fn a_field_can_be_left_out_of_the_comparison() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        if *store.reported("value") != *store.spec.value {
            let edits = store.reported("edits").as_u64().unwrap_or(0) + 1;
            cx.set_status(&json!({"value": store.spec.value, "edits": edits})).await?;
        }
        Ok(Action::done())
    }
    let failure = operator((), reconcile).try_explore(one_edit).unwrap_err();
    assert_fails(&failure, Check::EndState, "Store default/db has status.edits: 1 instead of 2");
    operator((), reconcile).ignoring("status.edits").explore(one_edit);
    operator((), reconcile).ignoring_kind("Store").runs(30).explore(one_edit);
}

#[test]
fn roles_are_enforced_and_the_rights_that_were_used_are_reported() {
    let role = |resources: &str| {
        let rule =
            format!("{{apiGroups: ['', lookout.example, events.k8s.io], resources: [{resources}], verbs: ['*']}}");
        format!(
            "{{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {{name: a}}, rules: [{rule}]}}"
        )
    };
    let failure =
        operator((), two_children).roles(role("stores, configmaps, events")).try_explore(one_edit).unwrap_err();
    assert_fails(&failure, Check::Rights, r#"cannot watch resource "secrets""#);
    let report =
        operator((), two_children).roles(role("stores, configmaps, secrets, events")).runs(10).explore(one_edit);
    assert!(report.accesses.iter().any(|access| access.to_string() == "patch secrets in default"));
}

#[test]
fn the_operators_webhooks_are_called_and_the_user_waits_while_they_are_down() {
    async fn capitalise(mut store: Store, _: Admission<Store>) -> Outcome<Store> {
        store.spec.value.make_ascii_uppercase();
        Ok(store)
    }
    let configuration = "
        apiVersion: admissionregistration.k8s.io/v1
        kind: MutatingWebhookConfiguration
        metadata: {name: stores}
        webhooks:
          - name: stores.lookout.example
            admissionReviewVersions: [v1]
            sideEffects: None
            clientConfig: {service: {namespace: default, name: stores, path: /capitalise}}
            rules: [{apiGroups: [lookout.example], apiVersions: [v1], resources: [stores], operations: [CREATE, UPDATE]}]";
    let simulation = operator((), two_children).install(configuration);
    let report =
        simulation.webhooks(|_| Webhooks::default().mutate("/capitalise", capitalise)).explore(async |cluster| {
            put(cluster, 1, "quiet").await?;
            cluster.settle().await?;
            assert_eq!(cluster.get::<ConfigMap>("config").await?.unwrap().data.unwrap()["value"], "QUIET");
            Ok(())
        });
    assert!(report.faults[&Fault::Kill] > 0);
}

#[test]
fn each_propagation_policy_and_a_namespace_finish_deleting() {
    for (propagation, left) in [(Propagation::Background, 0), (Propagation::Foreground, 0), (Propagation::Orphan, 1)] {
        operator((), two_children).runs(0).explore(async |cluster| {
            put(cluster, 1, "a").await?;
            cluster.begin_delete::<Store>("db", propagation).await?;
            cluster.settle().await?;
            assert!(cluster.get::<Store>("db").await?.is_none());
            assert_eq!(cluster.list::<Secret>().await?.len(), left);
            Ok(())
        });
    }
    operator((), two_children).runs(20).explore(async |cluster| {
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
        cluster
            .apply("{apiVersion: lookout.example/v1, kind: Store, metadata: {name: db, namespace: shop}, spec: {}}")
            .await?;
        cluster.delete::<Namespace>("shop").await?;
        assert!(cluster.list::<Store>().await?.is_empty());
        Ok(())
    });
}

#[test]
fn a_dependent_that_nothing_collects_outlives_its_owner() {
    let no_collector = async |client| -> Outcome<Manager> {
        let manager = manager(client).await?;
        manager.add(Controller::new("idle", async |_: Arc<Namespace>, _| Outcome::Ok(Action::done())));
        Ok(manager)
    };
    let failure = operator((), two_children).controllers(no_collector).try_explore(one_edit).unwrap_err();
    assert_fails(&failure, Check::Owner, "ConfigMap default/config outlives its owner, Store db");
}

#[test]
fn a_mistake_in_the_test_is_named() {
    let fails = |simulation: Simulation, manifest: &'static str, check, words| {
        assert_fails(&simulation.try_explore(async |cluster| cluster.apply(manifest).await).unwrap_err(), check, words);
    };
    let plain = || operator((), two_children);
    let store = "{apiVersion: lookout.example/v1, kind: Store, metadata: {name: db}, spec: {}}";
    fails(plain(), "kind: [", Check::Scenario, "cannot parse the manifests");
    fails(plain(), "# nothing", Check::Scenario, "the manifests have no object");
    fails(plain(), "{apiVersion: a/v1, kind: B, metadata: {name: c}}", Check::Scenario, "is its CRD installed?");
    fails(plain(), "{apiVersion: v1, kind: Secret, metadata: {name: a}, dta: {}}", Check::Scenario, "dta");
    fails(
        plain(),
        "{apiVersion: v1, kind: Secret, metadata: {name: a}}",
        Check::Scenario,
        "the operator changes nothing",
    );
    fails(plain().install("{kind: Secret}"), store, Check::Scenario, "cannot set the simulation up");
    let role =
        "{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: a}, rules: [{resourceName: [a]}]}";
    fails(plain().roles(role), store, Check::Scenario, "unknown fields: rules[0].resourceName");
    fails(
        plain().invariant("careless", |state| state.get::<Secret>("absent").unwrap().data.is_none()),
        store,
        Check::Scenario,
        "unwrap",
    );
    async fn reports(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        cx.apply_child(config_map("config", "a")).await?;
        cx.apply_status(json!({"ready": true})).await?;
        Ok(Action::done())
    }
    let without_status = operator((), reports).install(CRD.replace("subresources: {status: {}}", ""));
    fails(without_status, store, Check::Settles, "Does the CRD have `subresources");
    let broken = Simulation::new(async |_| Outcome::<Manager>::Err("no licence".into())).install(CRD);
    fails(broken, store, Check::Exit, "with no fault, the operator exits: no licence");

    async fn unmodelled(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        let quota = json!({"metadata": {"name": "a"}, "spec": {"hard": {"pods": "1"}}});
        cx.create_child(Manifest::<k8s_openapi::api::core::v1::ResourceQuota>::partial(quota)).await?;
        Ok(Action::done())
    }
    fails(operator((), unmodelled), store, Check::Unsupported, "esource");

    let stuck = plain().try_explore(async |_| std::future::pending().await).unwrap_err();
    assert_fails(&stuck, Check::Scenario, "has waited for 120 simulated minutes");
}

#[tokio::test]
async fn it_can_be_called_from_an_async_test() {
    assert_eq!(operator((), two_children).runs(1).explore(one_edit).runs, 1);
}

#[test]
fn what_is_dropped_in_the_outside_system_and_made_again_counts_as_deleted() {
    type Databases = std::collections::BTreeSet<String>;
    let operator = async |client, outside: kube_lookout_testkit::simulation::Outside<Databases>| -> Outcome<Manager> {
        let reconcile = move |store: Arc<Store>, cx: Context<Store>| {
            let outside = outside.clone();
            async move {
                if store.status.is_none() {
                    outside.call("drop", |all| all.remove("db")).await?;
                    outside.call("create", |all| all.insert("db".into())).await?;
                    cx.apply_status(json!({"ready": true})).await?;
                }
                Outcome::Ok(Action::done())
            }
        };
        let manager = Manager::builder("stores").client(client).build().await?;
        manager.add(Controller::new("stores", reconcile));
        Ok(manager)
    };
    let simulation = Simulation::with_outside(Databases::new, operator).install(CRD).without(Fault::Recreate);
    let failure = simulation.try_explore(async |cluster| put(cluster, 1, "a").await).unwrap_err();
    assert_fails(&failure, Check::Deletion, "\"db\" in the outside system was deleted");
}

#[test]
fn a_cleanup_that_leaves_an_entry_in_the_outside_system_fails_unless_that_is_meant() {
    type Databases = std::collections::BTreeSet<String>;
    let operator = async |client, outside: kube_lookout_testkit::simulation::Outside<Databases>| -> Outcome<Manager> {
        let reconcile = move |_: Arc<Store>, _: Context<Store>| {
            let outside = outside.clone();
            async move { Outcome::Ok(outside.call("create", |all| all.insert("db".into())).await.map(|_| Action::done())?) }
        };
        let clean_up = async |_, _| Ok(kube_lookout::controller::Cleanup::Done);
        let manager = manager(client).await?;
        manager.add(Controller::new("stores", reconcile).finalizer("lookout.example/db", clean_up));
        Ok(manager)
    };
    let simulation = || Simulation::with_outside(Databases::new, operator).install(CRD).runs(0);
    let scenario = async |cluster: &Cluster<Databases>| put(cluster, 1, "a").await;
    assert_fails(
        &simulation().try_explore(scenario).unwrap_err(),
        Check::Owner,
        "\"db\" in the outside system is left",
    );
    simulation().keeping_outside_entries().explore(scenario);
}

#[test]
fn nothing_is_made_again_in_a_namespace_that_the_scenario_deletes() {
    let report = operator((), two_children).without(Fault::Kill).runs(150).explore(async |cluster| {
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: shop}}").await?;
        cluster
            .apply("{apiVersion: lookout.example/v1, kind: Store, metadata: {name: db, namespace: shop}, spec: {}}")
            .await?;
        cluster.settle().await?;
        cluster.delete::<Namespace>("shop").await
    });
    assert!(report.faults.contains_key(&Fault::Recreate));
}

#[test]
fn manifests_are_read_as_kubectl_reads_them() {
    let pods = "
apiVersion: v1
kind: PodList
items:
- metadata: {name: web}
  spec:
    containers: [{name: c, image: web}]
    volumes: [{name: v, secret: {secretName: s, defaultMode: 0400}}]
";
    operator((), two_children).runs(0).explore(async |cluster| {
        cluster.apply(pods).await?;
        let pod = json!(cluster.get::<k8s_openapi::api::core::v1::Pod>("web").await?);
        assert_eq!(pod["spec"]["volumes"][0]["secret"]["defaultMode"], 256);
        put(cluster, 1, "a").await
    });
}
