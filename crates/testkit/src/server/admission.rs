//! Admission: the built-in plugins, and the webhooks of the stored configurations.

use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::ApiServer;
use super::call::Call;
use super::failure::{Failure, Result};
use super::json::{Json, selects};
use super::request::RequestInfo;
use super::resource::{Origin, Resource};
use super::state::State;
use super::store::ObjectId;

pub(super) const GROUP: &str = "admissionregistration.k8s.io";
const MUTATING: &str = "mutatingwebhookconfigurations";
const VALIDATING: &str = "validatingwebhookconfigurations";

/// What a webhook is asked about.
#[derive(Clone, Copy)]
pub(super) struct Review<'a> {
    /// The resource, or the kind that its subresource takes.
    kind: &'a Resource,
    object: Option<&'a Value>,
    old: Option<&'a Value>,
    delete_options: Option<&'a Value>,
}

impl<'a> Review<'a> {
    pub(super) fn of_write(kind: &'a Resource, object: &'a Value, old: Option<&'a Value>) -> Self {
        Self { kind, object: Some(object), old, delete_options: None }
    }

    pub(super) fn of_deletion(kind: &'a Resource, old: &'a Value, options: &'a Value) -> Self {
        Self { kind, object: None, old: Some(old), delete_options: Some(options) }
    }

    fn operation(&self) -> &'static str {
        match (self.object, self.old) {
            (None, _) => "DELETE",
            (_, None) => "CREATE",
            _ => "UPDATE",
        }
    }

    fn objects(&self) -> impl Iterator<Item = &'a Value> {
        self.object.into_iter().chain(self.old)
    }
}

