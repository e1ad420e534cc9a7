//! How many replicas one metric asks for.

use anyhow::Context as _;
use k8s_openapi::api::autoscaling::v2::{MetricSpec, MetricStatus, MetricTarget, MetricValueStatus};
use k8s_openapi::api::core::v1::{Pod, ResourceRequirements};
use kube_lookout::selector::LabelSelector;
use kube_lookout::{Object, clock};
use serde_json::json;

use super::Context;
use super::metrics::{Metrics, Samples, amount};
use super::usage::{self, Startup, Target, Tolerance};
use crate::number::capped;
use crate::quantity::from_millis;
use crate::workloads::member::{Member, Phase};

pub(super) struct Workload<'a> {
    pub(super) namespace: &'a str,
    pub(super) selector: LabelSelector,
    pub(super) pods: Vec<Object<Pod>>,
    /// By the spec of its scale, and by the status.
    pub(super) current: i32,
    pub(super) actual: i32,
    pub(super) tolerance: Tolerance,
}

type Proposal = (i32, MetricValueStatus);

/// A resource such as `cpu`, of whole pods or of one container in each.
#[derive(Clone, Copy)]
struct Consumed<'a> {
    resource: &'a str,
    container: Option<&'a str>,
}

impl Workload<'_> {
    pub(super) async fn propose(&self, metric: &MetricSpec, cx: &Context) -> anyhow::Result<(i32, MetricStatus)> {
        let metrics = Metrics { client: cx.client(), namespace: self.namespace };
        let of_resource = async |resource: &str, container: Option<&str>, target: &MetricTarget| {
            let samples = metrics.resource(resource, container, &self.selector).await?;
            self.by_pods(
                &samples,
                target,
                Some(Consumed { resource, container }),
                (resource == "cpu").then_some(cx.state().startup),
            )
        };
        let (member, (replicas, current)) = match metric {
            MetricSpec { resource: Some(source), .. } => {
                ("resource", of_resource(&source.name, None, &source.target).await?)
            }
            MetricSpec { container_resource: Some(source), .. } => {
                ("containerResource", of_resource(&source.name, Some(&source.container), &source.target).await?)
            }
            MetricSpec { pods: Some(source), .. } => (
                "pods",
                self.by_pods(&metrics.of_pods(&source.metric, &self.selector).await?, &source.target, None, None)?,
            ),
            MetricSpec { object: Some(source), .. } => {
                let object = &source.described_object;
                let resource = match &*object.kind {
                    "Namespace" => None,
                    kind => Some(
                        cx.state()
                            .kinds
                            .find(object.api_version.as_deref().unwrap_or_default(), kind)
                            .await?
                            .to_string(),
                    ),
                };
                let value = metrics
                    .of_object(&source.metric, resource.as_deref().map(|resource| [resource, &object.name]))
                    .await?;
                ("object", self.by_total(value, &source.target)?)
            }
            MetricSpec { external: Some(source), .. } => {
                ("external", self.by_total(metrics.external(&source.metric).await?, &source.target)?)
            }
            _ => anyhow::bail!("Lookout does not support metrics of the type {}", metric.type_),
        };
        // A status is its spec, with `current` in place of `target`.
        let mut status = json!(metric);
        status[member]["current"] = json!(current);
        Ok((replicas, serde_json::from_value(status)?))
    }

    fn by_pods(
        &self,
        samples: &Samples,
        target: &MetricTarget,
        consumed: Option<Consumed<'_>>,
        startup: Option<Startup>,
    ) -> anyhow::Result<Proposal> {
        let (target, requested) = match (&target.average_value, target.average_utilization.zip(consumed)) {
            (Some(average), _) => (Target::Average(amount(average)?), None),
            (None, Some((percent, consumed))) => (Target::Utilization(percent.unsigned_abs().into()), Some(consumed)),
            (None, None) => anyhow::bail!("its target needs an averageValue or an averageUtilization"),
        };
        let mut pods = Vec::new();
        for object in &self.pods {
            let pod: Pod = object.view()?;
            if let Some(reading) = usage::reading(&pod, samples.get(object.name()), startup, clock::now()) {
                let request = requested.map_or(Ok(0), |consumed| consumed.request(&pod));
                pods.push((reading, request.with_context(|| format!("in the pod {}", object.name()))?));
            }
        }
        let verdict =
            usage::judge(&pods, target, self.current, self.tolerance).context("no ready pod has a measurement")?;
        let average_utilization = requested.map(|_| capped(verdict.level));
        Ok((
            verdict.replicas,
            MetricValueStatus { average_value: Some(from_millis(verdict.average)), average_utilization, value: None },
        ))
    }

    fn by_total(&self, total: u128, target: &MetricTarget) -> anyhow::Result<Proposal> {
        let unless_near = |ratio: f64, near: i32, replicas: f64| {
            if self.tolerance.allows(ratio) { near } else { replicas.ceil() as i32 }
        };
        if let Some(average) =
            target.average_value.as_ref().filter(|_| target.type_ != "Value" || target.value.is_none())
        {
            let (needed, sharers) = (total as f64 / amount(average)?.max(1) as f64, self.actual.max(1));
            let average_value = Some(from_millis(total.div_ceil(sharers.unsigned_abs().into())));
            let replicas = unless_near(needed / f64::from(self.actual), self.actual, needed);
            return Ok((replicas, MetricValueStatus { average_value, ..Default::default() }));
        }
        let ratio = total as f64 / amount(target.value.as_ref().context("its target has no value")?)?.max(1) as f64;
        let ready =
            Member::read_all(&self.pods)?.iter().filter(|pod| pod.is_ready && pod.phase == Phase::Running).count();
        anyhow::ensure!(self.current == 0 || !self.pods.is_empty(), "the target has no pods");
        let replicas = if self.current == 0 {
            ratio.ceil() as i32
        } else {
            unless_near(ratio, self.current, ratio * ready as f64)
        };
        Ok((replicas, MetricValueStatus { value: Some(from_millis(total)), ..Default::default() }))
    }
}

impl Consumed<'_> {
    fn request(self, pod: &Pod) -> anyhow::Result<u128> {
        let spec = pod.spec.as_ref().context("it has no spec")?;
        let within = |resources: &Option<ResourceRequirements>| {
            resources.as_ref()?.requests.as_ref()?.get(self.resource).map(amount)
        };
        if let Some(of_the_pod) = within(&spec.resources).filter(|_| self.container.is_none()) {
            return of_the_pod;
        }
        let sidecars =
            spec.init_containers.iter().flatten().filter(|init| init.restart_policy.as_deref() == Some("Always"));
        let counted =
            spec.containers.iter().chain(sidecars).filter(|it| self.container.is_none_or(|name| name == it.name));
        counted
            .map(|it| {
                within(&it.resources)
                    .with_context(|| format!("the container {} requests no {}", it.name, self.resource))?
            })
            .sum()
    }
}
