//! Takes the tracking finalizer off pods that no Job will count, which could otherwise never be deleted.

use k8s_openapi::api::batch::v1::Job;
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use kube::core::PartialObjectMeta;
use kube_lookout::context::Error;
use kube_lookout::controller::Trigger;
use kube_lookout::{Action, Context, Controller, Object, ObjectKey, ResourceType};

use super::attempt::FINALIZER;
use super::{is_ours, ledger, untracking};

pub(super) fn controller() -> Controller<(), (), Error> {
    let tracked = |pod: &Object<Pod>| {
        let may_be_ours = pod.controller().is_none_or(|owner| owner.is_a(&ResourceType::of::<Job>()));
        (may_be_ours && pod.view::<PartialObjectMeta<Pod>>().is_ok_and(|pod| is_tracked(&pod))).then(|| pod.key())
    };
    let controller = Controller::keyed("job-orphans", (), reconcile).sharded_by(ObjectKey::namespace);
    controller.trigger(Trigger::mapped(tracked).within_namespace()).reads::<Job>()
}

fn is_tracked(pod: &impl ResourceExt) -> bool {
    pod.finalizers().iter().any(|finalizer| finalizer == FINALIZER)
}

async fn reconcile(key: ObjectKey, cx: Context<()>) -> Result<Action, Error> {
    let Some(pod) = cx.untracked().get::<Pod>(&key).await?.filter(|pod| is_tracked(&**pod)) else {
        return Ok(Action::forget());
    };
    if let Some(owner) = pod.owner_references().iter().find(|owner| owner.controller == Some(true)) {
        let is_counting = |job: &Job| {
            job.metadata.uid.as_ref() == Some(&owner.uid)
                && !(job.spec.as_ref().is_some_and(is_ours) && ledger::is_finished(job))
        };
        // A pod may come before its Job does, so only the server can say that there is none.
        for cx in [cx.clone(), cx.live()] {
            if owner.kind != "Job"
                || cx.get::<Job>((key.namespace(), &owner.name)).await?.is_some_and(|job| is_counting(&job))
            {
                return Ok(Action::done());
            }
        }
    }
    // A Job may have adopted it since.
    cx.patch(&pod, untracking()).if_unchanged().await.map(|_| Action::forget())
}
