//! The operator destroys something on the word of a read that is behind.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Secret};
use kube::ResourceExt;
use kube::api::{Api, ListParams};
use kube_lookout::context::Target;
use kube_lookout::{Action, Context, Controller, Manager};
use kube_lookout_testkit::simulation::{Check, Simulation};

use super::{Twin, expect};
use crate::store::{CRD, Outcome, Store, manager, operator, put, secret};

#[test]
fn a_restart_reads_an_old_spec_from_a_stale_server() {
    async fn reconcile(_: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let params = match cx.state() {
            Twin::Buggy => ListParams::default().match_any(),
            Twin::Fixed => ListParams::default(),
        };
        let stores = Api::<Store>::default_namespaced(cx.client()).list(&params).await?;
        if stores.iter().any(|store| store.spec.value == "tls") {
            cx.create_child_once(secret("tls", "certificate")).await?;
        } else {
            cx.delete(Target::<Secret>::named("default", "tls")).await?;
        }
        Ok(Action::requeue_after(std::time::Duration::from_secs(60)))
    }
    let simulation = |twin| operator(twin, reconcile);
    expect(Check::Deletion, "whose watch cache is behind", simulation, async |cluster| put(cluster, 1, "tls").await);
}

#[test]
fn a_claim_is_deleted_because_another_cache_lacks_its_user() {
    async fn sweep(claim: Arc<PersistentVolumeClaim>, cx: Context<PersistentVolumeClaim, Twin>) -> Outcome {
        let name = claim.name_any();
        let is_unused = cx.get::<Store>(&name).await?.is_none()
            && (*cx.state() == Twin::Buggy || cx.live().get::<Store>(&name).await?.is_none());
        if is_unused {
            cx.delete(&claim).await?;
        } else {
            cx.apply_child(secret("in-use", &name)).await?;
        }
        Ok(Action::done())
    }
    let simulation = |twin| {
        let operator = async move |client| -> Outcome<Manager> {
            let manager = manager(client).await?;
            manager.add(Controller::with_state("sweeper", twin, sweep).reads::<Store>());
            Ok(manager)
        };
        Simulation::new(operator).install(CRD)
    };
    expect(Check::Deletion, "PersistentVolumeClaim default/db was deleted", simulation, async |cluster| {
        put(cluster, 1, "").await?;
        let spec = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
        cluster
            .apply(&format!("{{apiVersion: v1, kind: PersistentVolumeClaim, metadata: {{name: db}}, spec: {spec}}}"))
            .await
    });
}
