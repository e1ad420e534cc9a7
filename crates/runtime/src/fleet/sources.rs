//! Keeps a fleet in step with objects of the manager's own cluster.

use std::collections::HashMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use parking_lot::Mutex;

use super::{ClusterProfile, Fleet};
use crate::client::{Connect, ConnectError};
use crate::cluster::{Error, Kind};
use crate::controller::ReconcileError;
use crate::events::Event;
use crate::selector::LabelSelector;
use crate::{Action, Context, Controller, Manager, Object, ObjectKey};

type BoxError = Box<dyn std::error::Error + Send + Sync>;

/// The cluster that an object stands for. See [`Fleet::follow`].
#[derive(Clone, PartialEq)]
pub struct Enrolment {
    name: String,
    kubeconfig: Vec<u8>,
}

struct Roll {
    fleet: Fleet,
    enrolled: Mutex<HashMap<ObjectKey, Enrolment>>,
}

impl Enrolment {
    /// The name must be one that no other object gives. The kubeconfig is [not trusted](Connect::untrusted).
    pub fn new(name: impl Into<String>, kubeconfig: impl Into<Vec<u8>>) -> Self {
        Self { name: name.into(), kubeconfig: kubeconfig.into() }
    }
}

impl Fleet {
    /// Has a cluster, named `NAMESPACE/NAME`, for each Secret that a selector matches and that has a kubeconfig under `key`.
    /// Only the metadata of Secrets is cached.
    pub fn follow_secrets(&self, manager: &Manager, selector: LabelSelector, key: &str) {
        let terms = Arc::new((selector, key.to_owned()));
        self.follow(manager, "fleet-secrets", move |secret: Arc<PartialObjectMeta<Secret>>, cx| {
            let terms = terms.clone();
            async move {
                let (name, is_member) = (cx.object().key(), terms.0.matches(secret.labels()));
                let kubeconfig = if is_member { kubeconfig_in(&name, &terms.1, &cx).await? } else { None };
                Ok::<_, Error>(kubeconfig.map(|kubeconfig| Enrolment::new(name.to_string(), kubeconfig)))
            }
        });
    }

    /// Has a cluster, named `NAMESPACE/NAME`, for each ClusterProfile that has a Secret `NAME-kubeconfig` beside it, with a
    /// kubeconfig under `value`.
    pub fn follow_cluster_profiles(&self, manager: &Manager) {
        self.follow(manager, "fleet-profiles", async |_: Arc<ClusterProfile>, cx: Context<ClusterProfile>| {
            let name = cx.object().key();
            let secret = ObjectKey::new(name.namespace(), &format!("{}-kubeconfig", name.name()));
            Ok::<_, Error>(kubeconfig_in(&secret, "value", &cx).await?.map(|it| Enrolment::new(name.to_string(), it)))
        });
    }

    /// Has a cluster for each object of a kind that `describe` gives one for. That is a reconciler on every replica: it runs
    /// again when anything that it has read changes. While it fails, the cluster stays as it is.
    ///
    /// A kubeconfig that cannot be used raises the Warning `InvalidKubeconfig`, and its cluster leaves.
    pub fn follow<T: Kind, E: ReconcileError, F>(
        &self,
        manager: &Manager,
        name: &str,
        describe: impl Fn(Arc<T>, Context<T>) -> F + Send + Sync + 'static,
    ) where
        F: Future<Output = Result<Option<Enrolment>, E>> + Send + 'static,
    {
        self.0.decoded.get_or_init(|| manager.cluster.informers.decoded());
        let roll = Arc::new(Roll { fleet: self.clone(), enrolled: Mutex::default() });
        let same_roll = roll.clone();
        let reconcile = move |object, cx: Context<T>| {
            let (roll, described) = (roll.clone(), describe(object, cx.clone()));
            async move {
                let described = described.await.map_err(Into::<BoxError>::into)?;
                if let Err(error) = roll.enrol(cx.object().key(), described).await {
                    cx.record(Event::warning("InvalidKubeconfig", error.to_string()));
                }
                Ok::<_, BoxError>(Action::done())
            }
        };
        let gone = move |object: Object<T>, _| {
            same_roll.strike(&object.key());
            std::future::ready(Ok(()))
        };
        manager.add(Controller::new(name, reconcile).on_gone(gone).including_deleting().on_every_replica());
    }
}

impl Roll {
    async fn enrol(&self, key: ObjectKey, wanted: Option<Enrolment>) -> Result<(), ConnectError> {
        let earlier = self.enrolled.lock().get(&key).cloned();
        if earlier == wanted {
            return Ok(());
        }
        if earlier.map(|it| it.name) != wanted.as_ref().map(|it| it.name.clone()) {
            self.strike(&key);
        }
        let Some(wanted) = wanted else { return Ok(()) };
        let connected = Connect::default().untrusted(wanted.kubeconfig.clone()).connect().await;
        self.fleet.insert(&wanted.name, connected.inspect_err(|_| self.strike(&key))?);
        self.enrolled.lock().insert(key, wanted);
        Ok(())
    }

    fn strike(&self, key: &ObjectKey) {
        let enrolment = self.enrolled.lock().remove(key);
        enrolment.inspect(|it| self.fleet.remove(&it.name));
    }
}

/// The metadata tells of each change, so no other Secret's data is kept in memory.
async fn kubeconfig_in<T>(secret: &ObjectKey, key: &str, cx: &Context<T>) -> Result<Option<Vec<u8>>, Error> {
    cx.get::<PartialObjectMeta<Secret>>(secret).await?;
    Ok(cx.live().get::<Secret>(secret).await?.and_then(|secret| Some(secret.data.as_ref()?.get(key)?.0.clone())))
}
