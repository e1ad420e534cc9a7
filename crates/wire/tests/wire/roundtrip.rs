//! Upstream's own compatibility data: each stable kind with every field set, as protobuf and as JSON.

use std::fmt::Debug;
use std::path::Path;

use k8s_openapi::api::{core, *};
use k8s_openapi::apimachinery::pkg::apis::meta;
use kube_lookout_wire::{Kind, ManagedFields, RawObject};
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::build;

struct Pair {
    protobuf: Vec<u8>,
    json: String,
}

impl Pair {
    fn all() -> Vec<Self> {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/data/api-roundtrip");
        let files = folder.read_dir().expect("the shared data").map(|file| file.unwrap().path());
        let pairs: Vec<_> = files
            .filter(|file| file.extension().is_some_and(|extension| extension == "pb"))
            .map(|file| Self {
                protobuf: std::fs::read(&file).unwrap(),
                json: std::fs::read_to_string(file.with_extension("json")).unwrap(),
            })
            .collect();
        assert!(pairs.len() > 70, "only {} pairs", pairs.len());
        pairs
    }

    fn kind(&self) -> Kind {
        RawObject::from_envelope(&self.protobuf).unwrap().0
    }

    /// Both encodings must decode to what `serde_json` makes of the JSON.
    ///
    /// Upstream fills a map of times with a null, which `k8s-openapi` cannot hold. There, all three must fail.
    fn assert_equal_as<T: DeserializeOwned + PartialEq + Debug>(&self) {
        let (kind, protobuf) = RawObject::from_envelope(&self.protobuf).unwrap();
        let expected = serde_json::from_str::<T>(&self.json).ok();
        assert!(expected.is_some() || kind.name() == "PodDisruptionBudget", "{kind}");
        for object in [protobuf, build::json(&self.json)] {
            let decoded = kind.decode::<T>(object, ManagedFields::Keep);
            assert_eq!(decoded.as_ref().ok(), expected.as_ref(), "{kind} from {:?}: {decoded:?}", object.encoding);
        }
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_pair_decodes_to_exactly_its_json() {
    for pair in Pair::all() {
        pair.assert_equal_as::<Value>();
    }
}

#[test]
#[ignore = "needs ../shared"]
fn every_pair_decodes_to_equal_k8s_openapi_values() {
    macro_rules! check {
        ($pair:ident: $($module:path => [$($name:ident)*])*) => {{
            let (kind, mut found) = ($pair.kind(), false);
            $($({
                use $module as module;
                use k8s_openapi::Resource;
                if (module::$name::API_VERSION, module::$name::KIND) == (kind.api_version(), kind.name()) {
                    $pair.assert_equal_as::<module::$name>();
                    found = true;
                }
            })*)*
            found
        }};
    }
    let checked = |pair: &Pair| {
        check!(pair:
            admissionregistration::v1 => [
                MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration
                ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration
            ]
            apps::v1 => [ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet]
            authentication::v1 => [SelfSubjectReview TokenRequest TokenReview]
            authorization::v1 => [
                LocalSubjectAccessReview SelfSubjectAccessReview SelfSubjectRulesReview SubjectAccessReview
            ]
            autoscaling::v1 => [HorizontalPodAutoscaler Scale]
            autoscaling::v2 => [HorizontalPodAutoscaler]
            batch::v1 => [CronJob Job]
            certificates::v1 => [CertificateSigningRequest]
            coordination::v1 => [Lease]
            core::v1 => [
                Binding ComponentStatus ConfigMap Endpoints Event LimitRange Namespace Node PersistentVolume
                PersistentVolumeClaim Pod PodTemplate ReplicationController ResourceQuota Secret Service ServiceAccount
            ]
            discovery::v1 => [EndpointSlice]
            events::v1 => [Event]
            flowcontrol::v1 => [FlowSchema PriorityLevelConfiguration]
            meta::v1 => [APIGroup Status]
            networking::v1 => [IPAddress Ingress IngressClass NetworkPolicy ServiceCIDR]
            node::v1 => [RuntimeClass]
            policy::v1 => [Eviction PodDisruptionBudget]
            rbac::v1 => [ClusterRole ClusterRoleBinding Role RoleBinding]
            resource::v1 => [DeviceClass ResourceClaim ResourceClaimTemplate ResourceSlice]
            scheduling::v1 => [PriorityClass]
            storage::v1 => [CSIDriver CSINode CSIStorageCapacity StorageClass VolumeAttachment VolumeAttributesClass]
        )
    };
    let mut untyped: Vec<_> =
        Pair::all().iter().filter(|pair| !checked(pair)).map(|pair| pair.kind().name().to_owned()).collect();
    untyped.sort();
    assert_eq!(untyped, ["APIGroupDiscovery", "RangeAllocation", "SerializedReference"]);
}
