//! Reconcilers that have a reported bug on other runtimes, and pass on Lookout.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::Manifest;
use kube_lookout::{Action, Context};
use kube_lookout_testkit::simulation::Fault;
use serde_json::json;

use crate::store::{Outcome, Store, config_map, operator, put, secret};

#[test]
fn a_restart_never_shows_an_old_spec() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        if store.spec.value == "tls" {
            cx.create_child_once(secret("tls", "certificate")).await?;
        } else if let Some(secret) = cx.get::<Secret>("tls").await? {
            cx.delete(&secret).await?;
        }
        Ok(Action::done())
    }
    let report = operator((), reconcile).explore(async |cluster| {
        put(cluster, 1, "plain").await?;
        put(cluster, 1, "tls").await
    });
    assert!(report.faults[&Fault::StaleRestart] > 0);
}

#[test]
fn a_child_with_a_generated_name_is_not_made_twice() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        if cx.children::<ConfigMap>().await?.is_empty() {
            cx.create_child(Manifest::<ConfigMap>::partial(json!({"metadata": {"generateName": "member-"}}))).await?;
        }
        Ok(Action::done())
    }
    let report = operator((), reconcile).explore(async |cluster| put(cluster, 1, "").await);
    assert!(report.faults[&Fault::DelayedWatch] > 0 && report.faults[&Fault::LostReply] > 0);
}

#[test]
fn a_field_that_leaves_the_spec_leaves_the_child_and_a_child_that_drifts_is_restored() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store>) -> Outcome {
        let body = json!({"metadata": {"name": "config"}, "data": {&store.spec.value: "yes"}});
        cx.apply_child(Manifest::<ConfigMap>::partial(body)).await?;
        Ok(Action::done())
    }
    operator((), reconcile).explore(async |cluster| {
        put(cluster, 1, "blue").await?;
        put(cluster, 1, "green").await?;
        cluster.settle().await?;
        cluster.patch::<ConfigMap>("config", json!({"data": {"green": "no"}})).await?;
        cluster.settle().await?;
        assert_eq!(json!(cluster.get::<ConfigMap>("config").await?.unwrap().data), json!({"green": "yes"}));
        Ok(())
    });
}

#[test]
fn a_child_is_not_made_again_for_an_owner_whose_deletion_the_cache_has_not_seen() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        cx.apply_child(config_map("config", "")).await?;
        Ok(Action::done())
    }
    operator((), reconcile).write_limit(10).explore(async |cluster| put(cluster, 1, "").await);
}

#[test]
fn a_child_that_is_applied_only_while_it_is_new_is_not_pruned_and_made_for_ever() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store>) -> Outcome {
        let children = cx.children::<ConfigMap>().await?;
        let is_new =
            |map: Arc<ConfigMap>| map.metadata.creation_timestamp.as_ref().is_some_and(|it| cx.now() < it.0 + NEW_FOR);
        if children.iter().all(|child| child.decode().is_ok_and(is_new)) {
            cx.apply_child(config_map("config", "")).await?;
        }
        cx.prune::<ConfigMap>().await?;
        Ok(Action::requeue_after(NEW_FOR))
    }
    const NEW_FOR: std::time::Duration = std::time::Duration::from_secs(60);
    operator((), reconcile).write_limit(10).runs(0).explore(async |cluster| put(cluster, 1, "").await);
}
