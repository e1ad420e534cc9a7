//! One object's copy in one member.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Namespace;
use kube::ResourceExt;
use kube_lookout::context::Error;
use kube_lookout::events::Event;
use kube_lookout::fleet::{ClusterKey, ClusterProfile};
use kube_lookout::{Action, ObjectKey};

use super::membership::{Member, Selector};
use super::{COPY_OF, Context, FINALIZER, Federated, OPT_IN, has_opted_in, is_cascading, is_copy_of, is_orphaning};

pub(super) fn profile_of(key: &ClusterKey) -> ObjectKey {
    let (namespace, name) = key.cluster().split_once('/').unwrap_or_default();
    ObjectKey::new(namespace, name)
}

pub(super) async fn reconcile<K: Federated>(key: ClusterKey, cx: Context) -> anyhow::Result<Action> {
    let Some((original, member)) = read::<K>(&key, &cx).await? else { return Ok(Action::forget()) };
    let Some(there) = cx.in_cluster(&cx.state().fleet, key.cluster()).await? else { return Ok(Action::forget()) };
    let is_held =
        original.finalizers().iter().any(|name| name == FINALIZER) && original.meta().deletion_timestamp.is_none();
    let Some(selector) = Selector::of(&*original).ok().filter(|_| is_held && member.is_ready()) else {
        return Ok(Action::done());
    };
    let report = |verb: &str, outcome: Result<(), Error>| {
        let event = match &outcome {
            Ok(()) => Event::normal(&format!("{verb}InCluster"), format!("in {}", key.cluster())),
            Err(error) => Event::warning(&format!("{verb}InClusterFailed"), format!("in {}: {error}", key.cluster())),
        };
        cx.recorder().record(&original, event);
        outcome
    };
    match (there.get::<K>(key.object()).await?, selector.matches(&member)) {
        (Some(copy), _) if copy.meta().deletion_timestamp.is_some() => {}
        (Some(copy), false) if is_copy_of(&*copy, &*original) => {
            let live = read::<K>(&key, &cx.live()).await?.filter(|(live, _)| live.uid() == original.uid());
            if live.is_some_and(|(live, member)| Selector::of(&*live).is_ok_and(|it| !it.matches(&member))) {
                report("Delete", there.delete(&copy).await)?;
            }
        }
        (_, false) => {}
        // To adopt it would be to delete it one day.
        (Some(copy), true) if !copy.annotations().contains_key(COPY_OF) => {
            let note = format!(
                "{} has its own of this name, which is left alone unless it has the annotation {COPY_OF}",
                key.cluster()
            );
            cx.recorder().record(&original, Event::warning("NameTakenInCluster", note));
        }
        (Some(copy), true) => {
            let wanted = wanted(&*original);
            let mut shaped = K::clone(&copy);
            K::shape(&mut shaped, &wanted);
            if serde_json::to_value(&shaped)? != serde_json::to_value(&*copy)? {
                report("Update", there.update(&copy, |it| K::shape(it, &wanted)).await.map(drop))?;
            }
            original.learn_from(&copy, &member, &cx).await?;
        }
        (None, true) if original.is_due_in(&member) => report("Create", create(&*original, &there, &cx).await)?,
        (None, true) => {}
    }
    Ok(Action::done())
}

async fn read<K: Federated>(key: &ClusterKey, cx: &Context) -> Result<Option<(Arc<K>, Member)>, Error> {
    let original = cx.get::<K>(key.object()).await?.filter(|it| has_opted_in(&**it));
    Ok(original.zip(cx.view::<ClusterProfile, Member>(&profile_of(key)).await?))
}

/// A copy does not opt in, or a member that federates too would pass it on.
fn wanted<K: Federated>(original: &K) -> K {
    let mut wanted = original.clone();
    wanted.labels_mut().remove(OPT_IN);
    wanted.annotations_mut().remove("kubectl.kubernetes.io/last-applied-configuration");
    wanted.annotations_mut().insert(COPY_OF.into(), original.uid().unwrap_or_default());
    wanted
}

async fn create<K: Federated>(original: &K, there: &Context, cx: &Context) -> Result<(), Error> {
    let mut copy = K::default();
    (copy.meta_mut().namespace, copy.meta_mut().name) = (original.namespace(), Some(original.name_any()));
    K::shape(&mut copy, &wanted(original));
    if let Some(namespace) = original.namespace() {
        // Its arrival then ends the wait for a retry.
        there.get::<Namespace>(&namespace).await?;
    }
    let copy = there.create(copy).await?;
    // A deletion that began meanwhile may already have found this member empty.
    let live = cx.fetch(original).await?.map(|live| live.decode()).transpose()?;
    if live.map_or(!is_orphaning(original), |live| is_cascading(&*live)) {
        there.delete(&copy).await?;
    }
    Ok(())
}
