//! The templates that a StatefulSet has had, as ControllerRevisions under the names that upstream would give them.

use k8s_openapi::api::apps::v1::{ControllerRevision, StatefulSet};
use kube::ResourceExt;
use kube_lookout::Object;
use kube_lookout::context::{Error, Manifest, Patch};
use kube_lookout::selector::LabelSelector;
use serde_json::{Value, json};

use super::Context;
use super::plan::Pods;
use crate::workloads::template::{Template, name_hash};

const HASH: &str = "controller.kubernetes.io/hash";
/// The hash of its template with the defaults of a newer server, so that it is still recognised after the next scaling.
const DEFAULTED: &str = "lookout/defaulted-template";
const LONGEST_STEM: usize = 223;

#[derive(Clone)]
pub(super) struct Revision {
    pub(super) name: String,
    pub(super) template: Template,
}

pub(super) struct Revisions {
    /// That of the last complete rollout.
    pub(super) current: Revision,
    /// That of the spec.
    pub(super) update: Revision,
    pub(super) collisions: i32,
    /// Oldest first.
    stored: Vec<Stored>,
}

struct Stored {
    object: Object<ControllerRevision>,
    number: i64,
    template: Template,
    defaulted: Option<String>,
}

impl Revisions {
    /// Makes the spec's template the newest revision. `None` if there is none for it, and the set is being deleted.
    pub(super) async fn settle(
        set: &StatefulSet,
        selector: &LabelSelector,
        cx: &Context,
    ) -> Result<Option<Self>, Error> {
        let mut stored =
            cx.claim(selector, |_| true).await?.into_iter().map(Stored::read).collect::<Result<Vec<_>, _>>()?;
        stored.sort_by_key(|revision| revision.number);
        let (template, status) = (Template::of(&cx.object())?, set.status.clone().unwrap_or_default());
        let named =
            |name: &Option<String>| stored.iter().find(|revision| Some(revision.object.name()) == name.as_deref());
        // A newer server may have added defaults to a spec that has not changed.
        let unchanged =
            named(&status.update_revision).filter(|_| status.observed_generation == set.metadata.generation);
        let (last, mut collisions) = (stored.last().map_or(0, |last| last.number), status.collision_count.unwrap_or(0));

        let digest = || name_hash(&json!(template), 0);
        let is_same = |revision: &&Stored| {
            revision.template == template || revision.defaulted.as_ref().is_some_and(|it| *it == digest())
        };
        let name = match unchanged.or_else(|| stored.iter().rfind(is_same)) {
            Some(found @ Stored { object, number, .. }) => {
                if !is_same(&found) {
                    cx.patch(object, Patch::Strategic(json!({"metadata": {"annotations": {DEFAULTED: digest()}}})))
                        .await?;
                }
                if *number < last {
                    cx.patch(object, Patch::Strategic(json!({"revision": last.saturating_add(1)}))).await?;
                }
                object.name().into()
            }
            None if set.metadata.deletion_timestamp.is_some() => return Ok(None),
            None => create(set, &template, last.saturating_add(1), &mut collisions, cx).await?,
        };
        let update = Revision { name, template };
        let current = named(&status.current_revision).filter(|current| current.object.name() != update.name);
        let current = current.map_or_else(
            || update.clone(),
            |it| Revision { name: it.object.name().into(), template: it.template.clone() },
        );
        Ok(Some(Self { current, update, collisions, stored }))
    }

    pub(super) async fn trim_history(&self, set: &StatefulSet, pods: &Pods, cx: &Context) -> Result<(), Error> {
        let used = || [&self.current.name, &self.update.name].into_iter().chain(pods.values().map(|pod| &pod.revision));
        let unused = self.stored.iter().rev().filter(|revision| !used().any(|name| name == revision.object.name()));
        for revision in unused.skip(set.spec.revision_history_limit.unwrap_or(10).try_into().unwrap_or(usize::MAX)) {
            cx.delete(&revision.object).await?;
        }
        Ok(())
    }
}

async fn create(
    set: &StatefulSet,
    template: &Template,
    number: i64,
    collisions: &mut i32,
    cx: &Context,
) -> Result<String, Error> {
    let mut data = json!({"spec": {"template": template}});
    data["spec"]["template"]["$patch"] = json!("replace");
    data.sort_all_objects();
    loop {
        let (stem, hash) =
            (String::from_iter(set.name_any().chars().take(LONGEST_STEM)), name_hash(&data, *collisions));
        let name = format!("{stem}-{hash}");
        let Some(other) = cx.get::<ControllerRevision>(&name).await? else {
            let labelled = template.clone().with_label(HASH, Some(&hash));
            let metadata = json!({"name": name, "labels": labelled.labels(), "annotations": set.metadata.annotations});
            let revision = json!({"metadata": metadata, "data": data, "revision": number});
            return cx.create_child(Manifest::<ControllerRevision>::partial(revision)).await.map(|_| name);
        };
        // That of a deleted namesake is about to go, and this one is then made in its place.
        if template_in(other.data.0.clone()) == *template || *collisions == i32::MAX {
            return Ok(name);
        }
        *collisions += 1;
    }
}

impl Stored {
    fn read(object: Object<ControllerRevision>) -> Result<Self, Error> {
        let ControllerRevision { metadata, data, revision } = object.view()?;
        let defaulted = metadata.annotations.and_then(|mut all| all.remove(DEFAULTED));
        Ok(Self { number: revision.unwrap_or(0), template: template_in(data.0), defaulted, object })
    }
}

fn template_in(mut data: Value) -> Template {
    let mut template = data.pointer_mut("/spec/template").map(Value::take).unwrap_or_default();
    template.as_object_mut().map(|members| members.remove("$patch"));
    Template::new(template)
}
