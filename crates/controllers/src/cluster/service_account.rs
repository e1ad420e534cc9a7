//! Keeps a ServiceAccount named `default` in every namespace. Admission refuses pods until it exists.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Manifest};
use kube_lookout::{Action, Context, Controller, Manager};
use serde_json::json;

use super::root_ca;
use crate::config::Settings;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "serviceaccount",
    group: "cluster",
    on_by_default: true,
    summary: "Gives each namespace its default ServiceAccount, and the root CA",
    upstream: &["serviceaccount-controller", "root-ca-certificate-publisher-controller"],
    permissions: &[
        may(&["list", "watch"], "", "namespaces"),
        may(&["get", "list", "watch", "create"], "", "serviceaccounts"),
        may(&["get", "list", "watch", "create", "patch"], "", "configmaps"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[&[root_ca::FILE.setting], OF_A_QUEUE],
    ..Registration::of(add_to)
};

type Account = PartialObjectMeta<ServiceAccount>;

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    manager.add(settings.tune(Controller::new(REGISTRATION.name, reconcile).sharded().reads::<Account>())?);
    if let Some(publisher) = root_ca::controller(settings)? {
        manager.add(settings.tune(publisher)?);
    }
    Ok(())
}

async fn reconcile(namespace: Arc<Namespace>, cx: Context<Namespace>) -> Result<Action, Error> {
    let namespace = namespace.name_any();
    if cx.is_in_scope::<Account>(&namespace) && cx.get::<Account>((&namespace, "default")).await?.is_none() {
        let account = json!({"metadata": {"namespace": namespace, "name": "default"}});
        unless_terminating(cx.create(Manifest::<ServiceAccount>::partial(account)).await)?;
    }
    Ok(Action::done())
}
