//! The operator also acts on a system outside the cluster.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kube::ResourceExt;
use kube_lookout::controller::Cleanup;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{Check, Outside, Simulation};
use serde::Serialize;
use serde_json::json;

use super::{Twin, expect};
use crate::store::{CRD, Outcome, Store, manager, put, stateful_set};

#[derive(Default, Serialize)]
struct Cloud {
    /// The name of each bucket, by the ID that the cloud gave it.
    buckets: BTreeMap<u64, String>,
    decommissioned: BTreeSet<usize>,
}

type Cx = Context<Store, (Twin, Outside<Cloud>)>;

fn operator<F, C>(
    twin: Twin,
    reconcile: fn(Arc<Store>, Cx) -> F,
    clean_up: fn(Arc<Store>, Cx) -> C,
) -> Simulation<Cloud>
where
    F: Future<Output = Outcome> + Send + 'static,
    C: Future<Output = Outcome<Cleanup>> + Send + 'static,
{
    let operator = async move |client, cloud| -> Outcome<Manager> {
        let manager = manager(client).await?;
        manager.add(
            Controller::with_state("stores", (twin, cloud), reconcile).finalizer("lookout.example/cloud", clean_up),
        );
        Ok(manager)
    };
    Simulation::with_outside(Cloud::default, operator).install(CRD)
}

async fn ensure_bucket(store: Arc<Store>, cx: Cx) -> Outcome {
    let name = store.name_any();
    let ensure = |cloud: &mut Cloud| {
        let found = cloud.buckets.iter().find(|(_, bucket)| **bucket == name).map(|(id, _)| *id);
        let id = found.unwrap_or_else(|| fastrand::u64(..));
        cloud.buckets.insert(id, name.clone());
        id
    };
    let id = cx.state().1.call("ensure bucket", ensure).await?;
    cx.set_status(&json!({"bucket": id.to_string()})).await?;
    Ok(Action::done())
}

async fn delete_all(_: Arc<Store>, cx: Cx) -> Outcome<Cleanup> {
    cx.state().1.call("delete", |cloud| *cloud = Cloud::default()).await?;
    Ok(Cleanup::Done)
}

#[test]
fn a_create_is_repeated_because_its_id_was_not_recorded() {
    async fn reconcile(store: Arc<Store>, cx: Cx) -> Outcome {
        if cx.state().0 == Twin::Fixed {
            return ensure_bucket(store, cx).await;
        }
        if store.reported("bucket").is_null() {
            let id = fastrand::u64(..);
            cx.state().1.call("create bucket", |cloud| cloud.buckets.insert(id, store.name_any())).await?;
            cx.set_status(&json!({"bucket": id.to_string()})).await?;
        }
        Ok(Action::done())
    }
    let simulation = |twin| operator(twin, reconcile, delete_all);
    expect(Check::EndState, "the outside system has an extra state.buckets", simulation, async |cluster| {
        put(cluster, 1, "").await
    });
}

#[test]
fn a_cleanup_fails_for_ever_once_its_work_is_done() {
    async fn clean_up(_: Arc<Store>, cx: Cx) -> Outcome<Cleanup> {
        let deleted = cx.state().1.call("delete bucket", |cloud| cloud.buckets.pop_first()).await?;
        match (deleted, cx.state().0) {
            (None, Twin::Buggy) => Err("no such bucket".into()),
            _ => Ok(Cleanup::Done),
        }
    }
    let simulation = |twin| operator(twin, ensure_bucket, clean_up);
    expect(Check::Finalizer, "it keeps the finalizer lookout.example/cloud", simulation, async |cluster| {
        put(cluster, 1, "").await
    });
}

#[test]
fn a_member_stays_decommissioned_if_the_user_scales_up_again() {
    async fn reconcile(store: Arc<Store>, cx: Cx) -> Outcome {
        let (twin, ring) = cx.state();
        let wanted = store.spec.replicas;
        let running = store.reported("replicas").as_u64().map_or(Ok(0), usize::try_from)?;
        if wanted < running {
            ring.call("decommission", |ring| ring.decommissioned.extend(wanted..running)).await?;
        } else if wanted > running || *twin == Twin::Fixed {
            ring.call("join", |ring| ring.decommissioned.retain(|member| *member >= wanted)).await?;
        }
        cx.apply_child(stateful_set(wanted, "1Gi")).await?;
        cx.set_status(&json!({"replicas": wanted})).await?;
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        "state.decommissioned",
        |twin| operator(twin, reconcile, delete_all),
        async |cluster| {
            for replicas in [3, 2, 3] {
                put(cluster, replicas, "").await?;
            }
            Ok(())
        },
    );
}
