//! Keeps a ServiceAccount named `default` in every namespace. Admission refuses pods until it exists.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Manifest};
use kube_lookout::{Action, Context, Controller, Manager};
use serde_json::json;

pub(crate) fn add_to(manager: &Manager) {
    manager.add(Controller::new("serviceaccount", reconcile));
}

async fn reconcile(namespace: Arc<Namespace>, cx: Context<Namespace>) -> Result<Action, Error> {
    let namespace = namespace.name_any();
    if cx.get::<PartialObjectMeta<ServiceAccount>>((&namespace, "default")).await?.is_none() {
        let account = json!({"metadata": {"namespace": namespace, "name": "default"}});
        match cx.create(Manifest::<ServiceAccount>::partial(account)).await {
            Err(error) if !error.is_namespace_terminating() => return Err(error),
            _ => {}
        }
    }
    Ok(Action::done())
}
