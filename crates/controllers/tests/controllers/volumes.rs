use std::collections::BTreeSet;
use std::sync::Arc;

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1::{PersistentVolume, PersistentVolumeSpec};
use kube::ResourceExt;
use kube_lookout_controllers::{Config, ProviderError, Provisioner, VolumeRequest};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::crashes::check_with;
use crate::objects::{NAMES, claim, class, list, merged, pod, pod_with_scratch, volume};
use crate::scenario::{Pair, Scenario, Side, until};

const PHASES: &str = "{range .items[*]}{.metadata.name}={.status.phase} {end}";

/// Keeps the names of the volumes that it holds.
#[derive(Clone, Default)]
pub(crate) struct Disks(pub(crate) Arc<Mutex<BTreeSet<String>>>);

impl Provisioner for Disks {
    fn provision<'a>(
        &'a self,
        request: &'a VolumeRequest,
    ) -> BoxFuture<'a, Result<PersistentVolumeSpec, ProviderError>> {
        self.0.lock().insert(request.name.clone());
        Box::pin(async { Ok(serde_json::from_value(json!({"hostPath": {"path": "/none"}}))?) })
    }

    fn delete<'a>(&'a self, volume: &'a PersistentVolume) -> BoxFuture<'a, Result<(), ProviderError>> {
        self.0.lock().remove(&volume.name_any());
        Box::pin(async { Ok(()) })
    }
}

/// Volumes have no namespace, so each test has a class and a prefix of its own.
struct Shelf {
    test: Scenario,
    class: String,
}

impl Shelf {
    fn with(volumes: impl IntoIterator<Item = (&'static str, &'static str, Value)>) -> Self {
        let test = Scenario::new();
        let class = test.namespace();
        let volumes = Vec::from_iter(
            volumes.into_iter().map(|(name, size, spec)| volume(&format!("{class}-{name}"), &class, size, spec)),
        );
        let available = "Available ".repeat(volumes.len());
        test.put(&list(volumes));
        test.shows(&format!("pv -l class={class}"), "{..phase}", &available);
        Self { test, class }
    }

    fn claim(&self, name: &str, size: &str, spec: Value) {
        self.test.put(&claim(name, &self.class, size, spec));
    }

    fn volumes_are(&self, phases: &str) {
        let expected = String::from_iter(phases.split_whitespace().map(|phase| format!("{}-{phase} ", self.class)));
        self.test.shows(&format!("pv -l class={}", self.class), PHASES, &expected);
    }

    fn agree(&self, volume: &str) {
        self.test.agree_on("persistentvolumeclaims");
        let path = "{.metadata.annotations} {.metadata.finalizers} {.spec.claimRef.kind} {.spec.claimRef.name} {.status.phase}";
        let [theirs, ours] = self.test.each(|side| side.read(&format!("pv {}-{volume}", self.class), path));
        assert_eq!(ours, theirs);
    }
}

#[test]
fn a_claim_gets_the_smallest_volume_with_the_fewest_modes_and_a_namesake_does_not_inherit_it() {
    let shared = json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]});
    let shelf = Shelf::with([
        ("1", "1Gi", json!({})),
        ("5", "5Gi", json!({})),
        ("10", "10Gi", json!({})),
        ("shared", "4Gi", shared),
        ("block", "4Gi", json!({"volumeMode": "Block"})),
    ]);
    shelf.claim("data", "4Gi", json!({}));
    shelf.test.shows("pvc data", "{.status.phase} {.status.capacity.storage}", "Bound 5Gi");
    shelf.agree("5");
    shelf.test.tell("delete pvc data");
    shelf.claim("data", "4Gi", json!({}));
    shelf.claim("more", "2Gi", json!({"accessModes": ["ReadWriteMany"]}));
    shelf.volumes_are("1=Available 5=Released 10=Bound shared=Bound block=Available");
    shelf.agree("5");
}

#[test]
fn of_two_claims_that_race_for_one_volume_one_is_bound() {
    let shelf = Shelf::with([("only", "1Gi", json!({}))]);
    shelf.test.put(&list(["a", "b"].map(|name| claim(name, &shelf.class, "1Gi", json!({})))));
    shelf.test.shows("pvc", "{..phase}", "Bound Pending");
    shelf.test.put(&volume(&format!("{}-late", shelf.class), &shelf.class, "1Gi", json!({})));
    shelf.volumes_are("only=Bound late=Bound");
    shelf.test.shows("pvc", "{..volumeName}", &format!("{0}-only {0}-late", shelf.class));
}

