use kube_lookout::{Event, Informers, Scope};
use kube_lookout_controllers::kubevirt::VirtualMachineInstance;
use kube_lookout_testkit::Kubectl;
use serde_json::json;

use super::{instance, preset, replica_set};
use crate::cluster::Cluster;
use crate::objects::list;
use crate::scenario::{Side, until};

fn settled(side: &Kubectl, replicas: usize) {
    side.shows("vmirs web", "{.status.replicas}/{.status.readyReplicas}", &format!("{replicas}/{replicas}"));
    until(&replicas, || side.names("vmis -l app=web").len());
}

/// The controller's own watch is delayed, and this one is not.
pub(super) fn a_replica_set_scales_without_overshoot_and_can_pause(cluster: &Cluster, side: &Kubectl) {
    let (informers, mut events) = cluster.runtime.block_on(async {
        let informers = Informers::new(cluster.plane.client().await.unwrap());
        let mut events = informers.get::<VirtualMachineInstance>(Scope::namespaces([side.namespace()])).subscribe();
        informers.start();
        assert!(matches!(events.next().await, Some(Event::Synced { count: 0 })));
        (informers, events)
    });
    // A subscriber that fell behind would not hear of an instance that came and went.
    let story = cluster.runtime.spawn(async move {
        let mut story = String::new();
        while let Some(event) = events.next().await {
            match event {
                Event::Added(it) if it.name() == "end" => break,
                Event::Added(_) => story.push('+'),
                Event::Deleted { .. } => story.push('-'),
                _ => {}
            }
        }
        story
    });
    side.put(&replica_set("web", 3));
    for replicas in [3, 5, 1] {
        side.tell(&format!("scale vmirs web --replicas={replicas}"));
        settled(side, replicas);
    }
    side.tell(r#"patch vmirs web --type=merge -p={"spec":{"paused":true,"replicas":2}}"#);
    side.shows("vmirs web", "{.status.conditions[*].type} {.status.replicas}", "ReplicaPaused 1");
    side.put(&instance("end", &json!({}), json!({})));
    assert_eq!(cluster.runtime.block_on(story).unwrap(), "+++++----");
    informers.stop();

    side.tell(r#"patch vmirs web --type=merge -p={"spec":{"paused":false}}"#);
    settled(side, 2);
    side.shows("vmirs web", "{.status.conditions} {.status.labelSelector}", "app=web");
}

pub(super) fn a_replica_set_adopts_and_releases(_: &Cluster, side: &Kubectl) {
    side.put(&instance("orphan", &json!({"app": "web"}), json!({})));
    side.shows("vmi orphan", "{.status.phase}", "Running");
    side.put(&replica_set("web", 1));
    side.shows("vmi orphan", "{..ownerReferences[*].name}", "web");
    settled(side, 1);
    side.tell("label vmi orphan app=debug --overwrite");
    side.shows("vmi orphan", "{..ownerReferences[*].name}", "");
    settled(side, 1);

    let ended = &side.names("vmis -l app=web")[0];
    side.tell(&format!(r#"patch vmi {ended} --type=merge -p={{"status":{{"phase":"Failed"}}}}"#));
    side.shows(&format!("vmi {ended}"), "{.metadata.name}", "");
    settled(side, 1);
}

pub(super) fn presets_fill_what_is_unset_before_the_pod_is_made(_: &Cluster, side: &Kubectl) {
    let large = json!({"cpu": {"cores": 4}, "resources": {"requests": {"memory": "8Gi"}}});
    side.put(&list([preset("large", "large", large), preset("small", "small", json!({"cpu": {"cores": 1}}))]));
    let own = json!({"domain": {"resources": {"requests": {"memory": "256Mi"}}}});
    side.put(&instance("filled", &json!({"large": "yes"}), own));
    side.shows("vmi filled", "{.status.phase} {..cores} {..requests.memory}", "Running 4 256Mi");
    side.shows("vmi filled", r"{.metadata.annotations.virtualmachinepreset\.kubevirt\.io/large}", "kubevirt.io/v1");
    let launcher = "{.items[*].spec.containers[0]['image','resources']}";
    side.shows("pods", launcher, r#"launcher:test {"requests":{"cpu":"400m","memory":"512Mi"}}"#);

    side.put(&instance("torn", &json!({"large": "yes", "small": "yes"}), json!({})));
    side.shows("vmi torn", "{.status.phase} {.status.reason}", "Failed PresetConflict");
    let note = "the presets large and small differ in spec.domain.cpu";
    side.shows("events --field-selector=reason=PresetConflict", "{.items[0].message}", note);
    assert_eq!(side.names("pods").len(), 1);
}

pub(super) fn an_instance_fails_with_its_pod(_: &Cluster, side: &Kubectl) {
    side.put(&instance("lone", &json!({}), json!({})));
    side.shows("vmi lone", "{.status.phase}", "Running");
    let phases = side.read("vmi lone", "{.status.phaseTransitionTimestamps[*].phase}");
    assert_eq!(phases, "Pending Scheduling Scheduled Running");
    side.tell("delete pods --all");
    side.shows("vmi lone", "{.status.phase}", "Failed");

    side.put(&instance("homeless", &json!({}), json!({"nodeSelector": {"no": "where"}})));
    let placement = "{.status.phase} {.status.conditions[?(@.type=='PodScheduled')].reason}";
    side.shows("vmi homeless", placement, "Scheduling Unschedulable");
    assert_eq!(side.names("pods").len(), 1);
}
