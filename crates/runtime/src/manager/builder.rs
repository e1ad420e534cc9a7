use std::sync::Arc;

use foldhash::HashMap;

use super::{Caching, Manager};
use crate::client::{Connect, ConnectError};
use crate::cluster::{Cluster, Kind};
use crate::events::Recorder;
use crate::{Informers, ResourceType, Scope};

/// The settings of a [`Manager`].
///
/// ```no_run
/// # use k8s_openapi::api::core::v1::{Node, Pod, Secret};
/// # use kube_lookout::{Manager, Scope, manager::Caching};
/// # async fn example() -> anyhow::Result<()> {
/// let manager = Manager::builder("shop-operator")
///     .scope(Scope::namespaces(["shop"]))
///     .cache::<Pod>(Scope::namespaces(["shop"]).labels("app=web")?)
///     .cache::<Secret>(Caching::never())
///     .build()
///     .await?;
/// # Ok(()) }
/// ```
#[must_use]
pub struct Builder {
    name: String,
    client: Option<kube::Client>,
    informers: Option<Informers>,
    scope: Scope,
    caching: HashMap<ResourceType, Caching>,
}

impl Builder {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            client: None,
            informers: None,
            scope: Scope::all_namespaces(),
            caching: HashMap::default(),
        }
    }

    /// Uses this client, instead of one from a default [`Connect`].
    pub fn client(self, client: kube::Client) -> Self {
        Self { client: Some(client), ..self }
    }

    /// Takes its informers from this factory, and so shares watches with the factory's other users.
    pub fn informers(self, informers: Informers) -> Self {
        Self { informers: Some(informers), ..self }
    }

    /// The scope of every kind that is given none of its own. The default is the whole cluster.
    pub fn scope(self, scope: Scope) -> Self {
        Self { scope, ..self }
    }

    /// How one kind is cached.
    pub fn cache<T: Kind>(mut self, caching: impl Into<Caching>) -> Self {
        self.caching.insert(ResourceType::of::<T>(), caching.into());
        self
    }

    /// Builds the manager. No request is made yet.
    pub async fn build(self) -> Result<Manager, ConnectError> {
        let client = match self.client {
            Some(client) => client,
            None => Connect::default().user_agent(&self.name).connect().await?,
        };
        let informers = self.informers.unwrap_or_else(|| Informers::new(client.clone()));
        let recorder = Recorder::new(client.clone(), &self.name);
        let cluster = Arc::new(Cluster::new(client, informers, self.scope, self.caching));
        Ok(Manager { cluster, recorder, runnables: Default::default() })
    }
}
