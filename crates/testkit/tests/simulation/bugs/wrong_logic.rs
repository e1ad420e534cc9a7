//! Where the operator ends depends on the way there, or it never ends.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Pod};
use kube::ResourceExt;
use kube_lookout::context::{Manifest, Patch};
use kube_lookout::{Action, Context};
use kube_lookout_testkit::simulation::Check;
use serde_json::json;

use super::{Twin, expect};
use crate::store::{Outcome, Store, config_map, operator, pod, put};

#[test]
fn a_setting_that_is_removed_from_the_spec_stays_on_the_child() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let mut wanted = json!({"metadata": {"name": "config"}});
        wanted["metadata"]["labels"][&store.spec.value] = json!("yes");
        match (cx.state(), cx.get::<ConfigMap>("config").await?) {
            (Twin::Buggy, Some(map)) if map.labels().contains_key(&store.spec.value) => map,
            (Twin::Buggy, Some(map)) => cx.patch(&map, Patch::Merge(wanted)).await?,
            _ => cx.apply_child(Manifest::<ConfigMap>::partial(wanted)).await?,
        };
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        "metadata.labels.blue",
        |twin| operator(twin, reconcile),
        async |cluster| {
            put(cluster, 1, "blue").await?;
            put(cluster, 1, "green").await
        },
    );
}

#[test]
fn a_bad_spec_cannot_be_corrected_because_the_rollout_waits_for_readiness() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let version = &store.spec.value;
        let annotations = json!({"version": version, "lookout/ready": (version != "broken").to_string()});
        let pod = cx.create_child_once::<Pod>(pod("db", &annotations)).await?;
        let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let is_ready = conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True");
        let may_roll = is_ready || *cx.state() == Twin::Fixed;
        if pod.annotations()["version"] != *version && may_roll && pod.metadata.deletion_timestamp.is_none() {
            cx.delete(&pod).await?;
        }
        Ok(Action::done())
    }
    expect(
        Check::EndState,
        r#""broken""#,
        |twin| operator(twin, reconcile).nodes(1),
        async |cluster| {
            for version in ["1", "broken", "2"] {
                put(cluster, 1, version).await?;
            }
            Ok(())
        },
    );
}

#[test]
fn each_write_of_a_child_triggers_another() {
    async fn reconcile(store: Arc<Store>, cx: Context<Store, Twin>) -> Outcome {
        let mark = match cx.state() {
            Twin::Buggy => cx.now().to_string(),
            Twin::Fixed => store.spec.value.clone(),
        };
        cx.apply_child(config_map("config", &mark)).await?;
        Ok(Action::done())
    }
    let words = "has not settled after 2000 writes";
    expect(Check::Settles, words, |twin| operator(twin, reconcile), async |cluster| put(cluster, 1, "a").await);
}
