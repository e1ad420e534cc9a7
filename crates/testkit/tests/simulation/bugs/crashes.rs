//! A kill between two writes leaves a state that the operator does not resume from.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{ConfigMap, PersistentVolumeClaim, Pod, Secret};
use kube::ResourceExt;
use kube_lookout::context::Target;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{Check, Simulation};
use serde_json::json;

use super::{Twin, expect};
use crate::store::{CRD, Outcome, Store, claim, config_map, manager, operator, pod, put, secret, stateful_set};

#[test]
fn one_object_stands_for_two() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        if *cx.state() == Twin::Buggy && cx.get::<Secret>("ssl").await?.is_some() {
            return Ok(Action::done());
        }
        cx.create_child_once(secret("ssl", "certificate")).await?;
        cx.create_child_once(secret("ssl-internal", "certificate")).await?;
        Ok(Action::done())
    }
    let words = "Secret default/ssl-internal is missing";
    expect(Check::EndState, words, |twin| operator(twin, reconcile), async |cluster| put(cluster, 1, "").await);
}

#[test]
fn the_sign_of_work_to_do_is_removed_before_the_work() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let size = &store.spec.value;
        // It stands for the size of the claim, which only a bound claim of an expandable class can change.
        let volume = || config_map("volume-size", size);
        cx.create_child_once(volume()).await?;
        if let Some(set) = cx.get::<StatefulSet>("db").await?
            && serde_json::to_value(&*set)?.pointer("/spec/volumeClaimTemplates/0/spec/resources/requests/storage")
                != Some(&json!(size))
        {
            if *cx.state() == Twin::Buggy {
                cx.delete(&set).await?;
            }
            cx.apply_child(volume()).await?;
            cx.delete(&set).await?;
        }
        cx.create_child_once(stateful_set(1, size)).await?;
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        r#""10Gi" instead of "15Gi""#,
        |twin| operator(twin, reconcile),
        async |cluster| {
            put(cluster, 1, "10Gi").await?;
            cluster.settle().await?;
            put(cluster, 1, "15Gi").await
        },
    );
}

#[test]
fn a_pod_is_restarted_only_by_the_reconcile_that_changes_its_config() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let wanted = &store.spec.value;
        let before = cx.get::<ConfigMap>("config").await?;
        let after = cx.apply_child(config_map("config", wanted)).await?;
        if let Some(pod) = cx.get::<Pod>("db").await? {
            let is_outdated = match cx.state() {
                Twin::Buggy => before.is_some_and(|before| before.data != after.data),
                Twin::Fixed => pod.annotations()["config"] != *wanted,
            };
            if is_outdated {
                cx.delete(&pod).await?;
            }
        }
        cx.create_child_once(pod("db", &json!({"config": wanted}))).await?;
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        "metadata.annotations.config",
        |twin| operator(twin, reconcile),
        async |cluster| {
            put(cluster, 1, "old").await?;
            cluster.settle().await?;
            put(cluster, 1, "new").await
        },
    );
}

#[test]
fn a_phase_is_recorded_that_no_reconcile_resumes() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let phase = store.reported("phase");
        cx.create_child_once(config_map("members", "db-0")).await?;
        if phase.is_null() || *cx.state() == Twin::Fixed && phase == "Starting" {
            cx.set_status(&json!({"phase": "Starting"})).await?;
            // The member is told to start here.
            cx.set_status(&json!({"phase": "Started"})).await?;
        }
        Ok(Action::done())
    }
    let words = r#""Starting" instead of "Started""#;
    expect(Check::EndState, words, |twin| operator(twin, reconcile), async |cluster| put(cluster, 1, "").await);
}

#[test]
fn a_cleanup_finds_its_work_through_what_it_deletes_first() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        cx.apply_child(stateful_set(1, "1Gi")).await?;
        cx.apply(claim("data-db-0", "1Gi")).await?;
        Ok(Action::done())
    }
    async fn clean_up(_: Arc<Store>, cx: Context<Store, Twin>) -> Outcome<Cleanup> {
        let set = cx.get::<StatefulSet>("db").await?;
        if let Some(set) = &set {
            cx.delete(set).await?;
        }
        if set.is_some() || *cx.state() == Twin::Fixed {
            cx.delete(Target::<PersistentVolumeClaim>::named("default", "data-db-0")).await?;
        }
        Ok(Cleanup::Done)
    }
    let simulation = |twin| {
        let operator = async move |client| -> Outcome<Manager> {
            let manager = manager(client).await?;
            manager
                .add(Controller::with_state("stores", twin, reconcile).finalizer("lookout.example/claims", clean_up));
            Ok(manager)
        };
        Simulation::new(operator).install(CRD)
    };
    expect(Check::Owner, "PersistentVolumeClaim default/data-db-0 exists", simulation, async |cluster| {
        put(cluster, 1, "").await
    });
}

#[test]
fn a_password_is_generated_at_each_start() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store, (Twin, String)>) -> Outcome {
        match cx.state() {
            (Twin::Buggy, password) => cx.apply_child(secret("password", password)).await?,
            (Twin::Fixed, password) => cx.create_child_once(secret("password", password)).await?,
        };
        Ok(Action::done())
    }
    let simulation = |twin| {
        let operator = async move |client| -> Outcome<Manager> {
            let mut bytes = [0; 16];
            getrandom::getrandom(&mut bytes).map_err(|error| error.to_string())?;
            let manager = manager(client).await?;
            manager.add(Controller::with_state("stores", (twin, format!("{bytes:?}")), reconcile));
            Ok(manager)
        };
        Simulation::new(operator).install(CRD)
    };
    let words = "Secret default/password had data.value generated again";
    expect(Check::GeneratedOnce, words, simulation, async |cluster| put(cluster, 1, "").await);
}

#[test]
fn a_field_is_unwrapped_that_a_later_write_sets() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let is_new = cx.get::<ConfigMap>("members").await?.is_none();
        if is_new || *cx.state() == Twin::Fixed && store.reported("leader").is_null() {
            cx.create_child_once(config_map("members", "db-0")).await?;
            cx.set_status(&json!({"leader": "db-0"})).await?;
            return Ok(Action::done());
        }
        let leader = store.reported("leader").as_str().expect("the members have a leader");
        cx.apply_child(config_map("leader", leader)).await?;
        Ok(Action::done())
    }
    let words = "the members have a leader";
    expect(Check::Panic, words, |twin| operator(twin, reconcile), async |cluster| put(cluster, 1, "").await);
}
