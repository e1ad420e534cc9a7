//! The resources that are served: the built-in ones, and those of CustomResourceDefinitions.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use super::definitions;
use super::discovery::Documents;
use super::kinds::{self, Strategy, config, events, job, namespace, other, pod, service, volumes, webhooks, workloads};
use super::resource::{Resource, ScalePaths};

const CLUSTER: u8 = 1;
const STATUS: u8 = 2;
const SCALE: u8 = 4;
/// In the category `all`.
const ALL: u8 = 8;

/// The apiVersion, kind, plural, short names, traits and strategy of each, in the real server's order of groups.
#[rustfmt::skip]
static TABLE: &[(&str, &str, &str, &str, u8, &Strategy)] = &[
    ("v1", "ConfigMap", "configmaps", "cm", 0, &config::CONFIG_MAP),
    ("v1", "Endpoints", "endpoints", "ep", 0, &other::ENDPOINTS),
    ("v1", "Event", "events", "ev", 0, &events::CORE_EVENT),
    ("v1", "LimitRange", "limitranges", "limits", 0, &other::NOT_ENFORCED),
    ("v1", "Namespace", "namespaces", "ns", CLUSTER | STATUS, &namespace::NAMESPACE),
    ("v1", "Node", "nodes", "no", CLUSTER | STATUS, &other::NODE),
    ("v1", "PersistentVolumeClaim", "persistentvolumeclaims", "pvc", STATUS, &volumes::CLAIM),
    ("v1", "PersistentVolume", "persistentvolumes", "pv", CLUSTER | STATUS, &volumes::VOLUME),
    ("v1", "Pod", "pods", "po", STATUS | ALL, &pod::POD),
    ("v1", "PodTemplate", "podtemplates", "", 0, &workloads::POD_TEMPLATE),
    ("v1", "ReplicationController", "replicationcontrollers", "rc", STATUS | SCALE | ALL, &workloads::CONTROLLER),
    ("v1", "ResourceQuota", "resourcequotas", "quota", STATUS, &other::NOT_ENFORCED),
    ("v1", "Secret", "secrets", "", 0, &config::SECRET),
    ("v1", "ServiceAccount", "serviceaccounts", "sa", 0, &other::SERVICE_ACCOUNT),
    ("v1", "Service", "services", "svc", STATUS | ALL, &service::SERVICE),
    ("apps/v1", "ControllerRevision", "controllerrevisions", "", 0, &workloads::CONTROLLER_REVISION),
    ("apps/v1", "DaemonSet", "daemonsets", "ds", STATUS | ALL, &workloads::DAEMON_SET),
    ("apps/v1", "Deployment", "deployments", "deploy", STATUS | SCALE | ALL, &workloads::DEPLOYMENT),
    ("apps/v1", "ReplicaSet", "replicasets", "rs", STATUS | SCALE | ALL, &workloads::REPLICA_SET),
    ("apps/v1", "StatefulSet", "statefulsets", "sts", STATUS | SCALE | ALL, &workloads::STATEFUL_SET),
    ("events.k8s.io/v1", "Event", "events", "ev", 0, &events::EVENT),
    ("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers", "hpa", STATUS | ALL, &other::AUTOSCALER),
    ("batch/v1", "CronJob", "cronjobs", "cj", STATUS | ALL, &job::CRON_JOB),
    ("batch/v1", "Job", "jobs", "", STATUS | ALL, &job::JOB),
    ("networking.k8s.io/v1", "IngressClass", "ingressclasses", "", CLUSTER, &other::INGRESS_CLASS),
    ("networking.k8s.io/v1", "Ingress", "ingresses", "ing", STATUS, &other::INGRESS),
    ("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies", "netpol", 0, &other::NETWORK_POLICY),
    ("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", "pdb", STATUS, &other::DISRUPTION_BUDGET),
    ("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "clusterrolebindings", "", CLUSTER, &other::ROLE_BINDING),
    ("rbac.authorization.k8s.io/v1", "ClusterRole", "clusterroles", "", CLUSTER, &other::ROLE),
    ("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings", "", 0, &other::ROLE_BINDING),
    ("rbac.authorization.k8s.io/v1", "Role", "roles", "", 0, &other::ROLE),
    ("storage.k8s.io/v1", "CSIDriver", "csidrivers", "", CLUSTER, &other::NOT_ENFORCED),
    ("storage.k8s.io/v1", "CSINode", "csinodes", "", CLUSTER, &other::NOT_ENFORCED),
    ("storage.k8s.io/v1", "CSIStorageCapacity", "csistoragecapacities", "", 0, &other::NOT_ENFORCED),
    ("storage.k8s.io/v1", "StorageClass", "storageclasses", "sc", CLUSTER, &volumes::STORAGE_CLASS),
    ("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", "", CLUSTER | STATUS, &other::NOT_ENFORCED),
    ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration", "mutatingwebhookconfigurations", "", CLUSTER,
        &webhooks::CONFIGURATION),
    ("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations", "",
        CLUSTER, &webhooks::CONFIGURATION),
    ("apiextensions.k8s.io/v1", "CustomResourceDefinition", "customresourcedefinitions", "crd crds", CLUSTER | STATUS,
        &definitions::STRATEGY),
    ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", "pc", CLUSTER, &other::PRIORITY_CLASS),
    ("coordination.k8s.io/v1", "Lease", "leases", "", 0, &other::LEASE),
    ("discovery.k8s.io/v1", "EndpointSlice", "endpointslices", "", 0, &other::ENDPOINT_SLICE),
];

