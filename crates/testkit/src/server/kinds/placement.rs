//! The validation of a pod's tolerations, pod affinity and spread constraints.

use serde_json::Value;

use crate::server::checks::{Errors, Format};
use crate::server::json::Json;

const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

pub(super) fn validate(path: &str, spec: &Value, errors: &mut Errors) {
    for (index, toleration) in spec["tolerations"].items().iter().enumerate() {
        validate_toleration(&format!("{path}.tolerations[{index}]"), toleration, errors);
    }
    for key in ["podAffinity", "podAntiAffinity"] {
        let rules = &spec["affinity"][key];
        for (index, term) in rules[REQUIRED].items().iter().enumerate() {
            validate_term(&format!("{path}.affinity.{key}.{REQUIRED}[{index}]"), term, errors);
        }
        for (index, weighted) in rules[PREFERRED].items().iter().enumerate() {
            let path = format!("{path}.affinity.{key}.{PREFERRED}[{index}]");
            if !(1..=100).contains(&weighted["weight"].integer()) {
                errors.invalid(format_args!("{path}.weight"), &weighted["weight"], "must be in the range 1-100");
            }
            validate_term(&format!("{path}.podAffinityTerm"), &weighted["podAffinityTerm"], errors);
        }
    }
    for (index, constraint) in spec["topologySpreadConstraints"].items().iter().enumerate() {
        let path = format!("{path}.topologySpreadConstraints[{index}]");
        if constraint["maxSkew"].integer() <= 0 {
            errors.invalid(format_args!("{path}.maxSkew"), &constraint["maxSkew"], "must be greater than zero");
        }
        errors.present(format_args!("{path}.topologyKey"), &constraint["topologyKey"]);
        let action = constraint["whenUnsatisfiable"].text().into();
        errors.one_of(format_args!("{path}.whenUnsatisfiable"), &action, &["DoNotSchedule", "ScheduleAnyway"]);
    }
}

fn validate_toleration(path: &str, toleration: &Value, errors: &mut Errors) {
    let (operator, effect) = (&toleration["operator"], &toleration["effect"]);
    errors.one_of(format_args!("{path}.operator"), operator, &["Equal", "Exists"]);
    if operator == "Exists" && !toleration["value"].is_null() {
        errors.invalid(format_args!("{path}.operator"), operator, "value must be empty when `operator` is 'Exists'");
    } else if operator != "Exists" && toleration["key"].is_null() {
        errors.invalid(format_args!("{path}.operator"), operator, "must be Exists when `key` is empty");
    }
    errors.one_of(format_args!("{path}.effect"), effect, &["NoSchedule", "PreferNoSchedule", "NoExecute"]);
    if !toleration["tolerationSeconds"].is_null() && effect != "NoExecute" {
        errors.invalid(format_args!("{path}.effect"), effect, "must be 'NoExecute' when `tolerationSeconds` is set");
    }
}

fn validate_term(path: &str, term: &Value, errors: &mut Errors) {
    errors.present(format_args!("{path}.topologyKey"), &term["topologyKey"]);
    errors.format(format_args!("{path}.topologyKey"), term["topologyKey"].text(), Format::QualifiedName);
}
