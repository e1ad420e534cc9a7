//! A pod's `binding` and `eviction` subresources.

use std::sync::Arc;

use http::Response;
use serde_json::{Value, json};

use super::admission::Review;
use super::call::Call;
use super::catalog::{BINDING_KIND, EVICTION_KIND};
use super::failure::{Failure, Result};
use super::json::{Json, has_condition, is_terminating, selects, set_condition, time};
use super::reply::Reply;
use super::resource::Resource;
use super::store::{ObjectId, Stored};

const OVER_BUDGET: &str = "Cannot evict pod as it would violate the pod's disruption budget.";

impl Call<'_> {
    pub(super) async fn bind(&mut self) -> Result<Response<Reply>> {
        let binding = self.read_action(&BINDING_KIND).await?;
        let name = &self.info.name;
        let node = binding["target"]["name"].text();
        if node.is_empty() {
            return Err(Failure::new(500, "", "target.name: Required value"));
        }
        loop {
            let old = self.load_pod().await?;
            for key in ["uid", "resourceVersion"] {
                let stored = old.value["metadata"][key].text();
                if let Some(sent) = binding["metadata"][key].as_str().filter(|sent| *sent != stored) {
                    return Err(self.resource.precondition_failed(name, key, sent, stored));
                }
            }
            let spec = &old.value["spec"];
            let obstacle = match spec["nodeName"].as_str() {
                _ if is_terminating(&old.value) => Some("is being deleted, cannot be assigned to a host".into()),
                Some(assigned) => Some(format!("is already assigned to node {assigned:?}")),
                None => spec.get("schedulingGates").map(|_| "has non-empty .spec.schedulingGates".into()),
            };
            if let Some(obstacle) = obstacle {
                return Err(Failure::conflict("", "pods/binding", name, format_args!("pod {name} {obstacle}")));
            }
            let mut pod = (*old.value).clone();
            pod["spec"].set("nodeName", node);
            for (key, value) in binding["metadata"]["annotations"].members() {
                pod["metadata"]["annotations"].set(key, value.clone());
            }
            set_condition(&mut pod, json!({"type": "PodScheduled", "status": "True", "lastProbeTime": null}), self.now);
            if self.commit_change(&self.id(), pod, &old).await?.is_some() {
                return Ok(created());
            }
        }
    }

    pub(super) async fn evict(&mut self) -> Result<Response<Reply>> {
        let eviction = self.read_action(&EVICTION_KIND).await?;
        let mut options = eviction.get("deleteOptions").cloned().unwrap_or_else(|| json!({}));
        self.check_delete_options(&options)?;
        self.is_dry_run |= !options["dryRun"].items().is_empty();
        self.charge_budget(&self.load_pod().await?.value)?;

        if !self.is_dry_run {
            self.mark_as_disrupted(&options["preconditions"]).await?;
            options["preconditions"].unset("resourceVersion");
        }
        self.delete_one(&self.id(), &options).await?;
        Ok(created())
    }

    async fn mark_as_disrupted(&self, preconditions: &Value) -> Result<()> {
        loop {
            let old = self.load_pod().await?;
            self.check_preconditions(preconditions, &old.value["metadata"])?;
            let mut pod = (*old.value).clone();
            let condition = json!({
                "type": "DisruptionTarget", "status": "True", "lastProbeTime": null,
                "reason": "EvictionByEvictionAPI", "message": "Eviction API: evicting",
            });
            set_condition(&mut pod, condition, self.now);
            if self.commit_change(&self.id(), pod, &old).await?.is_some() {
                return Ok(());
            }
        }
    }

    async fn read_action(&mut self, kind: &Resource) -> Result<Value> {
        let mut action = self.read_object(kind)?;
        self.admit(kind, &mut action, None).await?;
        if action["metadata"]["name"] != self.info.name {
            return Err(Failure::bad_request(format_args!("name in URL does not match name in {} object", kind.kind)));
        }
        self.validate_by_webhooks(Review::of_write(kind, &action, None)).await?;
        Ok(action)
    }

    async fn load_pod(&self) -> Result<Arc<Stored>> {
        self.load(&self.id()).await?.ok_or_else(|| self.resource.not_found(&self.info.name))
    }

    /// Takes one disruption from the PodDisruptionBudget that covers a pod, or refuses the eviction.
    fn charge_budget(&self, pod: &Value) -> Result<()> {
        if is_terminating(pod) || matches!(pod["status"]["phase"].text(), "Pending" | "Succeeded" | "Failed") {
            return Ok(());
        }
        let namespace = &self.info.namespace;
        let mut state = self.server.state();
        let budgets = state.store.values("policy", "poddisruptionbudgets", namespace);
        let mut budget = match budgets.filter(|it| selects(&it["spec"]["selector"], pod)).collect::<Vec<_>>()[..] {
            [] => return Ok(()),
            [budget] => budget.clone(),
            _ => {
                let message =
                    "This pod has more than one PodDisruptionBudget, which the eviction subresource does not support.";
                return Err(Failure::new(500, "", message));
            }
        };
        let id = ObjectId::new("policy", "poddisruptionbudgets", namespace, budget["metadata"]["name"].text());
        let [healthy, desired, allowed, observed] =
            ["currentHealthy", "desiredHealthy", "disruptionsAllowed", "observedGeneration"]
                .map(|key| budget["status"][key].integer());
        let spares_unready =
            budget["spec"]["unhealthyPodEvictionPolicy"] == "AlwaysAllow" || healthy >= desired && desired > 0;
        if spares_unready && !has_condition(pod, "Ready") {
            return Ok(());
        }
        let refusal = |cause: String| {
            let cause = format!("The disruption budget {} {cause}", id.name);
            Failure::new(429, "TooManyRequests", OVER_BUDGET).with_cause("DisruptionBudget", &cause, "")
        };
        if observed < budget["metadata"]["generation"].integer() {
            return Err(refusal("is still being processed by the server.".into()).retry_after(10));
        } else if allowed <= 0 {
            return Err(refusal(format!("needs {desired} healthy pods and has {healthy} currently")));
        } else if self.is_dry_run {
            return Ok(());
        }
        budget["status"].set("disruptionsAllowed", allowed - 1);
        budget["status"]["disruptedPods"].set(&self.info.name, time(self.now));
        if allowed == 1 {
            let mut condition =
                json!({"type": "DisruptionAllowed", "status": "False", "reason": "InsufficientPods", "message": ""});
            condition.set("observedGeneration", observed);
            set_condition(&mut budget, condition, self.now);
        }
        state.put_status(&id, budget, self.now);
        Ok(())
    }
}

fn created() -> Response<Reply> {
    Reply::json(&json!({"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", "code": 201}))
        .with_code(201)
}
