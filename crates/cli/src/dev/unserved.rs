//! Warns of objects that no running controller will act on, which would otherwise sit there in silence.

use futures::future::join_all;
use k8s_openapi::api::{apps, autoscaling, batch, certificates, core, policy};
use kube_lookout::informer::Subscription;
use kube_lookout::{Event, Informers, ResourceType, Scope};

/// Each kind that does nothing without a controller, and that controller's name.
fn kinds() -> [(ResourceType, &'static str); 12] {
    [
        (ResourceType::of::<apps::v1::DaemonSet>(), "daemonset"),
        (ResourceType::of::<apps::v1::Deployment>(), "deployment"),
        (ResourceType::of::<apps::v1::ReplicaSet>(), "replicaset"),
        (ResourceType::of::<apps::v1::StatefulSet>(), "statefulset"),
        (ResourceType::of::<autoscaling::v2::HorizontalPodAutoscaler>(), "hpa"),
        (ResourceType::of::<batch::v1::CronJob>(), "cronjob"),
        (ResourceType::of::<batch::v1::Job>(), "job"),
        (ResourceType::of::<certificates::v1::CertificateSigningRequest>(), "csr"),
        (ResourceType::of::<core::v1::PersistentVolumeClaim>(), "volume-binder"),
        (ResourceType::of::<core::v1::ReplicationController>(), "replicationcontroller"),
        (ResourceType::of::<core::v1::ResourceQuota>(), "resourcequota"),
        (ResourceType::of::<policy::v1::PodDisruptionBudget>(), "disruption"),
    ]
}

/// Warns once for each kind, and then stops watching it.
pub(super) fn warn(informers: &Informers, runs: &dyn Fn(&str) -> bool) -> impl Future<Output: Send> + use<> {
    let unserved = kinds().into_iter().filter(|(_, controller)| !runs(controller));
    join_all(unserved.map(|(kind, _)| warn_of_first(informers.get_as(kind, Scope::all_namespaces()).subscribe())))
}

async fn warn_of_first(mut events: Subscription<()>) {
    while let Some(event) = events.next().await {
        if let Event::Added(object) = event {
            let (kind, resource) = (&object.resource().api().kind, object.resource());
            return tracing::warn!(
                "nothing will act on the {kind} {}: no controller here serves {resource}",
                object.key()
            );
        }
    }
}
