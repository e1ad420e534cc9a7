use std::marker::PhantomData;

use serde::Serialize;
use serde_json::{Value, json};

use super::difference::remove_nulls;
use super::{Kind, Name, Reconcile};
use crate::cluster::{Address, Error, Precondition, Result, text};
use crate::{Object, ResourceType};

/// An object to create or apply, whose reply decodes to `T`. A typed object converts to it.
///
/// `apiVersion` and `kind` may be left out. So may the namespace, if it is that of the reconciled object. Nulls
/// count as absent.
pub struct Manifest<T> {
    resource: ResourceType,
    body: serde_json::Result<Value>,
    decodes_to: PhantomData<fn() -> T>,
}

impl<T: Kind> Manifest<T> {
    /// Some fields of an object, for when its Rust type would require others.
    pub fn partial(body: Value) -> Self {
        Self { resource: ResourceType::of::<T>(), body: Ok(body), decodes_to: PhantomData }
    }

    pub(super) fn status(name: &str, status: impl Serialize) -> Self {
        let body = serde_json::to_value(status).map(|status| json!({"metadata": {"name": name}, "status": status}));
        Self { resource: ResourceType::of::<T>(), body, decodes_to: PhantomData }
    }
}

impl Manifest<Value> {
    /// An object of a resource that has no Rust type.
    pub fn dynamic(resource: ResourceType, body: Value) -> Self {
        Self { resource, body: Ok(body), decodes_to: PhantomData }
    }
}

impl<T: Kind + Serialize> From<T> for Manifest<T> {
    fn from(object: T) -> Self {
        Self { resource: ResourceType::of::<T>(), body: serde_json::to_value(object), decodes_to: PhantomData }
    }
}

impl<T> Manifest<T> {
    /// Fills in what was left out, and takes out what only the server may write.
    pub(super) fn complete(self, verb: &str, reconcile: &Reconcile) -> Result<(Address, Value)> {
        let refuse = |why: &dyn std::fmt::Display| Error::invalid(format_args!("{verb} {}", self.resource), why);
        let mut body = self.body.map_err(|error| refuse(&error))?;
        remove_nulls(&mut body);
        // A review needs none.
        let metadata = body.as_object_mut().map(|members| members.entry("metadata").or_insert_with(|| json!({})));
        let metadata =
            metadata.and_then(Value::as_object_mut).ok_or_else(|| refuse(&"it, or its metadata, is no object"))?;
        metadata.retain(|member, _| !["managedFields", "creationTimestamp"].contains(&&**member));

        if metadata.get("annotations").is_some_and(|annotations| !annotations.is_object()) {
            return Err(refuse(&"its annotations are no object"));
        }

        let api = self.resource.api();
        for (member, expected) in [("apiVersion", &api.api_version), ("kind", &api.kind)] {
            // A `PartialObjectMeta` calls itself by another name.
            if body.get(member).is_some_and(|given| given != expected) && body["kind"] != "PartialObjectMetadata" {
                return Err(refuse(&format_args!("its {member} is {}", body[member])));
            }
            body[member] = json!(expected);
        }
        let namespace = Some(text(&body, "namespace")).filter(|namespace| !namespace.is_empty());
        let address = reconcile.locate(verb, self.resource.clone(), Name { namespace, name: text(&body, "name") })?;
        if self.resource.is_namespaced() {
            body["metadata"]["namespace"] = json!(address.key.namespace());
        }
        Ok((address, body))
    }
}

/// Takes out the UID and resourceVersion that a manifest has if it was made from an object that was read.
pub(super) fn take_precondition(body: &mut Value) -> Precondition {
    let [uid, resource_version] = ["uid", "resourceVersion"].map(|member| {
        let taken = body["metadata"].as_object_mut()?.remove(member)?;
        taken.as_str().filter(|text| !text.is_empty()).map(String::from)
    });
    Precondition::of(uid, resource_version)
}

pub(super) fn owner_reference(owner: &Object<()>) -> Value {
    let api = owner.resource().api();
    json!({
        "apiVersion": api.api_version,
        "kind": api.kind,
        "name": owner.name(),
        "uid": owner.uid(),
        "controller": true,
        "blockOwnerDeletion": true,
    })
}

/// The garbage collector deletes a child whose owner is in another namespace.
pub(super) fn check_can_own(owner: &Object<()>, child: &Address) -> Result<()> {
    if owner.namespace().is_empty() || owner.namespace() == child.key.namespace() {
        return Ok(());
    }
    Err(Error::invalid(
        format_args!("own {child}"),
        format_args!(
            "its owner is in the namespace {:?}, and Kubernetes allows it no child elsewhere; use `apply`, and delete \
             the object in a finalizer",
            owner.namespace()
        ),
    ))
}

pub(super) fn set_controller(body: &mut Value, reconcile: &Reconcile, child: &Address) -> Result<()> {
    let owner = &reconcile.object();
    check_can_own(owner, child)?;
    reconcile.cluster.check_would_hold(child, body)?;
    let owners = &mut body["metadata"]["ownerReferences"];
    let others = owners.as_array().into_iter().flatten().filter(|other| other["uid"] != owner.uid()).cloned();
    *owners = [owner_reference(owner)].into_iter().chain(others).collect();
    Ok(())
}
