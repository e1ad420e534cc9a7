//! A seed gives the same run in any process.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::num::NonZeroUsize;
use std::process::Command;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::context::Manifest;
use kube_lookout::election::Election;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::Simulation;
use serde_json::json;

use crate::store::{CRD, Outcome, Store, StoreSpec, config_map, secret};

const IS_CHILD: &str = "LOOKOUT_REPLAY_CHILD";

async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
    cx.create_child_once(secret("password", &fastrand::u64(..).to_string())).await?;
    cx.apply_child(config_map(&store.spec.value, "on")).await?;
    cx.apply_child(Manifest::<ConfigMap>::partial(json!({"metadata": {"name": "shared"}, "data": {"a": "1"}}))).await?;
    cx.prune::<ConfigMap>().await?;
    cx.apply_status(json!({"conditions": [cx.condition("Ready", true, "Applied", &store.spec.value)]})).await?;
    Ok(Action::done())
}

fn print_digests() {
    let operator = async |client| -> Outcome<Manager> {
        let election = Election::default().shards(NonZeroUsize::new(2).unwrap());
        let manager = Manager::builder("stores").client(client).election(election).build().await?;
        manager.add(Controller::new("stores", reconcile).sharded());
        Ok(manager)
    };
    let simulation = Simulation::new(operator).install(CRD).replicas(2).runs(12).on_trace(|seed, trace| {
        let mut digest = DefaultHasher::new();
        trace.hash(&mut digest);
        println!("\ntrace {seed} {:x}", digest.finish());
    });
    simulation.explore(async |cluster| {
        cluster.apply("{apiVersion: v1, kind: Namespace, metadata: {name: other}}").await?;
        for (namespace, value) in [("default", "blue"), ("other", "blue"), ("default", "green")] {
            let mut store = Store::new("db", StoreSpec { replicas: 1, value: value.into() });
            store.metadata.namespace = Some(namespace.into());
            cluster.apply_object(&store).await?;
        }
        Ok(())
    });
}

/// The traces include every value that is written, with its UIDs, resourceVersions and times.
#[test]
fn each_seed_gives_the_same_trace_in_two_processes() {
    if std::env::var_os(IS_CHILD).is_some() {
        return print_digests();
    }
    let digests = |only_seed: &str| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "replay::each_seed_gives_the_same_trace_in_two_processes", "--nocapture"]);
        let output = child.env(IS_CHILD, "1").env("LOOKOUT_SEED", only_seed).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let printed = String::from_utf8(output.stdout).unwrap();
        Vec::from_iter(printed.lines().filter(|line| line.starts_with("trace ")).map(String::from))
    };
    let first = digests("");
    assert_eq!(first, digests(""));
    let distinct = std::collections::BTreeSet::from_iter(first.iter().map(|line| line.rsplit(' ').next()));
    assert_eq!(distinct.len(), first.len());
    println!("{} seeds gave the same traces", first.len());

    // A run does not depend on the runs before it.
    assert_eq!(digests(&(first.len() - 1).to_string()), first[first.len() - 1..]);
}
