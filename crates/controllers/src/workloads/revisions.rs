//! The templates that a StatefulSet or a DaemonSet has had, as ControllerRevisions. A StatefulSet's have upstream's names.

use std::collections::BTreeSet;

use k8s_openapi::api::apps::v1::ControllerRevision;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Error, Kind, Manifest, Patch};
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Context, Object};
use serde_json::{Value, json};

use super::template::{Template, name_hash};

/// The hash of its template with the defaults of a newer server, so that it is still recognised after the next scaling.
const DEFAULTED: &str = "lookout/defaulted-template";
const LONGEST_STEM: usize = 223;

#[derive(Clone)]
pub(super) struct Revision {
    pub(super) name: String,
    pub(super) hash: String,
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

/// What the owner's kind and status say of its revisions.
pub(super) struct Known<'a> {
    /// The label of a revision that has its hash.
    pub(super) hash_label: &'static str,
    /// The name of the revision of the last complete rollout.
    pub(super) current: Option<&'a str>,
    /// The name of the revision of the spec, if that has not changed since the status was written.
    pub(super) unchanged: Option<&'a str>,
    pub(super) collisions: i32,
}

struct Stored {
    object: Object<ControllerRevision>,
    number: i64,
    hash: String,
    template: Template,
    defaulted: Option<String>,
}

impl Revisions {
    /// Makes the spec's template the newest revision. `None` if there is none for it, and the set is being deleted.
    pub(super) async fn settle<T: Kind, S>(
        selector: &LabelSelector,
        known: Known<'_>,
        cx: &Context<T, S>,
    ) -> Result<Option<Self>, Error> {
        let claimed = cx.claim(selector, |_| true).await?;
        let mut stored =
            claimed.into_iter().map(|it| Stored::read(it, known.hash_label)).collect::<Result<Vec<_>, _>>()?;
        stored.sort_by_key(|revision| revision.number);
        let template = Template::of(&cx.object())?;
        let named = |name: Option<&str>| stored.iter().find(|revision| Some(revision.object.name()) == name);
        // A newer server may have added defaults to a spec that has not changed.
        let unchanged = named(known.unchanged);
        let last = stored.last().map_or(0, |last| last.number);
        let mut collisions = known.collisions;

        let digest = || name_hash(&json!(template), 0);
        let is_same = |revision: &&Stored| {
            revision.template == template || revision.defaulted.as_ref().is_some_and(|it| *it == digest())
        };
        let (name, hash) = match unchanged.or_else(|| stored.iter().rfind(is_same)) {
            Some(found @ Stored { object, number, hash, .. }) => {
                if !is_same(&found) {
                    cx.patch(object, Patch::Strategic(json!({"metadata": {"annotations": {DEFAULTED: digest()}}})))
                        .await?;
                }
                if *number < last {
                    cx.patch(object, Patch::Strategic(json!({"revision": last.saturating_add(1)}))).await?;
                }
                (object.name().into(), hash.clone())
            }
            None if cx.object().is_deleting() => return Ok(None),
            None => create(known.hash_label, &template, last.saturating_add(1), &mut collisions, cx).await?,
        };
        let update = Revision { name, hash, template };
        let current = named(known.current).filter(|current| current.object.name() != update.name);
        let current = current.map_or_else(
            || update.clone(),
            |it| Revision { name: it.object.name().into(), hash: it.hash.clone(), template: it.template.clone() },
        );
        Ok(Some(Self { current, update, collisions, stored }))
    }

    /// `used` are the names or hashes by which pods refer to revisions.
    pub(super) async fn trim_history<T, S>(
        &self,
        limit: Option<i32>,
        used: &BTreeSet<&str>,
        cx: &Context<T, S>,
    ) -> Result<(), Error> {
        let is_used = |Stored { object, hash, .. }: &Stored| {
            [&*self.current.name, &self.update.name].contains(&object.name())
                || used.contains(object.name())
                || used.contains(&**hash)
        };
        let unused = self.stored.iter().rev().filter(|revision| !is_used(revision));
        for revision in unused.skip(limit.unwrap_or(10).try_into().unwrap_or(usize::MAX)) {
            cx.delete(&revision.object).await?;
        }
        Ok(())
    }
}

/// Gives the name and the hash.
async fn create<T: Kind, S>(
    hash_label: &str,
    template: &Template,
    number: i64,
    collisions: &mut i32,
    cx: &Context<T, S>,
) -> Result<(String, String), Error> {
    let owner = cx.object().view::<PartialObjectMeta<()>>()?.metadata;
    let mut data = json!({"spec": {"template": template}});
    data["spec"]["template"]["$patch"] = json!("replace");
    data.sort_all_objects();
    loop {
        let (stem, hash) =
            (String::from_iter(cx.object().name().chars().take(LONGEST_STEM)), name_hash(&data, *collisions));
        let name = format!("{stem}-{hash}");
        let Some(other) = cx.get::<ControllerRevision>(&name).await? else {
            let labelled = template.clone().with_label(hash_label, Some(&hash));
            let metadata = json!({"name": name, "labels": labelled.labels(), "annotations": owner.annotations});
            let revision = json!({"metadata": metadata, "data": data, "revision": number});
            return cx.create_child(Manifest::<ControllerRevision>::partial(revision)).await.map(|_| (name, hash));
        };
        // That of a deleted namesake is about to go, and this one is then made in its place.
        if template_in(other.data.0.clone()) == *template || *collisions == i32::MAX {
            return Ok((name, hash));
        }
        *collisions += 1;
    }
}

impl Stored {
    fn read(object: Object<ControllerRevision>, hash_label: &str) -> Result<Self, Error> {
        let ControllerRevision { metadata, data, revision } = object.view()?;
        let defaulted = metadata.annotations.and_then(|mut all| all.remove(DEFAULTED));
        let hash = object.labels().get(hash_label).unwrap_or(object.name()).into();
        Ok(Self { number: revision.unwrap_or(0), hash, template: template_in(data.0), defaulted, object })
    }
}

fn template_in(mut data: Value) -> Template {
    let mut template = data.pointer_mut("/spec/template").map(Value::take).unwrap_or_default();
    template.as_object_mut().map(|members| members.remove("$patch"));
    Template::new(template)
}
