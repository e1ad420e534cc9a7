//! The kinds that need only a few defaults and checks each.

use serde_json::{Value, json};

use super::{DEFAULT, Generation, Strategy};
use crate::server::checks::Format;
use crate::server::failure::Failure;
use crate::server::json::Json;

const WITH_GENERATION: Strategy = Strategy { generation: Generation::Spec, ..DEFAULT };

/// ResourceQuotas, LimitRanges and the kinds of CSI drivers. There are never any, because nothing here would enforce them.
pub(in crate::server) static NOT_ENFORCED: Strategy = Strategy {
    admit: |state, object, _| match state.is_fixture {
        true => Ok(()),
        false => Err(Failure::unmodelled(format_args!("a {}, which it would not enforce", object["kind"].text()))),
    },
    ..DEFAULT
};

pub(in crate::server) static SERVICE_ACCOUNT: Strategy = Strategy { returns_deleted_object: true, ..DEFAULT };

pub(in crate::server) static NODE: Strategy = Strategy {
    apply_defaults: |node| {
        let capacity = node["status"]["capacity"].clone();
        node["status"].set_default("allocatable", capacity);
        let spec = &mut node["spec"];
        spec.set_default("podCIDR", spec["podCIDRs"][0].clone());
        if spec["podCIDR"] != spec["podCIDRs"][0] {
            spec.set("podCIDRs", json!([spec["podCIDR"]]));
        }
    },
    admit: |_, node, old| {
        let taint = json!({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"});
        if old.is_none() && !node["spec"]["taints"].items().contains(&taint) {
            node["spec"].push("taints", taint);
        }
        Ok(())
    },
    selectable_fields: &["spec.unschedulable"],
    is_created_with_status: true,
    ..DEFAULT
};

pub(in crate::server) static LEASE: Strategy = Strategy {
    validate: |lease, _, errors| {
        let duration = &lease["spec"]["leaseDurationSeconds"];
        if duration.as_i64().is_some_and(|seconds| seconds <= 0) {
            errors.invalid("spec.leaseDurationSeconds", duration, "must be greater than 0");
        }
        errors.not_negative("spec", &lease["spec"], &["leaseTransitions"]);
    },
    finalizers_need_domain: false,
    is_created_by_update: true,
    needs_resource_version: true,
    ..DEFAULT
};

pub(in crate::server) static ENDPOINTS: Strategy = Strategy {
    apply_defaults: |endpoints| endpoints.each_mut("subsets").for_each(default_protocols),
    is_created_by_update: true,
    ..DEFAULT
};

pub(in crate::server) static ENDPOINT_SLICE: Strategy = Strategy {
    apply_defaults: |slice| {
        default_protocols(slice);
        slice.each_mut("ports").for_each(|port| port.set_default("name", ""));
    },
    validate: |slice, old, errors| {
        errors.present("addressType", &slice["addressType"]);
        old.inspect(|old| errors.immutable(slice, old, &["addressType"]));
    },
    generation: Generation::LabelsAndAllButMetadata,
    ..DEFAULT
};

pub(in crate::server) static INGRESS_CLASS: Strategy = Strategy {
    apply_defaults: |class| {
        if let Some(parameters) = class.pointer_mut("/spec/parameters") {
            parameters.set_default("scope", "Cluster");
        }
    },
    ..WITH_GENERATION
};

pub(in crate::server) static INGRESS: Strategy = Strategy {
    admit: |state, ingress, old| {
        if old.is_none() && ingress["metadata"]["annotations"]["kubernetes.io/ingress.class"].is_null() {
            let classes = state.store.values("networking.k8s.io", "ingressclasses", "").map(|class| &class["metadata"]);
            let defaults =
                classes.filter(|it| it["annotations"]["ingressclass.kubernetes.io/is-default-class"] == "true");
            let newest = defaults.max_by_key(|class| class["creationTimestamp"].text());
            ingress["spec"].set_default("ingressClassName", newest.map(|class| class["name"].clone()));
        }
        Ok(())
    },
    validate: |ingress, _, errors| {
        let spec = &ingress["spec"];
        if spec["rules"].is_null() && spec["defaultBackend"].is_null() {
            errors.invalid("spec", spec, "either `defaultBackend` or `rules` must be specified");
        }
        for (rule_index, rule) in spec["rules"].items().iter().enumerate() {
            for (index, path) in rule["http"]["paths"].items().iter().enumerate() {
                errors
                    .present(format_args!("spec.rules[{rule_index}].http.paths[{index}].pathType"), &path["pathType"]);
            }
        }
    },
    ..WITH_GENERATION
};

pub(in crate::server) static NETWORK_POLICY: Strategy = Strategy {
    apply_defaults: |policy| {
        let spec = &mut policy["spec"];
        let types = if spec["egress"].is_null() { json!(["Ingress"]) } else { json!(["Ingress", "Egress"]) };
        spec.set_default("policyTypes", types);
        ["ingress", "egress"].iter().for_each(|key| spec.each_mut(key).for_each(default_protocols));
    },
    ..WITH_GENERATION
};

pub(in crate::server) static DISRUPTION_BUDGET: Strategy = Strategy {
    validate: |budget, _, errors| {
        let spec = &budget["spec"];
        if !spec["minAvailable"].is_null() && !spec["maxUnavailable"].is_null() {
            errors.invalid("spec", spec, "minAvailable and maxUnavailable cannot be both set");
        }
        errors.not_negative("spec", spec, &["minAvailable", "maxUnavailable"]);
    },
    name_format: Format::PathSegment,
    finalizers_need_domain: false,
    needs_resource_version: true,
    ..WITH_GENERATION
};

pub(in crate::server) static AUTOSCALER: Strategy = Strategy {
    apply_defaults: default_autoscaler,
    validate: |autoscaler, _, errors| {
        let spec = &autoscaler["spec"];
        errors.present("spec.scaleTargetRef.kind", &spec["scaleTargetRef"]["kind"]);
        errors.present("spec.scaleTargetRef.name", &spec["scaleTargetRef"]["name"]);
        if spec["minReplicas"].integer() < 1 {
            errors.invalid("spec.minReplicas", &spec["minReplicas"], "must be greater than or equal to 1");
        }
        if spec["maxReplicas"].integer() < spec["minReplicas"].integer() {
            errors.invalid("spec.maxReplicas", &spec["maxReplicas"], "must be greater than or equal to `minReplicas`");
        }
    },
    ..DEFAULT
};

pub(in crate::server) static ROLE: Strategy = Strategy {
    validate: |role, _, errors| {
        for (index, rule) in role["rules"].items().iter().enumerate() {
            let keys = ["verbs", "apiGroups", "resources"];
            let required = if rule["nonResourceURLs"].is_null() { &keys[..] } else { &keys[..1] };
            for key in required.iter().filter(|key| rule[**key].items().is_empty()) {
                errors.required(format_args!("rules[{index}].{key}"), "must contain at least one value");
            }
        }
    },
    name_format: Format::PathSegment,
    is_created_by_update: true,
    ..DEFAULT
};

pub(in crate::server) static ROLE_BINDING: Strategy = Strategy {
    apply_defaults: |binding| {
        const GROUP: &str = "rbac.authorization.k8s.io";
        if binding["roleRef"]["apiGroup"].text().is_empty() {
            binding["roleRef"].set("apiGroup", GROUP);
        }
        let subjects = binding.each_mut("subjects").filter(|subject| subject["kind"] != "ServiceAccount");
        subjects.for_each(|subject| subject.set_default("apiGroup", GROUP));
    },
    validate: |binding, old, errors| {
        errors.present("roleRef.name", &binding["roleRef"]["name"]);
        if old.is_some_and(|old| old["roleRef"] != binding["roleRef"]) {
            errors.invalid("roleRef", &binding["roleRef"], "cannot change roleRef");
        }
    },
    name_format: Format::PathSegment,
    is_created_by_update: true,
    ..DEFAULT
};

pub(in crate::server) static PRIORITY_CLASS: Strategy = Strategy {
    apply_defaults: |class| class.set_default("preemptionPolicy", "PreemptLowerPriority"),
    prepare: |class, _, _| class["metadata"].set_default("generation", 1),
    validate: |class, old, errors| {
        if old.is_some_and(|old| old["value"] != class["value"]) {
            errors.forbidden("value", "may not be changed in an update.");
        }
    },
    ..DEFAULT
};

fn default_protocols(parent: &mut Value) {
    parent.each_mut("ports").for_each(|port| port.set_default("protocol", "TCP"));
}

fn default_autoscaler(autoscaler: &mut Value) {
    let spec = &mut autoscaler["spec"];
    spec.set_default("minReplicas", 1);
    let cpu = json!({"name": "cpu", "target": {"type": "Utilization", "averageUtilization": 80}});
    spec.set_default("metrics", json!([{"type": "Resource", "resource": cpu}]));
    let Some(behavior) = spec.get_mut("behavior") else { return };
    let policy = |kind, value| json!({"type": kind, "value": value, "periodSeconds": 15});
    behavior["scaleUp"].set_default("stabilizationWindowSeconds", 0);
    behavior["scaleUp"].set_default("policies", vec![policy("Pods", 4), policy("Percent", 100)]);
    behavior["scaleDown"].set_default("policies", vec![policy("Percent", 100)]);
    ["scaleUp", "scaleDown"].iter().for_each(|key| behavior[key].set_default("selectPolicy", "Max"));
}