impl Call<'_> {
    /// Runs the admission that may change an object.
    pub(super) async fn admit(&mut self, kind: &Resource, object: &mut Value, old: Option<&Value>) -> Result<()> {
        self.server.state().check_namespace(self.info, &self.resource, object, old.is_none())?;
        self.run_plugins(kind, object, old)?;
        let configurations = self.configurations(MUTATING);
        let webhooks = Vec::from_iter(configurations.iter().flat_map(|it| it["webhooks"].items()));
        // The place of the last webhook that changed the object.
        let mut last_change = None;
        for (place, webhook) in webhooks.iter().enumerate() {
            if self.mutate(webhook, kind, object, old).await? {
                last_change = Some(place);
            }
        }
        let Some(last_change) = last_change else { return Ok(()) };
        // A webhook that asks for it is called a second time if the object has changed since its first call.
        let before = object.clone();
        self.run_plugins(kind, object, old)?;
        let mut has_changed_again = *object != before;
        for (place, webhook) in webhooks.iter().enumerate() {
            if webhook["reinvocationPolicy"] == "IfNeeded" && (place < last_change || has_changed_again) {
                has_changed_again |= self.mutate(webhook, kind, object, old).await?;
            }
        }
        self.settle_namespace(object)
    }

    pub(super) async fn validate_by_webhooks(&mut self, review: Review<'_>) -> Result<()> {
        self.consult_all(VALIDATING, review).await
    }

    pub(super) async fn review_deletion(&mut self, review: Review<'_>) -> Result<()> {
        self.consult_all(MUTATING, review).await?;
        self.consult_all(VALIDATING, review).await
    }

    fn run_plugins(&self, kind: &Resource, object: &mut Value, old: Option<&Value>) -> Result<()> {
        if self.info.subresource.is_empty() {
            (kind.strategy.admit)(&self.server.state(), object, old)?;
        }
        self.drop_repeated_owners(object);
        Ok(())
    }

    fn drop_repeated_owners(&self, object: &mut Value) {
        if let Some(Value::Array(owners)) = object["metadata"].get_mut("ownerReferences").filter(|it| it[1].is_object())
        {
            for owner in std::mem::take(owners) {
                if !owners.contains(&owner) {
                    owners.push(owner);
                }
            }
        }
    }

    fn configurations(&self, plural: &str) -> Vec<Arc<Value>> {
        // No webhook can guard the configurations, so a broken one can always be removed.
        if self.resource.group == GROUP {
            return Vec::new();
        }
        let state = self.server.state();
        state.store.entries(ObjectId::new(GROUP, plural, "", "")).map(|(_, stored)| stored.value.clone()).collect()
    }

    async fn consult_all(&mut self, plural: &str, review: Review<'_>) -> Result<()> {
        for configuration in self.configurations(plural) {
            for webhook in configuration["webhooks"].items() {
                if let Some(version) = self.version_for(webhook, review) {
                    self.consult(webhook, review, version.as_deref()).await?;
                }
            }
        }
        Ok(())
    }

    /// Says whether the webhook changed the object.
    async fn mutate(
        &mut self,
        webhook: &Value,
        kind: &Resource,
        object: &mut Value,
        old: Option<&Value>,
    ) -> Result<bool> {
        let review = Review::of_write(kind, object, old);
        let Some(version) = self.version_for(webhook, review) else { return Ok(false) };
        let Some((mut patched, response)) = self.consult(webhook, review, version.as_deref()).await? else {
            return Ok(false);
        };
        let Some(patch) = response["patch"].as_str() else { return Ok(false) };
        let patch = BASE64_STANDARD.decode(patch).map_err(Failure::internal)?;
        let patch: json_patch::Patch = serde_json::from_slice(&patch).map_err(Failure::internal)?;
        json_patch::patch_unsafe(&mut patched, &patch).map_err(Failure::internal)?;
        let seen_as = version.as_deref().unwrap_or(kind);
        seen_as.schema().decode(&mut patched).map_err(Failure::internal)?;
        seen_as.apply_defaults(&mut patched);
        let patched = self.server.convert(kind, patched, &kind.api_version).await?;
        self.came_without_labels &= patch.is_empty();
        Ok(std::mem::replace(object, patched) != *object)
    }

    /// `None` if the webhook is not for this request. Otherwise, the other version in which it wants the object, if
    /// any.
    fn version_for(&self, webhook: &Value, review: Review) -> Option<Option<Arc<Resource>>> {
        let state = self.server.state();
        let is_namespace = self.resource.is("", "namespaces");
        let namespace = match state.store.find("", "namespaces", "", &self.info.namespace) {
            _ if is_namespace => review.objects().next(),
            namespace => namespace,
        };
        if namespace.is_some_and(|namespace| !selects(&webhook["namespaceSelector"], namespace))
            || !review.objects().any(|object| selects(&webhook["objectSelector"], object))
        {
            return None;
        }
        let has_rule_for = |resource: &Resource| {
            webhook["rules"].items().iter().any(|rule| matches(rule, resource, &self.info.subresource, review))
        };
        if has_rule_for(&self.resource) {
            return Some(None);
        }
        let mut equivalents = state.catalog.resources().filter(|other| other.id("", "") == self.resource.id("", ""));
        let other = equivalents.find(|other| webhook["matchPolicy"] == "Equivalent" && has_rule_for(other))?;
        Some(Some(other.clone()).filter(|_| review.kind.plural == other.plural))
    }

    /// Gives the object as the webhook saw it, and the response. `None` if the call failed and the policy ignores that.
    async fn consult(
        &mut self,
        webhook: &Value,
        review: Review<'_>,
        version: Option<&Resource>,
    ) -> Result<Option<(Value, Value)>> {
        let name = webhook["name"].text();
        let request = self.admission_request(review, version).await?;
        let object = request["object"].clone();
        let timeout = Duration::from_secs(webhook["timeoutSeconds"].as_u64().unwrap_or_default());
        let envelope = json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request});
        let answer = self.server.call_webhook(&webhook["clientConfig"], envelope, timeout).await;
        // Only a mutating webhook has this policy.
        let may_patch = !webhook["reinvocationPolicy"].is_null();
        let response = match answer.and_then(|response| match may_patch || response["patch"].is_null() {
            true => Ok(response),
            false => Err("a validating webhook may not return response.patch".into()),
        }) {
            Ok(response) => response,
            Err(_) if webhook["failurePolicy"] == "Ignore" => return Ok(None),
            Err(cause) => return Err(Failure::internal(format_args!("failed calling webhook {name:?}: {cause}"))),
        };
        response["warnings"].items().iter().for_each(|warning| self.warn(warning.text().into()));
        if response["allowed"] == true {
            return Ok(Some((object, response)));
        }
        let status = &response["status"];
        let message = match [&status["message"], &status["reason"]].map(Json::text) {
            ["", ""] => format!("admission webhook {name:?} denied the request without explanation"),
            ["", why] | [why, _] => format!("admission webhook {name:?} denied the request: {why}"),
        };
        let code = status["code"].integer().clamp(400, 599) as u16;
        Err(Failure::new(code, status["reason"].text(), message).with_details(status["details"].clone()))
    }

    async fn admission_request(&self, review: Review<'_>, version: Option<&Resource>) -> Result<Value> {
        let kind = |it: &Resource| json!({"group": it.group, "version": it.version, "kind": it.kind});
        let resource = |it: &Resource| json!({"group": it.group, "version": it.version, "resource": it.plural});
        let mut options = review.delete_options.cloned().unwrap_or_default();
        options.set("apiVersion", "meta.k8s.io/v1");
        options.set(
            "kind",
            match review.operation() {
                "CREATE" => "CreateOptions",
                "UPDATE" => "UpdateOptions",
                _ => "DeleteOptions",
            },
        );
        options.set("fieldManager", Some(self.info.parameter("fieldManager")).filter(|name| !name.is_empty()));
        let uid = self.server.state().new_uid();
        let mut request = json!({
            "uid": uid, "operation": review.operation(), "dryRun": self.is_dry_run, "options": options,
            "kind": kind(version.unwrap_or(review.kind)), "requestKind": kind(review.kind),
            "resource": resource(version.unwrap_or(&self.resource)), "requestResource": resource(&self.resource),
            "userInfo": {"username": self.user, "groups": ["system:authenticated"]},
        });
        let name = review.objects().next().map_or("", |object| object["metadata"]["name"].text());
        let namespace = if self.resource.is("", "namespaces") { name } else { &self.info.namespace };
        let subresource = self.info.subresource.as_str();
        for (key, text) in [
            ("name", name),
            ("namespace", namespace),
            ("subResource", subresource),
            ("requestSubResource", subresource),
        ] {
            request.set(key, Some(text).filter(|text| !text.is_empty()));
        }
        for (key, object) in [("object", review.object), ("oldObject", review.old)] {
            request[key] = match (object.cloned(), version) {
                (Some(object), Some(version)) => self.server.convert(version, object, &version.api_version).await?,
                (object, _) => object.into(),
            };
        }
        Ok(request)
    }
}

