//! Keeps the right number of pods for each ReplicaSet.

mod claim;
mod member;
mod pending;
mod plan;
mod scale;

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::{ReplicaSet, ReplicaSetStatus};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::api::Patch;
use kube::core::PartialObjectMeta;
use kube::{Api, Client, ResourceExt};
use kube_lookout::informer::{Index, SyncError};
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Action, Controller, Informer, Object, ObjectKey, Query, Scope};
use parking_lot::Mutex;
use serde_json::json;

use self::claim::{Claims, selector_of};
use self::member::Member;
use self::pending::{OVERDUE, Pending};
use self::plan::{BURST, Scaling};
use self::scale::Scaler;
use crate::registry::Environment;
use crate::write::{patch_params, unless_outdated};

struct ReplicaSets {
    client: Client,
    sets: Informer<ReplicaSet>,
    pods: Informer<Pod>,
    pods_by_controller: Index<Pod, String>,
    /// By the ReplicaSet's UID.
    pending: Mutex<HashMap<String, Arc<Mutex<Pending>>>>,
}

pub(crate) async fn run(Environment { client, informers, stop }: Environment) -> Result<(), SyncError> {
    let (sets, pods) = (informers.get(Scope::all_namespaces()), informers.get(Scope::all_namespaces()));
    let pods_by_controller = pods.index(|pod: PartialObjectMeta<Pod>| controller_uid(pod.owner_references()));
    let this = Arc::new(ReplicaSets { client, sets, pods, pods_by_controller, pending: Mutex::default() });
    let [reconciler, on_pod, on_set] = [(); 3].map(|()| this.clone());
    Controller::new("replicaset", &this.sets, move |set| reconciler.clone().reconcile(set))
        .watches(&this.pods, move |pod| on_pod.observe_pod(pod))
        .watches(&this.sets, move |set| {
            on_set.forget_if_gone(set.namespace(), set.name(), set.uid());
            None
        })
        .run(stop.cancelled())
        .await
}

impl ReplicaSets {
    async fn reconcile(self: Arc<Self>, set: Arc<ReplicaSet>) -> anyhow::Result<Action> {
        let (namespace, uid) = (set.namespace().unwrap_or_default(), set.uid().unwrap_or_default());
        let pending = self.pending.lock().entry(uid.clone()).or_default().clone();
        self.forget_if_gone(&namespace, &set.name_any(), &uid);
        let api = Api::namespaced(self.client.clone(), &namespace);
        let scaler = Scaler { set: &set, api: &api, pending: &pending };

        // The pods are read after this, so they include every write that is no longer pending.
        pending.lock().catch_up(|name| self.pods.get(&namespace, name).ok().flatten());
        scaler.settle_overdue().await?;
        let (is_cache_behind, names_in_doubt) = {
            let pending = pending.lock();
            (pending.is_cache_behind(), pending.names_in_doubt())
        };
        let (mut members, claims) = self.read_pods(&set)?;

        let scaling = if set.metadata.deletion_timestamp.is_some() || is_cache_behind {
            Scaling::NotTried
        } else if claims.is_empty() {
            self.scale(&scaler, &mut members, names_in_doubt).await?
        } else {
            // Each claim changes a pod, which brings another pass with the right count.
            claims.settle(&set, &self.client).await?;
            return Ok(Action::requeue_after(OVERDUE));
        };

        let (status, available_in) = plan::status(&set, &members, &scaling, Timestamp::now());
        self.write_status(&set, &status).await?;
        if let Scaling::Failed { message, .. } = scaling {
            anyhow::bail!(message);
        }
        let overdue_in = pending.lock().is_cache_behind().then_some(OVERDUE);
        Ok(available_in.into_iter().chain(overdue_in).min().map_or(Action::done(), Action::requeue_after))
    }

    fn read_pods(&self, set: &ReplicaSet) -> anyhow::Result<(Vec<Member>, Claims)> {
        let (uid, spec) = (set.uid().unwrap_or_default(), set.spec.clone());
        let selector = LabelSelector::try_from(&spec.selector)?;
        let template_labels = spec.template.and_then(|template| template.metadata?.labels).unwrap_or_default();

        // One query finds both members and orphans, so a pod that is being adopted cannot fall between two.
        let (mut members, mut claims) = (Vec::new(), Claims::default());
        for pod in self.pods.list(&Query::namespace(set.namespace().unwrap_or_default()).labels(selector.clone()))? {
            match pod.controller().map(|owner| owner.uid == uid) {
                Some(true) => members.extend(Member::read(&pod, &template_labels)?),
                None => claims.orphans.extend(Member::read(&pod, &template_labels)?.map(|_| pod)),
                Some(false) => {}
            }
        }
        for pod in self.pods_by_controller.get(uid)? {
            if !selector.matches(&pod.labels()) && Some(pod.namespace()) == set.metadata.namespace.as_deref() {
                claims.strays.extend(Member::read(&pod, &template_labels)?.map(|_| pod));
            }
        }
        Ok((members, claims))
    }

