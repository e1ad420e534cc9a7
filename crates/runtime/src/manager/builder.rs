use std::sync::Arc;

use super::{Caching, Manager};
use crate::admin::{Admin, Subject};
use crate::client::{Connect, ConnectError};
use crate::cluster::{Cluster, Kind, Terms};
use crate::election::{Election, ElectionError, Standing};
use crate::events::Recorder;
use crate::hash::HashMap;
use crate::listener::{ListenError, Listener};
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
///     .leader_election()
///     .admin_address(":8080")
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
    election: Option<Election>,
    admin_address: Option<String>,
    is_dry_run: bool,
}

/// Why a manager could not be built.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum BuildError {
    /// No cluster was found.
    #[error(transparent)]
    Connect(#[from] ConnectError),
    /// The settings of the election cannot work.
    #[error(transparent)]
    Election(#[from] ElectionError),
    /// The admin address cannot be used.
    #[error(transparent)]
    Listen(#[from] ListenError),
}

impl Builder {
    pub(super) fn new(name: &str) -> Self {
        Self {
            name: name.into(),
            client: None,
            informers: None,
            scope: Scope::all_namespaces(),
            caching: HashMap::default(),
            election: None,
            admin_address: None,
            is_dry_run: false,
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

    /// Acts only while it holds a Lease that has the manager's name, so that several replicas can run.
    pub fn leader_election(self) -> Self {
        self.election(Election::default())
    }

    /// Leader election with other settings, or with shards.
    pub fn election(self, election: Election) -> Self {
        Self { election: Some(election), ..self }
    }

    /// Serves [metrics, health and the inspector](crate::admin) over plain HTTP, to anyone who can connect.
    ///
    /// The address is `HOST:PORT`, or `:PORT` for every interface. A simulation binds none.
    pub fn admin_address(self, address: impl Into<String>) -> Self {
        Self { admin_address: Some(address.into()), ..self }
    }

    /// Logs each write, and has the server check it without storing it. The manager takes no Lease, writes no Event,
    /// and calls no cleanup, `on_gone` or operation, since those act outside the cluster.
    pub fn dry_run(self) -> Self {
        Self { is_dry_run: true, ..self }
    }

    /// Builds the manager, and binds its admin address. No request is made yet.
    pub async fn build(self) -> Result<Manager, BuildError> {
        let Self { name, client, informers, scope, caching, election, admin_address, is_dry_run } = self;
        let client = match client {
            Some(client) => client,
            None => Connect::default().user_agent(&name).connect().await?,
        };
        let standing =
            election.map(|election| Standing::new(election, &name, client.default_namespace())).transpose()?;
        let standing = standing.filter(|_| !is_dry_run);
        let listener = match admin_address.filter(|_| !crate::clock::is_simulated()) {
            Some(address) => Some(Listener::bind(&address).await?),
            None => None,
        };

        let informers = informers.unwrap_or_else(|| Informers::new(client.clone()));
        let recorder = Recorder::new(client.clone(), &name);
        let recorder = if is_dry_run { recorder.logging_only() } else { recorder };
        let share = standing.as_ref().and_then(|standing| standing.share.clone());
        let cluster =
            Arc::new(Cluster::new(client, informers, Terms { default_scope: scope, caching, share, is_dry_run }));
        let subject = Subject::new(name, &cluster, standing.clone(), &recorder);
        let admin = Admin::new(subject, listener.as_ref().map(Listener::address));
        Ok(Manager {
            cluster,
            recorder,
            standing,
            admin,
            listener,
            controllers: Arc::default(),
            work: Default::default(),
        })
    }
}
