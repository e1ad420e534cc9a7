//! The operator relies on seeing a state that passes.

use std::sync::Arc;

use k8s_openapi::api::apps::v1::StatefulSet;
use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::ResourceExt;
use kube_lookout::context::Target;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{Check, Simulation};
use serde_json::json;

use super::{Twin, expect};
use crate::store::{CRD, Outcome, Store, claim, manager, operator, pod, put, stateful_set};

#[test]
fn a_claim_is_deleted_only_if_its_pod_is_seen_terminating() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let names = Vec::from_iter((0..store.spec.replicas).map(|ordinal| format!("db-{ordinal}")));
        for name in &names {
            cx.create_child_once(claim(name, "1Gi")).await?;
            cx.create_child_once(pod(name, &json!({}))).await?;
        }
        for pod in cx.children::<Pod>().await?.iter().filter(|pod| !names.iter().any(|name| name == pod.name())) {
            if !pod.is_deleting() {
                cx.delete(pod).await?;
            } else if *cx.state() == Twin::Buggy {
                cx.delete(Target::<PersistentVolumeClaim>::named("default", pod.name())).await?;
            }
        }
        for claim in cx.children::<PersistentVolumeClaim>().await?.iter().filter(|_| *cx.state() == Twin::Fixed) {
            if !names.iter().any(|name| name == claim.name()) && cx.get::<Pod>(claim.name()).await?.is_none() {
                cx.delete(claim).await?;
            }
        }
        Ok(Action::done())
    }
    let words = "PersistentVolumeClaim default/db-1 exists";
    expect(
        Check::EndState,
        words,
        |twin| operator(twin, reconcile),
        async |cluster| {
            put(cluster, 2, "").await?;
            cluster.settle().await?;
            put(cluster, 1, "").await
        },
    );
}

#[test]
fn a_cleanup_runs_only_if_the_deletion_is_seen() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        cx.apply_child(stateful_set(1, "1Gi")).await?;
        cx.apply(claim("data", "1Gi")).await?;
        Ok(Action::done())
    }
    async fn delete_claim<T>(cx: Context<T>) -> Outcome<Cleanup> {
        cx.delete(Target::<PersistentVolumeClaim>::named("default", "data")).await?;
        Ok(Cleanup::Done)
    }
    let simulation = |twin| {
        let operator = async move |client| -> Outcome<Manager> {
            let manager = manager(client).await?;
            let controller = Controller::new("stores", reconcile);
            manager.add(match twin {
                Twin::Buggy => controller.on_gone(async |_, cx| delete_claim(cx).await.map(drop)),
                Twin::Fixed => controller.finalizer("lookout.example/claim", |_, cx| delete_claim(cx)),
            });
            Ok(manager)
        };
        Simulation::new(operator).install(CRD)
    };
    expect(Check::Owner, "PersistentVolumeClaim default/data exists", simulation, async |cluster| {
        put(cluster, 1, "").await
    });
}

#[test]
fn an_edit_is_refused_by_comparing_it_with_the_last_one_seen() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let current = cx.get::<StatefulSet>("db").await?.and_then(|set| set.spec.replicas).unwrap_or(0);
        let is_scale_down = store.spec.replicas < usize::try_from(current)?;
        if *cx.state() == Twin::Fixed || !is_scale_down {
            cx.apply_child(stateful_set(store.spec.replicas, "1Gi")).await?;
        }
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        "spec.replicas: 2 instead of 3",
        |twin| operator(twin, reconcile),
        async |cluster| {
            for replicas in [1, 3, 2] {
                put(cluster, replicas, "").await?;
            }
            Ok(())
        },
    );
}

#[test]
fn a_scale_up_uses_the_claim_that_a_scale_down_has_not_finished_deleting() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        if store.spec.replicas == 0 {
            for pod in cx.children::<Pod>().await?.iter().filter(|pod| !pod.is_deleting()) {
                cx.delete(pod).await?;
            }
            for claim in cx.children::<PersistentVolumeClaim>().await?.iter().filter(|claim| !claim.is_deleting()) {
                cx.delete(claim).await?;
            }
            return Ok(Action::done());
        }
        let data = cx.create_child_once(claim("data", "1Gi")).await?;
        let uses = json!({"claim": data.uid()});
        match cx.state() {
            Twin::Buggy => cx.create_child_once(pod("db", &uses)).await?,
            Twin::Fixed if data.metadata.deletion_timestamp.is_some() => return Ok(Action::done()),
            Twin::Fixed => cx.apply_child(pod("db", &uses)).await?,
        };
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        "metadata.annotations.claim",
        |twin| operator(twin, reconcile),
        async |cluster| {
            for replicas in [1, 0, 1] {
                put(cluster, replicas, "").await?;
            }
            Ok(())
        },
    );
}
