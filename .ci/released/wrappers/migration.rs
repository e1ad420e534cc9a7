use std::sync::Arc;
use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, CustomResource};
use kube_lookout::context::Manifest;
use kube_lookout::controller::Cleanup;
use kube_lookout::manager::{Builder, Caching};
use kube_lookout::{Action, Context, Controller, Informer, Informers, ResourceType, Scope};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

async fn step_one(client: kube::Client) -> anyhow::Result<()> {
    use self::kube_runtime::{Controller, ObjectRef};
    // BLOCK docs/migration.md 1
    Ok(())
}

async fn step_two(builder: Builder, ledger: Ledger) -> anyhow::Result<()> {
    // BLOCK docs/migration.md 2
    Ok(())
}

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "shop.example", version = "v1", kind = "Shop", status = "ShopStatus", schema = "disabled")]
struct ShopSpec {
    monitored: bool,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
struct ShopStatus {
    ready: bool,
    monitored: bool,
}

#[derive(CustomResource, Debug, Clone, Serialize, Deserialize)]
#[kube(group = "shop.example", version = "v1", kind = "Monitor", namespaced, schema = "disabled")]
struct MonitorSpec {}

struct Ledger;

async fn cleanup(shop: Arc<Shop>, cx: Context<Shop, Ledger>) -> anyhow::Result<Cleanup> {
    Ok(Cleanup::Done)
}

fn config_map(shop: &Shop) -> ConfigMap {
    ConfigMap::default()
}

fn deployment(shop: &Shop) -> Deployment {
    Deployment::default()
}

fn monitor(shop: &Shop) -> Monitor {
    Monitor::new("shop", MonitorSpec {})
}

fn replicas(shop: &Shop) -> Value {
    json!({"spec": {"replicas": 1}})
}

fn ready(deployment: &Deployment) -> bool {
    deployment.status.is_some()
}

/// The signatures that step one uses. The real crate turns on features for which most dependencies would be built again.
mod kube_runtime {
    use std::marker::PhantomData;

    use futures::Stream;

    pub(super) struct Controller<K>(PhantomData<K>);
    pub(super) struct ObjectRef<K>(PhantomData<K>);

    impl<K> Controller<K> {
        pub(super) fn new(api: kube::Api<K>, config: ()) -> Self {
            Self(PhantomData)
        }

        pub(super) fn reconcile_on(self, trigger: impl Stream<Item = ObjectRef<K>> + Send + 'static) -> Self {
            self
        }

        pub(super) fn reconcile_all_on(self, trigger: impl Stream<Item = ()> + Send + Sync + 'static) -> Self {
            self
        }
    }

    impl<K> ObjectRef<K> {
        pub(super) fn new(name: &str) -> Self {
            Self(PhantomData)
        }
    }
}
