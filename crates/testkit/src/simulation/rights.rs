//! Gives the operator the rights of its manifests.

use std::collections::BTreeSet;

use k8s_openapi::api::rbac::v1::{ClusterRole, Role};
use serde_json::Value;

use super::Result;
use super::history::{Actor, metadata, title};
use super::manifests::parse;
use crate::server::{ApiServer, Json, Permissions, Schema};

/// Every role counts as bound to the operator. A ClusterRole that only RoleBindings name holds in their namespaces.
pub(super) fn enforce(server: &ApiServer, manifests: &[String]) -> Result {
    let objects = manifests.iter().map(|manifests| parse(manifests)).collect::<Result<Vec<_>>>()?.concat();
    let mut granted = Vec::new();
    for object in &objects {
        check_fields(object)?;
        if object["kind"] == "Role" {
            granted.push(Permissions::from(serde_json::from_value::<Role>(object.clone())?));
        } else if object["kind"] == "ClusterRole" {
            let permissions = Permissions::from(serde_json::from_value::<ClusterRole>(object.clone())?);
            let namespaces = bound_namespaces(metadata(object, "name"), &objects);
            granted.extend(namespaces.iter().map(|namespace| permissions.clone().in_namespace(namespace)));
            granted.extend(namespaces.is_empty().then_some(permissions));
        }
    }
    if granted.is_empty() && !manifests.is_empty() {
        return Err("the manifests of the operator's roles have no Role or ClusterRole".into());
    }
    granted.into_iter().for_each(|permissions| server.enforce(Actor::Operator(1).user(), permissions));
    Ok(())
}

/// A misspelt field, such as `resourceName`, would change what a rule grants.
fn check_fields(object: &Value) -> Result {
    let Some(schema) = Schema::built_in(object["apiVersion"].text(), object["kind"].text()) else { return Ok(()) };
    match &schema.decode(&mut object.clone())?[..] {
        [] => Ok(()),
        unknown => Err(format!("{} has unknown fields: {}", title(object), unknown.join(", ")).into()),
    }
}

/// Empty if the ClusterRole holds everywhere.
fn bound_namespaces<'a>(name: &str, objects: &'a [Value]) -> BTreeSet<&'a str> {
    let binds_it = |object: &&Value| object["roleRef"]["kind"] == "ClusterRole" && object["roleRef"]["name"] == name;
    let namespace = |binding: &'a Value| {
        (binding["kind"] == "RoleBinding").then(|| binding["metadata"]["namespace"].as_str().unwrap_or("default"))
    };
    objects.iter().filter(binds_it).map(namespace).collect::<Option<_>>().unwrap_or_default()
}
