//! `lookout manifests`

mod network;
mod rights;
mod workload;

use std::num::NonZeroUsize;

use kube_lookout_controllers::{Config, Registration, Selection};
use serde_json::{Value, json};

use crate::config::ConfigFile;
use crate::{output, usage};

#[derive(clap::Args, Clone)]
pub(crate) struct Manifests {
    /// The controllers to run, separated by commas: `*` is the defaults, and `-NAME` removes one
    #[arg(long, value_name = "LIST", default_value = "*", allow_hyphen_values = true)]
    controllers: Selection,
    #[command(flatten)]
    config: ConfigFile,
    /// An image that has `lookout` on its PATH
    #[arg(long, default_value = concat!("lookout:", env!("CARGO_PKG_VERSION")), value_parser = image)]
    image: String,
    /// The namespace of the Deployment and of its Leases
    #[arg(long, short, value_name = "NS", default_value = "kube-system", value_parser = usage::label)]
    namespace: String,
    /// The name of the objects and of the Lease, to tell two installations apart
    #[arg(long, default_value = "lookout", value_parser = usage::label)]
    name: String,
    /// How many replicas to run
    #[arg(long, value_name = "N", default_value_t = 2)]
    replicas: u8,
    /// Split namespaces into this many shards, and spread those over the replicas
    #[arg(long, value_name = "N", value_parser = usage::shards)]
    shards: Option<NonZeroUsize>,
    /// Print only the CustomResourceDefinitions
    #[arg(long)]
    crds_only: bool,
}

impl Manifests {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        usage::require_some(&self.controllers);
        let config = self.config.read().await?;
        let mut objects: Vec<_> = self.controllers.definitions().iter().map(|it| json!(it)).collect();
        if !self.crds_only {
            // Deleting the manifests must not try to delete one of the cluster's own.
            let is_built_in = ["default", "kube-system", "kube-public", "kube-node-lease"].contains(&&*self.namespace);
            objects.extend(
                (!is_built_in)
                    .then(|| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": self.namespace}})),
            );
            objects.extend(self.installations(&config)?);
        } else if objects.is_empty() {
            tracing::info!("these controllers have no custom resources");
        }
        output::print(String::from_iter(
            objects.iter().map(|object| format!("---\n{}", crate::yaml::to_string(object))),
        ))
        .await
    }

    /// Those that act on their machine's network run apart, without the rights of the others.
    fn installations(&self, config: &Config) -> anyhow::Result<Vec<Value>> {
        let mut central = self.clone();
        for name in network::ON_THE_EDGE.into_iter().chain(["vip"]) {
            central.controllers = central.controllers.without(Registration::named(name)?);
        }
        let mut deployed = Vec::from_iter(Some(central).filter(|it| it.controllers.controllers().next().is_some()));
        let edge = Vec::from_iter(network::ON_THE_EDGE.into_iter().filter(|name| self.controllers.includes(name)));
        if !edge.is_empty() {
            tracing::warn!(
                "the pod of {} waits for one node with the label {}=true",
                edge.join(" and "),
                network::EDGE_LABEL
            );
            let (controllers, name) = (edge.join(",").parse()?, format!("{}-edge", self.name));
            deployed.push(Self { controllers, name, replicas: 1, shards: None, ..self.clone() });
        }
        let mut objects = Vec::new();
        for one in &deployed {
            objects.extend(rights::of_controllers(one, config).into_iter().chain(rights::of_election(one)));
            objects.extend(workload::deployment(one, config)?.into_iter().chain(network::dns_service(one, config)));
        }
        if self.controllers.includes("vip") {
            let local = Self { controllers: "vip".parse()?, name: format!("{}-vip", self.name), ..self.clone() };
            objects.extend(rights::of_controllers(&local, config).into_iter().chain(network::vip(&local, config)?));
        }
        Ok(objects)
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": "lookout", "app.kubernetes.io/instance": self.name})
    }

    fn metadata(&self, namespace: Option<&str>, name: &str) -> Value {
        let mut metadata = json!({"name": name, "labels": self.labels()});
        namespace.inspect(|namespace| metadata["namespace"] = json!(namespace));
        metadata
    }
}

fn image(text: &str) -> Result<String, &'static str> {
    let is_reference = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-/:@[]".contains(c));
    is_reference.then(|| text.into()).ok_or("expected a reference such as registry.example/lookout:1.2")
}
