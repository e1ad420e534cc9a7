//! Makes the claim of each of a pod's ephemeral volumes. The pod owns it, so it goes with the pod.

use k8s_openapi::api::core::v1::{PersistentVolumeClaim, Pod};
use kube::api::ObjectMeta;
use kube::core::PartialObjectMeta;
use kube_lookout::context::{Manifest, Target};
use kube_lookout::controller::Trigger;
use kube_lookout::events::Event;
use kube_lookout::{Action, Context, Controller, Manager, Object, ObjectKey};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Settings;
use crate::outcome::unless_terminating;
use crate::registry::{MAY_RECORD_EVENTS, Registration, may};
use crate::setting::OF_A_QUEUE;

pub(crate) const REGISTRATION: Registration = Registration {
    name: "ephemeral-volume",
    group: "cluster",
    summary: "Makes the claims of pods' ephemeral volumes",
    upstream: &["ephemeral-volume-controller"],
    permissions: &[
        may(&["get", "list", "watch"], "", "pods"),
        may(&["update"], "", "pods/finalizers"),
        may(&["get", "list", "watch", "create"], "", "persistentvolumeclaims"),
        MAY_RECORD_EVENTS,
    ],
    settings: &[OF_A_QUEUE],
    ..Registration::of(add_to)
};

type Claim = PartialObjectMeta<PersistentVolumeClaim>;

#[derive(Deserialize, PartialEq)]
struct View {
    metadata: Identity,
    spec: Spec,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "camelCase")]
struct Identity {
    uid: String,
    deletion_timestamp: Option<String>,
}

#[derive(Deserialize, PartialEq)]
struct Spec {
    #[serde(default)]
    volumes: Vec<Volume>,
}

#[derive(Deserialize, PartialEq)]
struct Volume {
    name: String,
    ephemeral: Option<Value>,
}

fn add_to(manager: &Manager, settings: Settings<'_>) -> anyhow::Result<()> {
    let with_volumes = |pod: &Object<Pod>| {
        pod.view::<View>().is_ok_and(|it| it.spec.volumes.iter().any(|it| it.ephemeral.is_some())).then(|| pod.key())
    };
    // A pod's volumes cannot change, so only its creation matters.
    let trigger = Trigger::mapped(with_volumes).only_if(|old, new| old.uid() != new.uid()).within_namespace();
    let controller = Controller::keyed(REGISTRATION.name, (), reconcile).sharded_by(ObjectKey::namespace);
    manager.add(settings.tune(controller.trigger(trigger).reads::<Claim>())?);
    Ok(())
}

async fn reconcile(key: ObjectKey, cx: Context<()>) -> anyhow::Result<Action> {
    let pod = cx.view::<Pod, View>(&key).await?.filter(|pod| pod.metadata.deletion_timestamp.is_none());
    let Some(View { metadata: Identity { uid, .. }, spec }) = pod else { return Ok(Action::forget()) };
    let target = || Target::<Pod>::named(key.namespace(), key.name()).with_uid(&uid);
    for Volume { name, ephemeral } in spec.volumes {
        let Some(source) = ephemeral else { continue };
        let name = format!("{}-{name}", key.name());
        match cx.get::<Claim>((key.namespace(), &name)).await? {
            Some(claim) if is_controlled_by(&claim.metadata, &uid) => {}
            Some(_) => {
                let note = format!("the claim {name} exists, and was not made for this pod");
                cx.recorder().record(target(), Event::warning("FailedBinding", note));
            }
            // The claim may have been collected, after a deletion of the pod that the cache has not seen.
            None if cx.fetch(target()).await?.is_none_or(|live| live.is_deleting()) => break,
            None => {
                let claim = manifest(&key, &uid, &name, &source["volumeClaimTemplate"]);
                unless_terminating(cx.create(Manifest::<Claim>::partial(claim)).await).inspect_err(|error| {
                    cx.recorder().record(target(), Event::warning("FailedBinding", error.message()))
                })?;
            }
        }
    }
    Ok(Action::done())
}

fn is_controlled_by(claim: &ObjectMeta, uid: &str) -> bool {
    claim.owner_references.iter().flatten().any(|owner| owner.controller == Some(true) && owner.uid == uid)
}

fn manifest(pod: &ObjectKey, uid: &str, name: &str, template: &Value) -> Value {
    let owner = json!({
        "apiVersion": "v1", "kind": "Pod", "name": pod.name(), "uid": uid, "controller": true, "blockOwnerDeletion": true,
    });
    let metadata = json!({
        "namespace": pod.namespace(),
        "name": name,
        "labels": template["metadata"]["labels"],
        "annotations": template["metadata"]["annotations"],
        "ownerReferences": [owner],
    });
    json!({"metadata": metadata, "spec": template["spec"]})
}