    async fn scale(
        &self,
        scaler: &Scaler<'_>,
        members: &mut [Member],
        names_in_doubt: Vec<String>,
    ) -> anyhow::Result<Scaling> {
        let (set, wanted) = (scaler.set, plan::wanted(scaler.set));
        if members.len() > wanted {
            plan::sort_for_deletion(members, &self.crowding(set)?, Timestamp::now());
            return Ok(scaler.delete(&members[..BURST.min(members.len() - wanted)]).await);
        }
        let mut random = fastrand::Rng::new();
        let mut taken: HashSet<String> = members.iter().map(|pod| pod.name.clone()).collect();
        let names = names_in_doubt.into_iter().chain(std::iter::repeat_with(|| plan::new_pod_name(set, &mut random)));
        let names: Vec<_> =
            names.filter(|name| taken.insert(name.clone())).take(BURST.min(wanted - members.len())).collect();
        Ok(scaler.create(&names).await)
    }

    /// Counts by node the active pods of all the ReplicaSets that have the same controller as this one.
    fn crowding(&self, set: &ReplicaSet) -> anyhow::Result<HashMap<String, usize>> {
        let mut by_node = HashMap::default();
        let Some(parent) = controller_uid(set.owner_references()) else { return Ok(by_node) };
        let neighbours = self.sets.list(&Query::namespace(set.namespace().unwrap_or_default()))?;
        for sibling in neighbours.iter().filter(|other| other.controller().is_some_and(|owner| owner.uid == parent)) {
            for pod in self.pods_by_controller.get(sibling.uid())? {
                if let Some(node) = Member::read(&pod, &Default::default())?.and_then(|pod| pod.node) {
                    *by_node.entry(node).or_default() += 1;
                }
            }
        }
        Ok(by_node)
    }

    async fn write_status(&self, set: &ReplicaSet, status: &ReplicaSetStatus) -> kube::Result<()> {
        if set.status.as_ref() == Some(status) {
            return Ok(());
        }
        // Every field is named, because a merge patch keeps what it leaves out.
        let patch = json!({
            "metadata": {"resourceVersion": set.resource_version()},
            "status": {
                "replicas": status.replicas,
                "fullyLabeledReplicas": status.fully_labeled_replicas,
                "readyReplicas": status.ready_replicas,
                "availableReplicas": status.available_replicas,
                "observedGeneration": status.observed_generation,
                "conditions": status.conditions,
            },
        });
        let api = Api::<ReplicaSet>::namespaced(self.client.clone(), &set.namespace().unwrap_or_default());
        unless_outdated(api.patch_status(&set.name_any(), &patch_params(), &Patch::Merge(patch)).await)
    }

    /// Notes that the cache has held a pod, and gives the ReplicaSets that own it or could adopt it.
    fn observe_pod(&self, pod: &Object<Pod>) -> Vec<ObjectKey> {
        match pod.controller() {
            Some(owner) if owner.is_a(self.sets.resource()) => {
                self.pending.lock().get(owner.uid).inspect(|pending| pending.lock().settle_create(pod.name()));
                vec![ObjectKey::new(pod.namespace(), owner.name)]
            }
            Some(_) => Vec::new(),
            None => {
                let sets = self.sets.list(&Query::namespace(pod.namespace())).unwrap_or_default();
                let selects =
                    |set: &&Object<ReplicaSet>| selector_of(set).is_ok_and(|selector| selector.matches(&pod.labels()));
                sets.iter().filter(selects).map(Object::key).collect()
            }
        }
    }

    fn forget_if_gone(&self, namespace: &str, name: &str, uid: &str) {
        if self.sets.get(namespace, name).is_ok_and(|set| set.is_none_or(|set| set.uid() != uid)) {
            self.pending.lock().remove(uid);
        }
    }
}

fn controller_uid(owners: &[OwnerReference]) -> Option<String> {
    owners.iter().find(|owner| owner.controller == Some(true)).map(|owner| owner.uid.clone())
}
