use std::sync::Arc;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube_lookout::context::{Error, Manifest};
use kube_lookout::{Action, Context};
use kube_lookout_testkit::Fixture;
use serde_json::json;

async fn want_only(_: Arc<ConfigMap>, cx: Context<ConfigMap, &'static str>) -> Result<Action, Error> {
    cx.prune::<Secret>().await?;
    cx.apply_child(Manifest::<Secret>::partial(json!({"metadata": {"name": cx.state()}}))).await?;
    Ok(Action::done())
}

#[tokio::test]
async fn each_controller_prunes_its_own_children_when_its_reconcile_has_ended() {
    let mut owner = ConfigMap::default();
    owner.metadata.name = Some("a".into());
    let first = Fixture::default().with(&owner);
    let second = first.controller("second");
    for (fixture, child) in [(&first, "old"), (&second, "other"), (&first, "new")] {
        assert_eq!(fixture.reconcile("default", "a", child, want_only).await.unwrap(), Action::done());
    }
    let applies = ["old", "other", "new"].map(|name| format!("apply secrets default/{name}"));
    assert_eq!(first.take_writes(), [&applies[..], &["delete secrets default/old".into()]].concat());
}
