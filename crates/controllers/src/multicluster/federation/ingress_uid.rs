//! Gives the members' ingress controllers one UID, so that they name the same cloud resources.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kube_lookout::context::Patch;
use kube_lookout::controller::Trigger;
use kube_lookout::fleet::{ClusterKey, ClusterProfile, Fleet};
use kube_lookout::{Action, Context, Controller, Manager, Query};
use md5::{Digest, Md5};
use serde_json::json;

use super::copies::profile_of;
use crate::config::Settings;

const RECORD: &str = "kubernetes.io/ingress.uid";

pub(super) fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let fleet = crate::multicluster::members(manager, settings)?;
    let arrivals = Trigger::arrivals::<ConfigMap>(&fleet);
    manager.add(settings.tune(Controller::across("ingress-uid", fleet, reconcile).trigger(arrivals))?);
    Ok(())
}

async fn reconcile(key: ClusterKey, cx: Context<(), Fleet>) -> anyhow::Result<Action> {
    let Some(there) = cx.in_cluster(cx.state(), key.cluster()).await? else { return Ok(Action::forget()) };
    let Some(map) = there.get::<ConfigMap>(key.object()).await? else { return Ok(Action::forget()) };
    let Some(profile) = cx.get::<ClusterProfile>(&profile_of(&key)).await? else { return Ok(Action::forget()) };

    // Should two members each be first, the older profile's value wins.
    let mut profiles =
        cx.list::<ClusterProfile>(&Query::all()).await?.iter().map(|it| it.decode()).collect::<Result<Vec<_>, _>>()?;
    profiles.sort_by_key(|it| it.creation_timestamp());
    let recorded = profiles.iter().filter_map(|it| it.annotations().get(RECORD));
    let own = map.data.as_ref().and_then(|data| data.get("uid"));
    let Some(uid) = recorded.chain(own).find(|uid| !uid.is_empty()) else { return Ok(Action::done()) };
    if profile.annotations().get(RECORD) != Some(uid) {
        cx.patch(&profile, Patch::Merge(json!({"metadata": {"annotations": {RECORD: uid}}}))).await?;
    }
    let provider = String::from_iter(Md5::digest(key.cluster())[..8].iter().map(|byte| format!("{byte:02x}")));
    let entries = [("uid".to_owned(), uid.clone()), ("provider-uid".to_owned(), provider)];
    there.update(&map, |it| it.data.get_or_insert_default().extend(entries.clone())).await?;
    Ok(Action::done())
}
