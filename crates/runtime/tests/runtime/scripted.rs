//! An informer of ConfigMaps whose server is the test.

use k8s_openapi::api::core::v1::ConfigMap;
use kube_lookout::informer::Subscription;
use kube_lookout::{Informer, Informers, Object, Scope};
use kube_lookout_testkit::script::{self, Body, Script};
use serde_json::{Value, json};

pub(crate) struct Scripted {
    pub(crate) informers: Informers,
    pub(crate) maps: Informer<ConfigMap>,
    pub(crate) events: Subscription<ConfigMap>,
    pub(crate) script: Script,
}

impl Scripted {
    pub(crate) fn new() -> Self {
        let (source, script) = script::new();
        let informers = Informers::new(source);
        let maps = informers.get(Scope::all_namespaces());
        let events = maps.subscribe();
        informers.start();
        Self { informers, maps, events, script }
    }

    /// Synced at version 10, with the events of the list already taken.
    pub(crate) async fn synced(items: &[Value]) -> (Self, Body) {
        let mut this = Self::new();
        let watch = this.script.next().await.stream_list(items, "10");
        for _ in 0..=items.len() {
            this.events.next().await.unwrap();
        }
        (this, watch)
    }
}

pub(crate) fn map(name: &str, version: u32) -> Value {
    json!({"metadata": {"namespace": "default", "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

/// Sets the member at a path such as `metadata.uid`.
pub(crate) fn with(mut object: Value, path: &str, value: impl Into<Value>) -> Value {
    *path.split('.').fold(&mut object, |parent, key| &mut parent[key]) = value.into();
    object
}

pub(crate) fn names<T>(objects: &[Object<T>]) -> Vec<&str> {
    let mut names: Vec<_> = objects.iter().map(Object::name).collect();
    names.sort_unstable();
    names
}