#[test]
fn users_choices_are_kept_and_a_claim_whose_volume_goes_is_lost() {
    let shelf = Shelf::with([
        ("named", "9Gi", json!({})),
        ("small", "1Gi", json!({})),
        (
            "doomed",
            "20Gi",
            json!({"persistentVolumeReclaimPolicy": "Delete", "hostPath": null, "nfs": {"server": "none", "path": "/"}}),
        ),
    ]);
    let (test, name) = (&shelf.test, |volume| format!("{}-{volume}", shelf.class));
    test.put(&volume(
        &name("reserved"),
        &shelf.class,
        "9Gi",
        json!({"claimRef": {"namespace": shelf.class, "name": "expected"}}),
    ));
    shelf.volumes_are("named=Available small=Available doomed=Available reserved=Available");
    shelf.claim("chooser", "1Gi", json!({"volumeName": name("named")}));
    shelf.claim("greedy", "2Gi", json!({"volumeName": name("small")}));
    shelf.claim("picky", "1Gi", json!({"selector": {"matchLabels": {"no": "such"}}}));
    shelf.claim("expected", "1Gi", json!({}));
    shelf.claim("brief", "20Gi", json!({}));
    test.shows("pvc", PHASES, "chooser=Bound greedy=Pending picky=Pending expected=Bound brief=Bound");
    test.tell("delete pvc brief");
    shelf.volumes_are("named=Bound small=Available doomed=Failed reserved=Bound");
    ["named", "reserved", "doomed"].into_iter().for_each(|volume| shelf.agree(volume));

    test.tell(&format!("delete pv {} --wait=false", name("named")));
    test.tell(&format!(r#"patch pv {} --type=merge -p {{"metadata":{{"finalizers":null}}}}"#, name("named")));
    test.shows("pvc chooser", "{.status.phase}", "Lost");
    test.agree_on("persistentvolumeclaims");
}

#[test]
fn a_volume_whose_claim_chose_another_is_freed_and_a_claim_whose_volume_is_taken_is_lost() {
    let shelf = Shelf::with([("chosen", "1Gi", json!({}))]);
    shelf.claim("data", "1Gi", json!({}));
    shelf.test.shows("pvc data", "{.status.phase}", "Bound");
    shelf.test.each(|side| {
        let reference =
            json!({"namespace": side.namespace(), "name": "data", "uid": side.read("pvc data", "{.metadata.uid}")});
        let rival =
            |name| volume(&format!("{}-{name}", shelf.class), &shelf.class, "1Gi", json!({"claimRef": reference}));
        let by_controller = json!({"metadata": {"annotations": {"pv.kubernetes.io/bound-by-controller": "yes"}}});
        side.put(&list([rival("reserved"), merged(rival("picked"), by_controller)]));
    });
    shelf.volumes_are("chosen=Bound reserved=Available picked=Available");
    shelf.test.shows(&format!("pv {0}-reserved {0}-picked", shelf.class), "{..claimRef.name} {..claimRef.uid}", "data");
    shelf.test.tell(&format!(
        r#"patch pv {}-chosen -p {{"spec":{{"claimRef":{{"name":"other","uid":"other"}}}}}}"#,
        shelf.class
    ));
    shelf.test.shows("pvc data", "{.status.phase}", "Lost");
}

#[test]
fn a_claim_outlasts_its_pod_and_a_volume_its_claim() {
    let shelf = Shelf::with([("only", "1Gi", json!({}))]);
    let test = &shelf.test;
    shelf.claim("data", "1Gi", json!({}));
    test.shows("pvc data", "{.status.phase} {.metadata.finalizers[*]}", "Bound kubernetes.io/pvc-protection");
    let mounts = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    // At once, while a lagging cache has not seen the pod.
    test.each(|side| {
        side.put(&pod("user", json!({"spec": {"nodeName": "node-1", "volumes": mounts}})));
        side.tell(&format!("delete pvc/data pv/{}-only --wait=false", shelf.class));
    });
    test.shows("pod user", "{.status.phase}", "Running");
    shelf.volumes_are("only=Bound");
    shelf.agree("only");
    test.tell("delete pod user");
    test.shows("pvc", NAMES, "");
    shelf.volumes_are("");
}

/// A default class would reach the claims of other tests.
#[test]
fn provisioning_is_handed_to_the_class_and_may_wait_for_a_node() {
    let pair = Pair::start("*", "--pvclaimbinder-sync-period=1s", json!({}));
    let test = pair.scenario();
    let asked =
        r"{range .items[*]}{.metadata.name}={.metadata.annotations.volume\.kubernetes\.io/storage-provisioner} {end}";
    test.put(&list([
        class("late", "example.com/late", json!({"volumeBindingMode": "WaitForFirstConsumer"})),
        volume("unreserved", "late", "1Gi", json!({})),
    ]));
    test.shows("pv", PHASES, "unreserved=Available");
    test.put(&list([
        claim("classless", "", "1Gi", json!({"storageClassName": null})),
        claim("patient", "late", "1Gi", json!({})),
    ]));
    test.put(&class(
        "usual",
        "example.com/usual",
        json!({"metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}}),
    ));
    test.shows("pvc", asked, "classless=example.com/usual patient=");
    test.tell("annotate pvc patient volume.kubernetes.io/selected-node=node-1");
    test.shows("pvc", asked, "classless=example.com/usual patient=example.com/late");

    test.each(|side| {
        let reference = json!({"namespace": side.namespace(), "name": "patient", "uid": side.read("pvc patient", "{.metadata.uid}")});
        let made = volume("made", "late", "1Gi", json!({"claimRef": reference, "persistentVolumeReclaimPolicy": "Delete"}));
        side.put(&merged(made, json!({"metadata": {"annotations": {"pv.kubernetes.io/provisioned-by": "example.com/late"}}})));
    });
    test.shows("pvc patient", "{.status.phase} {.spec.volumeName}", "Bound made");
    test.agree_on("persistentvolumeclaims,persistentvolumes");
    test.tell("delete pvc patient");
    test.shows("pv", PHASES, "made=Released unreserved=Available");
    test.agree_on("persistentvolumes");
}

/// One test, since all the binders on a server share its volumes.
#[test]
fn binding_provisioning_and_protection_survive_a_crash_at_each_write() {
    check_with("volume-binder", Config::default(), "persistentvolumeclaims,persistentvolumes", 4, |side| {
        side.tell("delete pv --all");
        side.put(&list([
            volume(side.namespace(), "fixed", "1Gi", json!({})),
            claim("data", "fixed", "1Gi", json!({})),
        ]));
        side.shows("pvc data", "{.status.phase} {.spec.volumeName}", &format!("Bound {}", side.namespace()));
    });
    let disks = Disks::default();
    check_with(
        "volume-binder",
        Config::default().provisioner("example.com/disks", disks.clone()),
        "persistentvolumes",
        8,
        |side| {
            side.tell("delete pv --all");
            side.put(&list([class("disks", "example.com/disks", json!({})), claim("data", "disks", "1Gi", json!({}))]));
            side.shows("pvc data", "{.status.phase}", "Bound");
            assert_eq!(Vec::from_iter(disks.0.lock().clone()), side.names("pv"));
            side.tell("delete pvc data");
            until(&(0, 0), || (side.names("pv").len(), disks.0.lock().len()));
        },
    );
    check_with("volume-protection", Config::default(), "persistentvolumeclaims,persistentvolumes", 4, |side| {
        side.put(&list([volume("kept", "a", "1Gi", json!({})), claim("kept", "b", "1Gi", json!({}))]));
        side.shows("pv,pvc", "{..finalizers[*]}", "kubernetes.io/pv-protection kubernetes.io/pvc-protection");
        side.tell("delete pv/kept pvc/kept");
    });
}

#[test]
fn an_ephemeral_volume_gets_a_claim_that_goes_with_its_pod() {
    let test = Scenario::new();
    test.put(&pod_with_scratch("web"));
    test.shows("pvc", "{.items[*].metadata.name} {..finalizers[*]}", "web-data kubernetes.io/pvc-protection");
    test.each(|side| {
        assert_eq!(side.read("pvc web-data", "{..ownerReferences[*].uid}"), side.read("pod web", "{.metadata.uid}"))
    });
    test.shows("pvc web-data", "{.metadata.labels.app} {..controller} {..blockOwnerDeletion}", "web true true");
    test.tell("delete pod web");
    test.shows("pvc", NAMES, "");
}
