//! A Deployment's ReplicaSets, and every write to them.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::apps::v1::{Deployment, ReplicaSet, ReplicaSetStatus};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::Object;
use kube_lookout::context::{Error, Manifest, Patch, Target};
use kube_lookout::events::Event;
use kube_lookout::selector::LabelSelector;
use serde::Deserialize;
use serde_json::json;

use super::Context;
use super::sizes::{self, Goal};
use crate::workloads::template::{Template, name_hash};

const HASH: &str = "pod-template-hash";
const REVISION: &str = "deployment.kubernetes.io/revision";
const HISTORY: &str = "deployment.kubernetes.io/revision-history";
const DESIRED: &str = "deployment.kubernetes.io/desired-replicas";
const MOST: &str = "deployment.kubernetes.io/max-replicas";
/// On a set whose template an admission webhook changed: a hash of the template that was sent, and of the stored one.
const ADMITTED: &str = "lookout/admitted-template";
const NOT_INHERITED: [&str; 6] =
    [REVISION, HISTORY, DESIRED, MOST, ADMITTED, "kubectl.kubernetes.io/last-applied-configuration"];
const LONGEST_HISTORY: usize = 2000;
const LONGEST_NAME: usize = 253;

type Annotations = BTreeMap<String, String>;

pub(super) struct Family<'a> {
    /// Oldest first.
    pub(super) sets: Vec<Set>,
    deployment: &'a Arc<Deployment>,
    template: Template,
    goal: &'a Goal,
    cx: &'a Context,
}

pub(super) struct Set {
    pub(super) object: Object<ReplicaSet>,
    /// It is the oldest that has the Deployment's template.
    pub(super) is_new: bool,
    pub(super) replicas: i64,
    pub(super) status: ReplicaSetStatus,
    metadata: Metadata,
    min_ready_seconds: i32,
    images: Vec<String>,
    /// What [`ADMITTED`] is to be, if it is the new set although its template differs.
    admitted: Option<String>,
}

impl<'a> Family<'a> {
    /// Templates are compared, and not their hashes, so a set that upstream made is found under upstream's name.
    pub(super) async fn claim(
        deployment: &'a Arc<Deployment>,
        goal: &'a Goal,
        cx: &'a Context,
    ) -> anyhow::Result<Self> {
        let objects = cx.claim(&LabelSelector::try_from(&deployment.spec.selector)?, |_| true).await?;
        let mut sets = objects.into_iter().map(Set::read).collect::<Result<Vec<_>, _>>()?;
        sets.sort_by_key(|set| (set.metadata.creation_timestamp.clone(), set.revision()));
        let template = Template::of(&cx.object())?.with_label(HASH, None);
        // Most old revisions differ in an image, which is far cheaper to read than a template.
        let containers = deployment.spec.template.spec.iter().flat_map(|spec| &spec.containers);
        let images = Vec::from_iter(containers.map(|container| container.image.as_deref().unwrap_or_default()));
        for set in sets.iter_mut().filter(|set| set.images == images) {
            set.is_new = Template::of(&set.object)?.with_label(HASH, None) == template;
            if set.is_new {
                break;
            }
        }
        let mut this = Self { sets, deployment, template, goal, cx };
        if !this.sets.iter().any(|set| set.is_new) {
            this.recognise_admitted()?;
        }
        Ok(this)
    }

    /// A set that has the next name, and has never been edited, was made from this template whatever it now has.
    fn recognise_admitted(&mut self) -> Result<(), Error> {
        let (next, _) = self.next_name();
        for set in &mut self.sets {
            let is_as_created = set.object.name() == next && set.object.generation() == 1;
            if is_as_created || set.annotation(ADMITTED).is_some() {
                let hash = name_hash(&(set.object.name(), &self.template, Template::of(&set.object)?), 0);
                if is_as_created || set.annotation(ADMITTED) == Some(&hash) {
                    set.is_new = true;
                    set.admitted = Some(hash);
                    break;
                }
            }
        }
        Ok(())
    }

