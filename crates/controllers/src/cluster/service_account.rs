//! Keeps a ServiceAccount named `default` in every namespace. Admission refuses pods until it exists.

use std::sync::Arc;

use k8s_openapi::api::core::v1::{Namespace, ServiceAccount};
use kube::api::ObjectMeta;
use kube::{Api, Client, ResourceExt};
use kube_lookout::informer::SyncError;
use kube_lookout::{Action, Controller, Informer, ObjectKey, Scope};

use crate::registry::Environment;
use crate::write::{is_namespace_terminating, post_params, unless_outdated};

pub(crate) async fn run(Environment { client, informers, stop }: Environment) -> Result<(), SyncError> {
    let namespaces = informers.get::<Namespace>(Scope::all_namespaces());
    let defaults = Scope::all_namespaces().fields("metadata.name=default").expect("the selector is valid");
    let accounts = informers.get::<ServiceAccount>(defaults);
    let cache = accounts.clone();
    Controller::new("serviceaccount", &namespaces, move |namespace| reconcile(namespace, cache.clone(), client.clone()))
        .watches(&accounts, |account| [ObjectKey::new("", account.namespace())])
        .run(stop.cancelled())
        .await
}

async fn reconcile(
    namespace: Arc<Namespace>,
    accounts: Informer<ServiceAccount>,
    client: Client,
) -> anyhow::Result<Action> {
    let name = namespace.name_any();
    if namespace.metadata.deletion_timestamp.is_none() && accounts.get(&name, "default")?.is_none() {
        let metadata = ObjectMeta { name: Some("default".into()), ..ObjectMeta::default() };
        let account = ServiceAccount { metadata, ..ServiceAccount::default() };
        match Api::namespaced(client, &name).create(&post_params(), &account).await {
            Err(error) if is_namespace_terminating(&error) => {}
            created => unless_outdated(created)?,
        }
    }
    Ok(Action::done())
}