fn matches(rule: &Value, resource: &Resource, subresource: &str, review: Review) -> bool {
    let has = |key: &str, wanted: &str| rule[key].has(wanted) || rule[key].has("*");
    let names_resource = |pattern: &Value| {
        let (plural, sub) = pattern.text().split_once('/').unwrap_or((pattern.text(), ""));
        (plural == "*" || plural == resource.plural) && (sub == "*" || sub == subresource)
    };
    has("operations", review.operation())
        && has("apiGroups", &resource.group)
        && has("apiVersions", &resource.version)
        && rule["resources"].items().iter().any(names_resource)
        && rule["scope"] != if resource.is_namespaced { "Cluster" } else { "Namespaced" }
}

impl ApiServer {
    /// Sends a review to the path of a `clientConfig`, and gives the `response` in the answer.
    pub(super) async fn call_webhook(
        &self,
        client: &Value,
        review: Value,
        timeout: Duration,
    ) -> std::result::Result<Value, String> {
        let url = client["url"].text().parse::<http::Uri>().ok();
        let path = url.as_ref().map_or(client["service"]["path"].as_str().unwrap_or("/"), http::Uri::path);
        let route = self.state().webhooks.clone();
        let route = route.ok_or_else(|| format!("nothing serves {path}; call `serve_webhooks`"))?;
        let uid = review["request"]["uid"].clone();
        let answer = tokio::time::timeout(timeout, route(path, review)).await;
        match answer.map_err(|_| "context deadline exceeded")??.get_mut("response") {
            Some(response) if response["uid"] == uid => Ok(response.take()),
            _ => Err(format!("{path} sent no response with the UID of the request")),
        }
    }
}

impl State {
    /// The NamespaceLifecycle plugin, and its like for a definition that is being deleted.
    fn check_namespace(&self, info: &RequestInfo, resource: &Resource, object: &Value, is_create: bool) -> Result<()> {
        let name = object["metadata"]["name"].as_str().unwrap_or(object["metadata"]["generateName"].text());
        if is_create && matches!(&resource.origin, Origin::Custom(definition) if self.is_being_deleted(definition)) {
            return Err(
                resource.forbidden(&info.name, "create not allowed while custom resource definition is terminating")
            );
        }
        let namespace = &info.namespace;
        match self.store.find("", "namespaces", "", namespace) {
            None if namespace.is_empty() || self.is_fixture => Ok(()),
            None => Err(Failure::not_found("", "namespaces", namespace)),
            Some(found) if is_create && found["status"]["phase"] == "Terminating" => {
                let cause =
                    format!("unable to create new content in namespace {namespace} because it is being terminated");
                let detail = format!("namespace {namespace} is being terminated");
                Err(resource.forbidden(name, cause).with_cause("NamespaceTerminating", &detail, "metadata.namespace"))
            }
            Some(_) => Ok(()),
        }
    }
}