    /// The name of a set for the template, and the hash in it.
    fn next_name(&self) -> (String, String) {
        let collisions = self.deployment.status.as_ref().and_then(|status| status.collision_count);
        let hash = name_hash(&self.template, collisions.unwrap_or(0));
        let stem: String = self.deployment.name_any().chars().take(LONGEST_NAME - 1 - hash.len()).collect();
        (format!("{stem}-{hash}"), hash)
    }

    /// False if the set that has the name is the Deployment's own and has only just been made, as by a create that landed late.
    pub(super) async fn is_next_name_taken(&self) -> Result<bool, Error> {
        let (own, (name, _)) = (self.cx.object(), self.next_name());
        let holder = self.cx.fetch(Target::<ReplicaSet>::named(own.namespace(), &name)).await?;
        Ok(holder.is_some_and(|holder| {
            holder.is_deleting()
                || holder.controller().is_none_or(|controller| controller.uid != own.uid())
                || self.sets.iter().any(|set| set.object.uid() == holder.uid())
        }))
    }

    pub(super) fn sizes(&self) -> Vec<sizes::Set> {
        let size = |set: &Set| sizes::Set {
            is_new: set.is_new,
            replicas: set.replicas,
            actual: set.status.replicas.into(),
            available: set.status.available_replicas.unwrap_or(0).into(),
            scaled_for: (set.number(DESIRED), set.number(MOST)),
        };
        self.sets.iter().map(size).collect()
    }

    pub(super) async fn create(&mut self, replicas: i64) -> Result<(), Error> {
        let spec = &self.deployment.spec;
        let (name, hash) = self.next_name();
        let template = self.template.clone().with_label(HASH, Some(&hash));
        let mut selector = spec.selector.clone();
        selector.match_labels.get_or_insert_default().insert(HASH.into(), hash);
        let annotations: Annotations = self.as_newest(None).into_iter().chain(self.goal_annotations()).collect();
        let set = json!({
            "metadata": {"name": name, "labels": template.labels(), "annotations": annotations},
            "spec": {"replicas": replicas, "minReadySeconds": spec.min_ready_seconds, "selector": selector, "template": template},
        });
        self.cx.create_child(Manifest::<PartialObjectMeta<ReplicaSet>>::partial(set)).await?;
        self.record_scaling(&name, 0, replicas);
        for object in self.cx.children().await?.into_iter().filter(|object| object.name() == name) {
            self.sets.push(Set { is_new: true, ..Set::read(object)? });
        }
        Ok(())
    }

    /// Gives each set its size, and the new one what it inherits. Any beyond the sizes keeps its own.
    pub(super) async fn resize(&mut self, sizes: &[i64], is_rescaling: bool) -> Result<(), Error> {
        for place in 0..self.sets.len() {
            let set = &self.sets[place];
            let replicas = sizes.get(place).copied().unwrap_or(set.replicas);
            let mut annotations = if set.is_new { self.as_newest(Some(set)) } else { Annotations::new() };
            let revision = annotations.get(REVISION).cloned();
            if replicas != set.replicas || is_rescaling && replicas > 0 {
                annotations.extend(self.goal_annotations());
            }
            annotations.extend(set.admitted.clone().map(|hash| (ADMITTED.into(), hash)));
            annotations.retain(|key, value| set.annotation(key) != Some(value));
            let min_ready =
                if set.is_new { self.deployment.spec.min_ready_seconds.unwrap_or(0) } else { set.min_ready_seconds };

            if !annotations.is_empty() || (replicas, min_ready) != (set.replicas, set.min_ready_seconds) {
                let patch = json!({"metadata": {"annotations": annotations}, "spec": {"replicas": replicas, "minReadySeconds": min_ready}});
                self.cx.patch(Target::from(&set.object), Patch::Merge(patch)).await?;
                self.record_scaling(set.object.name(), set.replicas, replicas);
                self.sets[place].replicas = replicas;
            }
            if let Some(revision) =
                revision.filter(|revision| self.deployment.annotations().get(REVISION) != Some(revision))
            {
                // By any other way, a change of annotations counts as a new generation.
                let patch = Patch::Merge(json!({"metadata": {"annotations": {REVISION: revision}}}));
                self.cx.patch(self.deployment, patch).subresource("status").await?;
            }
        }
        Ok(())
    }