/// The real server's groups of which nothing is modelled.
const UNMODELLED_GROUPS: [&str; 7] = [
    "apiregistration.k8s.io",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "certificates.k8s.io",
    "flowcontrol.apiserver.k8s.io",
    "node.k8s.io",
    "resource.k8s.io",
];

static BUILT_IN: LazyLock<Vec<Arc<Resource>>> = LazyLock::new(|| {
    let resources = TABLE.iter().map(|&(api_version, kind, plural, short_names, traits, strategy)| Resource {
        short_names: short_names.split_whitespace().map(String::from).collect(),
        categories: match (traits & ALL != 0, api_version) {
            (true, _) => vec!["all".into()],
            (_, "admissionregistration.k8s.io/v1" | "apiextensions.k8s.io/v1") => vec!["api-extensions".into()],
            _ => Vec::new(),
        },
        is_namespaced: traits & CLUSTER == 0,
        has_status: traits & STATUS != 0,
        scale: (traits & SCALE != 0).then(|| ScalePaths {
            desired: "spec.replicas".into(),
            current: "status.replicas".into(),
            selector: "spec.selector".into(),
        }),
        ..Resource::new(api_version, kind, plural, strategy)
    });
    resources.map(Arc::new).collect()
});

/// The kinds that only subresources take.
pub(super) static SCALE_KIND: LazyLock<Resource> =
    LazyLock::new(|| Resource::new("autoscaling/v1", "Scale", "scales", &kinds::DEFAULT));
pub(super) static BINDING_KIND: LazyLock<Resource> =
    LazyLock::new(|| Resource::new("v1", "Binding", "bindings", &kinds::DEFAULT));
pub(super) static EVICTION_KIND: LazyLock<Resource> =
    LazyLock::new(|| Resource::new("policy/v1", "Eviction", "evictions", &kinds::DEFAULT));

/// It is replaced whole when a CustomResourceDefinition changes, so forks share it and its discovery documents.
#[derive(Default)]
pub(super) struct Catalog {
    /// The served versions, by the name of their definition.
    custom: BTreeMap<String, Vec<Arc<Resource>>>,
    pub(super) documents: Documents,
}

impl Catalog {
    pub(super) fn resources(&self) -> impl Iterator<Item = &Arc<Resource>> {
        BUILT_IN.iter().chain(self.custom.values().flatten())
    }

    pub(super) fn find(&self, group: &str, version: &str, plural: &str) -> Option<&Arc<Resource>> {
        self.resources().find(|resource| resource.is(group, plural) && resource.version == version)
    }

    pub(super) fn find_kind(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        self.resources().find(|resource| resource.kind == kind && resource.api_version == api_version)
    }

    /// With other versions for one definition.
    pub(super) fn with(&self, definition: &str, versions: Vec<Arc<Resource>>) -> Self {
        let mut custom = self.custom.clone();
        if versions.is_empty() {
            custom.remove(definition);
        } else {
            custom.insert(definition.into(), versions);
        }
        Self { custom, documents: Documents::default() }
    }
}

/// Whether the real server has a resource that the catalog lacks.
pub(super) fn is_unmodelled(group: &str, version: &str, plural: &str) -> bool {
    version == "v1"
        && match group {
            "" => matches!(plural, "bindings" | "componentstatuses"),
            "autoscaling" => plural == "horizontalpodautoscalers",
            "networking.k8s.io" => matches!(plural, "ipaddresses" | "servicecidrs"),
            "storage.k8s.io" => plural == "volumeattributesclasses",
            "admissionregistration.k8s.io" => plural.contains("admissionpolic"),
            _ => UNMODELLED_GROUPS.contains(&group),
        }
}

/// Whether the real server has a subresource that this one lacks.
pub(super) fn is_unmodelled_subresource(resource: &Resource, subresource: &str) -> bool {
    resource.group.is_empty()
        && matches!(
            (resource.plural.as_str(), subresource.split('/').next().unwrap_or_default()),
            ("pods", "attach" | "ephemeralcontainers" | "exec" | "log" | "portforward" | "resize")
                | ("pods" | "nodes" | "services", "proxy")
                | ("serviceaccounts", "token")
        )
}
