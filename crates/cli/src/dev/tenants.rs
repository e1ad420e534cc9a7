//! Tenants: API servers of their own, whose pods the syncer runs in the main cluster.

use std::path::Path;

use anyhow::Context;
use k8s_openapi::api::core::v1::{Namespace, Secret};
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use kube_lookout::{Informers, Manager, Scope};
use kube_lookout_controllers::Selection;
use kube_lookout_controllers::syncer::VirtualCluster;
use kube_lookout_testkit::{Builder, ControlPlane};
use serde_json::json;

use super::{Deferred, READY_DEADLINE, Services};
use crate::output;

/// The main cluster places their pods, and only it has metrics.
const CONTROLLERS: &str = "*,-hpa,cronjob,replicationcontroller,clusterrole-aggregation";
const SECRET: &str = "admin-kubeconfig";

pub(super) fn start(builder: &Builder, dir: Option<&Path>, count: u8) -> anyhow::Result<Vec<ControlPlane>> {
    let start_one = |number: u8| {
        let builder = builder.clone().service_account_admission(true);
        let builder = dir.iter().fold(builder, |builder, dir| builder.directory(dir.join(name(number.into()))));
        builder.start().with_context(|| format!("cannot start {}", name(number.into())))
    };
    (1..=count).map(start_one).collect()
}

fn name(number: usize) -> String {
    format!("tenant-{number}")
}

/// Returns once the syncer serves each.
pub(super) async fn attach<'a>(
    tenants: &'a [ControlPlane],
    services: &mut Services,
    deferred: &mut Deferred<'a>,
) -> anyhow::Result<()> {
    for (number, tenant) in (1..).zip(tenants) {
        let client = tenant.client().await?;
        let informers = Informers::new(client.clone());
        let manager = Manager::builder("lookout").client(client).informers(informers.clone()).build().await?;
        let config = kube_lookout_controllers::Config::default().root_ca(tenant.root_ca());
        CONTROLLERS.parse::<Selection>()?.add_to(&manager, &config)?;
        let stopped = services.stop.clone().cancelled_owned();
        services.tasks.spawn(async move { Ok(manager.run_until(stopped).await.inspect(|()| informers.stop())?) });

        let name = name(number);
        let copy = format!("{name}-default");
        let host = services.client.clone();
        let step =
            async move || register(&name, tenant, &host).await.with_context(|| format!("cannot register {name}"));
        if deferred.attempt(step).await?.is_some() {
            let namespaces = services.informers.get::<Namespace>(Scope::all_namespaces());
            namespaces.wait_until(move |namespace| namespace.name() == copy, READY_DEADLINE).await?;
        }
    }
    Ok(())
}

/// Its namespaces are then called `tenant-1-default` and so on.
async fn register(name: &str, tenant: &ControlPlane, client: &kube::Client) -> anyhow::Result<()> {
    let params = PatchParams::apply("lookout-dev").force();
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    let namespace = Api::<Namespace>::all(client.clone()).patch(name, &params, &Patch::Apply(namespace)).await?;
    let kubeconfig = tokio::fs::read_to_string(tenant.kubeconfig()).await?;
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": {SECRET: kubeconfig}});
    Api::<Secret>::namespaced(client.clone(), &namespace.name_any())
        .patch(SECRET, &params, &Patch::Apply(secret))
        .await?;
    let cluster = json!({
        "apiVersion": "tenancy.x-k8s.io/v1alpha1",
        "kind": "VirtualCluster",
        "metadata": {"name": name},
        "spec": {"clusterVersionName": "lookout-dev"},
        "status": {"phase": "Running", "clusterNamespace": name},
    });
    Api::<VirtualCluster>::namespaced(client.clone(), "default").patch(name, &params, &Patch::Apply(cluster)).await?;
    Ok(())
}

pub(super) fn instructions(tenants: &[ControlPlane]) -> anyhow::Result<String> {
    let line = |(number, tenant): (usize, &ControlPlane)| {
        Ok(format!("{}: kubectl --kubeconfig={}\n", name(number), output::quoted(&tenant.export_kubeconfig()?)))
    };
    (1..).zip(tenants).map(line).collect()
}