    pub(super) async fn trim_history(&self) -> Result<(), Error> {
        let limit =
            self.deployment.spec.revision_history_limit.map_or(usize::MAX, |limit| limit.try_into().unwrap_or(0));
        let mut old: Vec<_> = self.sets.iter().filter(|set| !set.is_new && !set.object.is_deleting()).collect();
        old.sort_by_key(|set| set.revision());
        for set in old[..old.len().saturating_sub(limit)].iter().filter(|set| set.is_idle()) {
            self.cx.delete(&set.object).if_unchanged().await?;
        }
        Ok(())
    }

    /// The annotations of the set that has the template. One that is rolled back to gets a new revision.
    fn as_newest(&self, set: Option<&Set>) -> Annotations {
        let mut annotations = self.deployment.annotations().clone();
        annotations.retain(|key, _| !NOT_INHERITED.contains(&&**key));
        let next = self.sets.iter().filter(|set| !set.is_new).map(Set::revision).max().unwrap_or(0).saturating_add(1);
        let own = set.map_or(0, Set::revision);
        annotations.insert(REVISION.into(), own.max(next).to_string());
        if (1..next).contains(&own) {
            let earlier = set.and_then(|set| set.annotation(HISTORY));
            let mut history = earlier.map_or_else(|| own.to_string(), |earlier| format!("{earlier},{own}"));
            while let Some((_, rest)) = history.split_once(',').filter(|_| history.len() > LONGEST_HISTORY) {
                history = rest.into();
            }
            annotations.insert(HISTORY.into(), history);
        }
        annotations
    }

    fn goal_annotations(&self) -> [(String, String); 2] {
        [(DESIRED, self.goal.replicas), (MOST, self.goal.most)].map(|(key, count)| (key.into(), count.to_string()))
    }

    fn record_scaling(&self, name: &str, from: i64, to: i64) {
        if from != to {
            self.cx.record(Event::normal("ScalingReplicaSet", format!("Scaled {name} from {from} to {to}")));
        }
    }
}

impl Set {
    fn read(object: Object<ReplicaSet>) -> Result<Self, Error> {
        let View { metadata, spec: Spec { replicas, min_ready_seconds, template }, status } = object.view()?;
        let images = template.spec.containers.into_iter().map(|container| container.image).collect();
        Ok(Self { object, is_new: false, replicas, status, metadata, min_ready_seconds, images, admitted: None })
    }

    /// It has no pods, wants none, and its own controller knows that.
    pub(super) fn is_idle(&self) -> bool {
        let is_observed = self.status.observed_generation >= Some(self.object.generation());
        self.replicas == 0 && self.status.replicas == 0 && is_observed
    }

    fn revision(&self) -> i64 {
        self.number(REVISION).unwrap_or(0)
    }

    fn number(&self, annotation: &str) -> Option<i64> {
        self.annotation(annotation)?.parse().ok()
    }

    fn annotation(&self, key: &str) -> Option<&String> {
        self.metadata.annotations.get(key)
    }
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct View {
    metadata: Metadata,
    spec: Spec,
    status: ReplicaSetStatus,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    creation_timestamp: Option<Time>,
    annotations: Annotations,
}

#[derive(Deserialize, Default)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    replicas: i64,
    min_ready_seconds: i32,
    template: PodTemplate,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct PodTemplate {
    spec: PodSpec,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Deserialize, Default)]
#[serde(default)]
struct Container {
    image: String,
}
